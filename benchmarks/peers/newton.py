"""Federated Newton (IRLS) over bare gRPC streams with TLS, with tersefed's own arithmetic.

The sites are told the agreed columns beforehand, and there are no masks and no report.
Usage: newton.py server PORT WORKERS SIZE | newton.py worker PORT FILE
"""

import asyncio
import json
import os
import queue
import sys
import time
from pathlib import Path

import grpc
import numpy as np
from scipy.linalg import lstsq

import tersefed
from tersefed_core.documents import Document
from tersefed_core.job import Job

TOLERANCE, FOLDER = 1e-6, Path(os.environ["BENCH_TLS"])


async def serve(port, workers, size):
    streams, everyone, done = [], asyncio.Event(), asyncio.Event()

    async def work(requests, context):
        streams.append(context)
        if len(streams) == workers:
            everyone.set()
        await done.wait()

    async def ask(stream, point):
        await stream.write(point.tobytes())
        return np.frombuffer(await stream.read(), np.float32)

    handlers = {"Work": grpc.stream_stream_rpc_method_handler(work)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("newton", handlers)])
    pair = (FOLDER / "server.key").read_bytes(), (FOLDER / "server.pem").read_bytes()
    server.add_secure_port(f"127.0.0.1:{port}", grpc.ssl_server_credentials([pair]))
    await server.start()
    await everyone.wait()
    point, hessian, norms, began = np.zeros(size), np.zeros((size, size)), [], time.monotonic()
    upper = np.triu_indices(size)
    while not norms or norms[-1] > TOLERANCE * norms[0]:
        seconds = time.monotonic() - began  # the round that only confirms the answer is free
        sums = np.sum(await asyncio.gather(*(ask(each, point) for each in streams)), 0, float)
        norms.append(np.linalg.norm(sums[:size]))
        hessian[upper] = hessian.T[upper] = sums[size:]
        point = point - lstsq(hessian, sums[:size], 1e-7, lapack_driver="gelsy")[0]
    (FOLDER / "found.json").write_text(json.dumps({"seconds": seconds, "rounds": len(norms) - 1}))
    done.set()
    await server.stop(1)


def work(port, file):
    agreed, outbox, task = (
        json.loads((FOLDER / "agreed.json").read_text()),
        queue.SimpleQueue(),
        None,
    )
    spec, terms = Job.load(agreed["job"]).task, Document(agreed["terms"])
    credentials = grpc.ssl_channel_credentials((FOLDER / "ca.pem").read_bytes())
    channel = grpc.secure_channel(f"127.0.0.1:{port}", credentials)
    for asked in channel.stream_stream("/newton/Work")(iter(outbox.get, None), wait_for_ready=True):
        task = task or spec.open(tersefed.Site("site", data=Path(file)), None).build(terms)
        point = np.frombuffer(asked)
        triangle = task.hessian(point, True)[np.triu_indices(len(point))]
        sums = task.rows * np.r_[task.loss_and_operator(point)[1], triangle]
        outbox.put(sums.astype(np.float32).tobytes())


if __name__ == "__main__":
    role, port, *rest = sys.argv[1:]
    if role == "server":
        asyncio.run(serve(port, *map(int, rest)))
    else:
        work(port, *rest)
