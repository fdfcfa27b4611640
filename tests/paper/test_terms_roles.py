"""Columns with a role: weights, offsets and groups, and jobs with no target or no features."""

import numpy as np
import pytest

from table_helpers import agree, clinic, column, fit, readable, write_sites
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.local_data import open_table
from tersefed_core.tables.schema.negotiation import negotiate, read_profile
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks.task import Site


class Grouped(TableSettings):
    by: str | None = None

    @property
    def groupings(self):
        return super().groupings | ({"by": self.by} if self.by else {})

    @property
    def shared_groupings(self):
        return ("by",)

    def agree(self, summaries, method):
        return negotiate(
            self, {site: read_profile(own.document) for site, own in summaries.items()}
        )


def set_up(files, exclude=(), heard=None, **keys):
    """What the sites agree on, each one's rows, and what it logs."""
    spec = Grouped.parse({"kind": "linear", "target": "stay"} | keys, "task")
    opened = {
        file.stem: open_table(spec, Site(file.stem, file, exclude=exclude), lambda *made: made[2])
        for file in files
    }
    found = agree(spec, opened, heard=heard)
    terms = Document({"schema": found.schema.dump(), "selection": found.selection.dump()})
    return found, [own.build(terms)["train"] for own in opened.values()], opened["a"].columns


@pytest.fixture
def sites():
    sites = [clinic(seed, 60) for seed in range(2)]
    for rows in sites:
        for n, row in enumerate(rows):
            row |= {
                "dose": "1." + row["age"][::-1],
                "w": str(1 + n % 3),
                "family": f"Meyer-{n // 6}",
            }
    return sites


def test_roles_reach_the_rows_and_are_no_features(tmp_path, sites):
    sites[0][0]["w"], sites[0][1]["w"], sites[0][2]["family"] = "-9", "0", ""
    keys = {"weights": "w", "offset": "dose", "cluster": "family", "missing": {"w": -9}}
    found, rows, logged = set_up(write_sites(tmp_path, sites), heard=(heard := []), **keys)
    assert [own.name for own in found.schema.columns] == ["age", "outcome", "ward"]
    assert list(rows[0].roles["weights"]) == [float(row["w"]) for row in sites[0][3:]]
    assert list(rows[1].roles["offset"]) == [float(row["dose"]) for row in sites[1]]
    assert list(rows[0].roles["cluster"]) == [n // 6 for n in range(3, 60)]
    assert "2 that lack 'w', 'family'; 1 with a weight of 0" in found.description.rows
    assert {"w", "dose", "family"} <= set(logged)
    assert "Meyer" not in readable(heard)


def test_a_role_may_be_a_feature_too(tmp_path, sites):
    found, rows, _ = set_up(write_sites(tmp_path, sites), cluster="w", features=["w"])
    assert Design(found.schema).names == ["w", "(intercept)"]
    assert list(rows[0].roles["cluster"]) == [0, 1, 2] * 20


def test_a_negative_weight_and_an_excluded_role_stop_the_job(tmp_path, sites):
    with pytest.raises(InputError, match=r"owner excludes 'family'\. Change task\.cluster"):
        set_up(write_sites(tmp_path, sites), exclude=("family",), cluster="family")
    sites[1][4]["w"] = "-1"
    with pytest.raises(InputError, match="negative weight in data row 5"):
        set_up(write_sites(tmp_path, sites), weights="w", ignore=["family"])


def test_shared_groups_have_pooled_levels_that_keep_the_floor(tmp_path, sites):
    for rows in sites:
        for row in rows[:3]:
            row["ward"] = "annex"
    sites[0][3]["ward"] = "prison"
    files = write_sites(tmp_path, sites)
    found, rows, _ = set_up(files, heard=(heard := []), by="ward", features=["age"])
    levels = found.schema.groups["by"].levels
    assert levels == ["annex", "east", "north", "south"]
    assert [levels[n] for n in rows[1].roles["by"]] == [row["ward"] for row in sites[1]]
    assert "1 with a label or a group that no site reports" in found.description.rows
    assert "prison" not in readable(heard)
    found, rows, _ = set_up(files, by="site", cluster="site", features=["age"])
    assert found.schema.groups["by"].levels == ["a", "b"]
    assert (set(rows[1].roles["by"]), set(rows[1].roles["cluster"])) == ({1}, {0})


def test_with_no_target_every_row_counts(tmp_path):
    files = write_sites(tmp_path, [clinic(0), clinic(1)])
    found, rows, _ = set_up(files, kind="describe", target=None)
    assert [len(own) for own in rows] == [120, 120]
    assert len(found.schema.columns) == 5


def test_counts_keep_their_units_and_curves_need_no_features(tmp_path, sites):
    files = write_sites(tmp_path, sites)
    _, rows, _ = set_up(files, kind="poisson", target="age", features=["ward"])
    assert np.array_equal(rows[0].targets, [float(row["age"]) for row in sites[0]])
    found, rows, _ = set_up(files, kind="kaplan-meier", target="outcome")
    assert (found.schema.labels, rows[0].features.shape) == (["no", "yes"], (60, 0))


@pytest.mark.parametrize(
    ("keys", "l2"),
    [({}, None), ({"errors": "robust"}, 0), ({"kind": "poisson"}, 0), ({"l1": 0.1}, None)],
)
def test_an_analysis_has_no_penalty_by_default(keys, l2):
    assert TableSettings.parse({"kind": "linear"} | keys, "task").l2 == l2


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"cluster": "site", "errors": "model"}, "cluster always gives robust errors"),
        ({"l1_ratio": 0.5}, "l1_ratio needs a penalty"),
        ({"weights": "w", "objective": "worst-site"}, 'weights needs objective = "pooled"'),
        ({"errors": "robust", "l2": 0.1}, "errors needs a fit with no penalty"),
        ({"kind": "logistic", "weights": "w", "l1": 0.1, "cluster": "c"}, "or l1"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        TableSettings.parse({"kind": "linear"} | keys, "task")


def test_a_model_may_have_only_an_intercept(tmp_path, sites):
    result = fit(
        write_sites(tmp_path, sites), ignore=[*sites[0][0].keys() - {"outcome"}], errors="model"
    )
    share = np.mean(column(sites, "outcome") == "yes")
    assert result.coefficient_table()["coefficient"] == pytest.approx([np.log(share / (1 - share))])


def test_proportions_are_no_labels(tmp_path, sites):
    for row in sites[0]:
        row["stay"] = str(int(row["age"]) % 5 / 4)
    with pytest.raises(InputError, match="holds proportions"):
        set_up(write_sites(tmp_path, sites), kind="logistic", weights="w")
