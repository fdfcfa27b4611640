"""The release's models keep its reading of values, and its checkpoints keep their meaning."""

import json
from pathlib import Path

import numpy as np
import pytest

import released_tables as released
import tersefed
from table_helpers import clinic, write, write_sites
from tersefed_core.documents import Document
from tersefed_core.job import parse_task
from tersefed_core.tasks.agreement import Summary


def messy(seed):
    """With all that the release read in a way of its own."""
    random = np.random.default_rng(seed)
    choices = {
        "gene": ["AA", "Aa", "BB", "CC", "cc"],
        "code": ["250.1", "250.10", "07", "7", "401", "NA", f"rare{seed}"],
        "share": ["45%", "0.3", "0.5", "None", "-"],
    }
    rows = [
        row | {k: random.choice(own) for k, own in choices.items()} for row in clinic(seed, 150)
    ]
    return [row | {"code": f"once{n}"} if n < 2 else row for n, row in enumerate(rows)]


@pytest.mark.slow
def test_results_and_checkpoints_of_the_release_mean_what_they_did(release):
    write_sites(Path(), [messy(0), messy(1)])
    write(Path("new.csv"), messy(2))
    done = release(released.__file__)
    assert done.returncode == 0, done.stderr
    for name, task in released.JOBS.items():
        result, theirs = tersefed.Result.load(name), json.loads(Path(f"{name}.json").read_text())
        for key, table in released.answers(result).items():
            assert list(table) == list(theirs[key])
            for column, values in table.items():
                assert values == pytest.approx(theirs[key][column], nan_ok=True), (name, column)

        told = theirs["summaries"].items()
        summaries = {site: Summary(own["rows"], "", Document(own)) for site, own in told}
        agreement = parse_task(task).restore(summaries, None, "auto")
        layout = agreement.problem.layout
        point = layout.join({block: result.tensors[block] for block in layout.blocks})
        restored = tersefed.Result({}, agreement.export(point)).predict("new.csv")
        for column, values in restored.items():
            assert values.tolist() == pytest.approx(theirs["predicted"][column]), (name, column)
