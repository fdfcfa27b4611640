"""What a site's period costs on a GPU, beside the same steps in plain PyTorch.

python benchmarks/gpu.py [--layers 6 24] [--steps 20]
"""

import argparse
import time
from statistics import median

import torch
from torch import nn
from torch.nn.functional import mse_loss

import tersefed

WIDTH, BATCH, ROUNDS = 2048, 64, 4
CASES = [
    ("fedavg", torch.float32),
    ("fedavg", torch.bfloat16),
    ("fedprox", torch.float32),
    ("scaffold", torch.float32),
]


def build(layers, dtype):
    with torch.device("cuda"):
        model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, dtype=dtype) for _ in range(layers)))
    rows = torch.randn(BATCH, WIDTH, dtype=dtype)
    return model, rows, torch.optim.AdamW(model.parameters(), 1e-5)


def timed(work, seconds):
    def wrapper(*arguments):
        torch.cuda.synchronize()
        start = time.perf_counter()
        answer = work(*arguments)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        return answer

    return wrapper


def plain(layers, dtype, steps):
    (model, rows, optimizer), seconds = build(layers, dtype), []

    def period():
        for _ in range(steps):
            optimizer.zero_grad()
            batch = rows.cuda(non_blocking=True)
            mse_loss(model(batch), batch).backward()
            optimizer.step()

    for _ in range(ROUNDS):
        timed(period, seconds)()
    return median(seconds[1:])


def federated(layers, dtype, steps, method):
    seconds = []

    def task(site):
        model, rows, optimizer = build(layers, dtype)
        made = tersefed.TorchTask(model, mse_loss, [(rows, rows)], optimizer)
        made.train_in_place = timed(made.train_in_place, seconds)
        return made

    job = {"task": {"kind": "custom"}, "method": {"name": method, "period": steps}}
    result = tersefed.simulate(job | {"stop": {"rounds": ROUNDS}}, task=task, sites=1)
    assert result.status == "finished", result.message
    return median(seconds[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, nargs="+", default=[6, 24])
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, periods of {options.steps} steps\n")
    print("| Parameters | Method | Plain PyTorch, ms | A site's period, ms |\n|--:|---|--:|--:|")
    for layers in options.layers:
        for method, dtype in CASES:
            alone = plain(layers, dtype, options.steps)
            within = federated(layers, dtype, options.steps, method)
            print(
                f"| {layers * WIDTH * (WIDTH + 1) / 1e6:.0f} million "
                f"| `{method}`, {str(dtype).removeprefix('torch.')} "
                f"| {1e3 * alone:,.0f} | {1e3 * within:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
