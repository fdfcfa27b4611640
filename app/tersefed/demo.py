"""The demo's jobs, and the made-up clinics that it shares with the tutorial.

Patients are followed for up to a year after they go home. The true hazard of readmission rises 1.5
times for each 10 years of age, 1.3 times for each mmol/l of glucose and 2 times for a smoker.
"""

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.random import Generator

from tersefed.federation import Setup
from tersefed_core.job import Job
from tersefed_core.tasks.task import Site

COLUMNS = ["patient_id", "admitted", "age", "sex", "glucose", "smoker", "days", "readmitted"]
CLINICS = {
    "site-1": (1800, 0.2),
    "site-2": (1400, 0.25),
    "site-3": (1000, 0.35),
    "site-4": (800, 0.6),
}
"""Each one's patients, and its base rate of readmission."""
DIAGNOSES = 20
LAB_TESTS = [f"lab_{number:02}" for number in range(1, 61)]

_ORGANS = 6
_READMISSION = {
    "kind": "logistic",
    "formula": "readmitted ~ I(age / 10) + sex + glucose + smoker",
    "site_intercepts": True,
    "l2": 0,
}
_DIAGNOSIS = {"kind": "logistic", "target": "diagnosis", "features": LAB_TESTS, "holdout": 0.2}
_JOBS: list[dict[str, Any]] = [
    {"name": "readmission", "task": _READMISSION},
    {"name": "diagnosis", "task": _DIAGNOSIS},
    {
        "name": "diagnosis-plain",
        "task": _DIAGNOSIS,
        "method": {"codec_up": "none", "codec_down": "none"},
        "privacy": {"secure_aggregation": False},
    },
]


def demo_jobs() -> list[Job]:
    return [Job.load(job) for job in _JOBS]


@contextmanager
def demo_sites() -> Iterator[list[Site]]:
    with (
        TemporaryDirectory(prefix="tersefed-") as scratch,
        Setup(_write_clinics(Path(scratch))).members(demo_jobs()[0]) as sites,
    ):
        yield sites


def patients(random: Generator, count: int, base: float) -> Iterator[list[object]]:
    """Rows of the COLUMNS. `base` is the yearly hazard of a non-smoker of 60 with usual glucose."""
    for number in range(count):
        age, glucose = random.integers(30, 90), round(random.normal(6.5, 1.1), 1)
        sex, smokes = random.choice(["f", "m"]), random.random() < 0.3
        hazard = base * 1.5 ** ((age - 60) / 10) * 1.3 ** (glucose - 6.5) * 2.0**smokes
        days = ceil(365 * random.exponential(1 / hazard))
        admitted = np.datetime64("2025-01-01") + np.timedelta64(number * 365 // count, "D")
        smoker, readmitted = ("yes" if fact else "no" for fact in (smokes, days <= 365))
        yield [f"P{number:04}", admitted, age, sex, glucose, smoker, min(days, 365), readmitted]


def save(path: str | Path, rows: Iterable[Iterable[object]], separator: str = ",") -> None:
    with Path(path).open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)


def _write_clinics(folder: Path) -> list[Path]:
    random = np.random.default_rng(1)
    # Each diagnosis shifts the tests in its own way, and the tests of one organ move together.
    shifts = random.normal(0, 0.45, (DIAGNOSES, len(LAB_TESTS)))
    organs = random.normal(0, 0.4, (_ORGANS, len(LAB_TESTS)))

    def laboratory(count: int) -> Iterator[list[object]]:
        case_mix = random.dirichlet([20] * DIAGNOSES)
        for diagnosis in random.choice(DIAGNOSES, count, p=case_mix):
            results = random.normal(shifts[diagnosis] + random.normal(size=_ORGANS) @ organs)
            yield [f"D{diagnosis + 1:02}", *results.round(2).tolist()]

    files = [folder / f"{name}.csv" for name in CLINICS]
    for file, (count, base) in zip(files, CLINICS.values(), strict=True):
        rows = zip(patients(random, count, base), laboratory(count), strict=True)
        save(file, [[*COLUMNS, "diagnosis", *LAB_TESTS], *(own + tests for own, tests in rows)])
    return files
