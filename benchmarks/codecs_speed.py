"""Size, error and speed of each codec, on one core and on Gaussian values.

python benchmarks/codecs_speed.py [--values 25000000]
"""

import argparse
import timeit

import numpy as np
from threadpoolctl import threadpool_limits

from tersefed_core.codecs import Space, make_codec

LONG = [
    *((spec, "contractive") for spec in ("none", "rotate:8", "rotate:6", "rotate:4")),
    ("rotate:4", "unbiased"),
    *((spec, "contractive") for spec in ("rotate:2", "rotate:1")),
    *((spec, "unbiased") for spec in ("int8", "randk:0.3")),
    *((spec, "contractive") for spec in ("topk:0.3", "topk:0.01", "sparse:0.1:2", "sparse:0.1")),
    *((spec, "contractive") for spec in ("sparse:0.05", "sparse:0.03", "lowrank:4")),
    *((spec, "contractive") for spec in ("sparse:0.5", "sparse:0.5:4")),
]


def measure(spec, form, vectors, shape):
    """Mean bytes and squared error, then the best seconds a vector to encode, check and add."""
    codec = make_codec(spec, Space((shape,), vectors.dtype.name), form)
    payloads = [codec.encode(vector, seed) for seed, vector in enumerate(vectors)]
    errors = [
        np.sum((codec.decode(payloads[seed], seed) - vector) ** 2) / np.sum(vector**2)
        for seed, vector in enumerate(vectors)
    ]
    total = np.ones_like(vectors[0])

    def seconds(step):
        times = timeit.repeat(lambda: [step(i) for i in range(len(vectors))], number=1, repeat=5)
        return min(times) / len(vectors)

    return (
        np.mean([len(payload) for payload in payloads]),
        np.mean(errors),
        [
            seconds(lambda seed: codec.encode(vectors[seed], seed)),
            seconds(lambda seed: codec.check(payloads[seed], seed)),
            seconds(lambda seed: codec.add(payloads[seed], seed, 0.3, total)),
        ],
    )


def long_table(rng, values):
    side = int(values**0.5)
    vectors = rng.standard_normal((1, side * side), np.float32)
    print(f"{side * side:,} float32 values, as one square matrix; speeds in GB/s of float32\n")
    print("| Codec | Form | Times smaller | Error² | Encode | Check | Decode and add |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for spec, form in LONG:
        size, error, seconds = measure(spec, form, vectors, (side, side))
        speeds = " | ".join(f"{vectors.nbytes / each / 1e9:.2f}" for each in seconds)
        print(f"| `{spec}` | {form} | {vectors.nbytes / size:.1f} | {error:.2g} | {speeds} |")


def short_table(rng):
    print("\nShort float64 vectors, contractive; times in µs\n")
    print("| Values | Codec | Bytes | Error² | Encode | Check | Decode and add |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for length in (14, 124, 301, 10_000):
        vectors = rng.standard_normal((200, length))
        for spec in ("none", "rotate:6", "rotate:4"):
            size, error, seconds = measure(spec, "contractive", vectors, (length,))
            times = " | ".join(f"{each * 1e6:.0f}" for each in seconds)
            print(f"| {length:,} | `{spec}` | {size:,.0f} | {error:.2g} | {times} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=25_000_000)
    options = parser.parse_args()
    with threadpool_limits(1):
        long_table(np.random.default_rng(0), options.values)
        short_table(np.random.default_rng(0))
