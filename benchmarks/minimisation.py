"""The default solver against SciPy's L-BFGS-B, in rounds and bytes, over 8 skewed sites.

python benchmarks/minimisation.py [a9a w8a fashion-mnist] [--data DIR] [--images DIR] [--cap N]
"""

import argparse
import gzip
import tempfile
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from scipy.optimize import minimize

import tersefed
from tersefed.federation import Setup
from tersefed_core.job import Job
from tersefed_core.protocol.messages import Kind, Message
from tersefed_proto.frames import pack

SITES, SKEW, TOLERANCE = 8, 0.5, 1e-6
UNCOMPRESSED = {"codec_up": "none", "codec_down": "none"}


def fashion_table(images, folder):
    """The 60,000 training images as a CSV file of 784 pixels and a label."""

    def read(name, header):
        content = gzip.decompress((images / f"train-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    table = np.c_[read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)]
    header = ",".join([*(f"pixel{number}" for number in range(784)), "label"])
    np.savetxt(path := folder / "fashion.csv", table, "%d", ",", header=header, comments="")
    return path


def ours(job, files, method):
    """All that is sent after the set-up, the sites' final reports included."""
    result = tersefed.simulate(job | {"method": method}, files)
    assert result.status == "converged", result.message
    return result.rounds, result.bytes - result.record["bytes_setup"], True


class Enough(Exception):
    pass


def scipy_lbfgsb(spec, sites, cap):
    """It gets the product's own operators in float64, and pays for float32 in the same frames."""
    holdings = {site.name: spec.open(site, None) for site in sites}
    agreement = spec.restore({name: own.summary for name, own in holdings.items()}, None, "auto")
    tasks = [
        (share, holdings.pop(name).build(agreement.terms))
        for name, share in agreement.problem.shares.items()
    ]
    norms, sent = [], []

    def objective(point):
        parts = [(share, *task.loss_and_operator(point)) for share, task in tasks]
        gradient = sum(share * own for share, _, own in parts)
        norms.append(np.linalg.norm(gradient))
        vector = [(0, bytes(4 * len(point)))]
        down = Message(Kind.ROUND, 1, 1, len(norms), payloads=vector if point.any() else [])
        up = Message(Kind.ROUND, 1, 1, len(norms), payloads=vector, scalars=[1.0])
        sent.append(len(tasks) * (pack(down).size + pack(up).size))
        if norms[-1] <= TOLERANCE * norms[0] or len(norms) >= cap:
            raise Enough
        return sum(share * loss for share, loss, _ in parts), gradient

    with suppress(Enough):
        options = {"gtol": 0, "ftol": 0}  # so that only the tolerance above ends it
        minimize(objective, agreement.first_point, jac=True, method="L-BFGS-B", options=options)
    return len(norms), sum(sent), norms[-1] <= TOLERANCE * norms[0]


def measure(name, path, task, options):
    job = {"seed": options.seed, "task": task, "stop": {"tolerance": TOLERANCE}}
    parsed = Job.load(job)
    with Setup(path, sites=SITES, skew=SKEW).members(parsed) as sites:
        files = {site.name: site.data for site in sites}
        default = ours(job, files, {})
        baseline = scipy_lbfgsb(parsed.task, sites, options.cap)
        above = "" if baseline[2] else "> "

        def show(label, rounds, size, reached):
            short = "" if reached else "> "
            saving = f"{above}{baseline[1] / size:.1f}×" if reached else "1.0×"
            cells = [name, label, f"{short}{rounds:,}", f"{short}{size / SITES / 1e3:,.1f}", saving]
            print(f"| {' | '.join(cells)} |", flush=True)

        show("SciPy L-BFGS-B", *baseline)
        show("`lbfgs`", *default)
        show("`lbfgs`, uncompressed", *ours(job, files, UNCOMPRESSED))
    return baseline[1] / default[1], above


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["a9a", "w8a", "fashion-mnist"])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--images", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--cap", type=int, default=15_000, help="the most rounds that SciPy gets")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Problem | Solver | Rounds | kB a site | Fewer bytes |\n|---|---|--:|--:|--:|")
    savings = []
    for name in options.problems:
        with tempfile.TemporaryDirectory() as scratch:
            path, task = options.data / "libsvm" / name, {"kind": "logistic"}
            if name == "fashion-mnist":
                path, task = (
                    fashion_table(options.images, Path(scratch)),
                    task | {"target": "label"},
                )
            savings.append(measure(name, path, task, options))
    ratios, bounds = zip(*savings, strict=True)
    print(f"\nGeometric mean: {max(bounds)}{geometric_mean(ratios):.1f}× fewer bytes.")


if __name__ == "__main__":
    main()
