"""Run under the release's own code: fits each job, and leaves its result and its own answers."""

import json
from pathlib import Path

import tersefed

FILES = {"a": "a.csv", "b": "b.csv"}
BASE = {"kind": "logistic", "target": "outcome", "ignore": ["stay"], "categorical": ["code"]}
JOBS = {
    "penalised": BASE,
    "unpenalised": BASE | {"l2": 0, "reference": {"ward": "SOUTH"}, "on_missing": "indicator"},
    "classes": BASE | {"target": "gene", "site_intercepts": True},
    "positive": BASE | {"target": "ward", "positive": ["East", "north"], "objective": "auc"},
    "linear": BASE
    | {
        "kind": "linear",
        "target": "stay",
        "ignore": [],
        "missing": {"age": [44], "gene": ["aa"], "code": [7]},
    },
}


def answers(result):
    tables = {"predicted": result.predict("new.csv"), "listed": result.coefficient_table()}
    return {key: {name: own.tolist() for name, own in t.items()} for key, t in tables.items()}


if __name__ == "__main__":
    from tersefed_core.job import parse_task

    for name, task in JOBS.items():
        result = tersefed.simulate({"task": task}, FILES, out=name)
        opened = {
            s: parse_task(task).open(tersefed.Site(s, Path(f)), None) for s, f in FILES.items()
        }
        summaries = {site: own.summary.document.fields for site, own in opened.items()}
        Path(f"{name}.json").write_text(json.dumps(answers(result) | {"summaries": summaries}))
