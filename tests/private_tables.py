"""A small made-up study for private jobs, and a bench whose sites may have budgets."""

import itertools
from dataclasses import replace
from hashlib import sha256
from types import SimpleNamespace

import numpy as np

from bench import Bench
from tersefed_core.privacy import noise

HEADER = "age,dose,ward,outcome"
COLUMNS = {"age": {"range": [0, 100]}, "dose": {"range": [0, 10]}, "ward": {"levels": [*"abc"]}}
TARGETS = {
    "logistic": {"levels": ["no", "yes"]},
    "linear": {"range": [-10, 10]},
    "classes": {"levels": ["low", "mid", "high"]},
}


def repeat_noise(monkeypatch):
    """Keys that differ from draw to draw as the system's do, and yet a test repeats."""
    keys = (sha256(b"%d" % number).digest() for number in itertools.count())
    monkeypatch.setattr(noise, "secrets", SimpleNamespace(token_bytes=lambda size: next(keys)))


def job(form="logistic", task=(), **privacy):
    kind = "linear" if form == "linear" else "logistic"
    own = {"kind": kind, "target": "outcome", "columns": COLUMNS | {"outcome": TARGETS[form]}}
    return {"task": own | dict(task), "privacy": {"epsilon": 1, "min_rows": 0} | privacy}


def lines(count, seed=0, form="logistic"):
    """The score is 0.05 (age − 50) − 0.5 (dose − 5), and 1 more in ward b."""
    rng = np.random.default_rng(seed)
    age, dose, ward = (
        rng.uniform(20, 80, count),
        rng.uniform(2, 8, count),
        rng.choice([*"abc"], count),
    )
    score = 0.05 * (age - 50) - 0.5 * (dose - 5) + (ward == "b") + rng.logistic(size=count)
    outcome = {
        "logistic": np.where(score > 0, "yes", "no"),
        "linear": score.round(3),
        "classes": np.array(TARGETS["classes"]["levels"])[np.digitize(score, [-1, 1])],
    }[form]
    return [
        ",".join(map(str, row))
        for row in zip(age.round(1), dose.round(2), ward, outcome, strict=True)
    ]


def write(path, rows):
    path.write_bytes("\n".join([HEADER, *rows, ""]).encode(errors="surrogateescape"))
    return path


def files(folder, sites=3, rows=40, form="logistic"):
    names = [f"s{index:02}" for index in range(sites)]
    return {n: write(folder / f"{n}.csv", lines(rows, seed, form)) for seed, n in enumerate(names)}


class PrivateBench(Bench):
    """With `folder` the sites keep their accounts there, as daemons do."""

    def __init__(self, job, data, folder=None, budgets=(), partners=()):
        self.folder, self.budgets = folder, dict(budgets)
        self.heard = {name: [] for name in data}
        super().__init__(job, len(data), None, data, consent=False, partners=partners)

    def rules_of(self, name):
        if state := self.folder and self.folder / name:
            state.mkdir(exist_ok=True)
        return replace(super().rules_of(name), state=state, max_epsilon=self.budgets.get(name))

    def work(self, name):
        self.heard[name].append(self.links[name][0][0])
        super().work(name)

    def finish(self):
        self.connect()
        self.play()
        return self
