"""A worker that follows docs/contributor/protocol.md, with the .proto file alone."""

import base64
import hashlib
import json
import queue
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import grpc
import numpy as np

import tersefed
from hub import Hub
from tersefed_proto.tersefed_pb2 import EnrolRequest, Frame

PAGE = (Path(__file__).parents[2] / "docs/contributor/protocol.md").read_text()
TASK = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1])


def document(fields):
    return [b"\xff" + json.dumps(fields).encode()]


def foreign_worker(token):
    """Each step adds 1 to every value."""
    packed = base64.urlsafe_b64decode(token.removeprefix("tersefed1_") + "==")
    _, _, address, authority, token_secret = json.loads(zlib.decompress(packed))
    trust = grpc.ssl_channel_credentials(authority.encode())
    name = [("grpc.default_authority", "coordinator.tersefed.invalid")]

    def bearing(secret):
        return [("authorization", f"Bearer {secret}"), ("tersefed-protocol", "2")]

    with grpc.secure_channel(address, trust, name) as channel:
        enrolment = EnrolRequest(secret_hash=hashlib.sha256(b"mine").hexdigest())
        enrol = channel.unary_unary("/tersefed.v1.Coordinator/Enrol")
        enrol(enrolment.SerializeToString(), metadata=bearing(token_secret))
        work = channel.stream_stream(
            "/tersefed.v1.Coordinator/Work", Frame.SerializeToString, Frame.FromString
        )
        outbox, point = queue.SimpleQueue(), np.zeros(6, "<f4")
        for frame in work(iter(outbox.get, None), metadata=bearing("mine")):
            reply = Frame(kind=frame.kind, run=frame.run, epoch=frame.epoch, round=frame.round)
            if frame.kind == Frame.CLOSE:
                outbox.put(None)
                return
            if frame.kind == Frame.OPEN:
                first = hashlib.blake2b(point.tobytes(), digest_size=12).hexdigest()
                reply.payloads[:] = document({"rows": 1, "first_point": first, "task": TASK})
            elif frame.kind == Frame.REPORT:
                reply.payloads[:] = document({"metrics": {"values": {"held": float(point[0])}}})
            elif frame.kind == Frame.ROUND and frame.run:
                for payload in frame.payloads:
                    point = point + np.frombuffer(payload[1:], "<f4")
                if not frame.silent and frame.action == 0:
                    reply.payloads.append(b"\0" + np.full(6, frame.scalars[1], "<f4").tobytes())
                    reply.scalars.extend([0.0, frame.scalars[1], 0.0])
                elif not frame.silent:
                    reply.scalars.append(0.0)
            if reply.payloads or reply.scalars or not frame.run:
                outbox.put(reply)


class AddsThree(tersefed.Task):
    dtype = "float32"

    def __init__(self, site):
        self.blocks = {"x": tersefed.Block(6)}

    def loss(self, z):
        return 0.0

    def train(self, z, period):
        return {"x": z["x"] + 3 * period.steps}, 0.0


def test_it_trains_beside_a_python_worker(tmp_path):
    method = {"name": "fedavg", "period": 5, "codec_up": "none", "codec_down": "none"}
    with ThreadPoolExecutor() as pool, closing(Hub(tmp_path)) as hub:
        hub.worker(0, AddsThree, allow_unmasked=True)
        foreign = pool.submit(foreign_worker, hub.client.invite("foreign"))
        job = {"task": {"kind": "custom"}, "method": method, "stop": {"rounds": 4}}
        result = hub.client.wait(hub.client.submit(job))
        foreign.result(60)
    assert result.status == "finished", result.message
    assert (result.tensors["x"] == 4 * 5 * (1 + 3) / 2).all()
    assert result.sites["foreign"]["metrics"] == {"held": 40}
