"""The owner's floor holds whatever a job asks, and what falls short is said."""

import json

import numpy as np
import pytest

import tersefed
from pooled_reference import design, pooled_chances
from table_helpers import agree, clinic, column, fit, predicted, readable, task, write, write_sites
from tersefed_core.documents import Document
from tersefed_core.job import parse_task
from tersefed_core.tasks.agreement import Summary
from tersefed_core.tasks.task import Site


def opened(file, exclude=(), **keys):
    return parse_task(task(**keys)).open(Site("a", file, exclude=exclude), None)


def sent(file, exclude=(), **keys):
    """The summary, and all that the set-up lets the coordinator read of this site alone."""
    local, heard = opened(file, exclude, **keys), []
    agree(parse_task(task(**keys)), {"a": local}, heard=heard)
    return json.dumps(local.summary.document.fields) + readable(heard)


def shown(result):
    return " ".join(result.record["agreement"]["notes"])


def test_rows_with_a_label_that_no_site_reports_are_counted(tmp_path):
    sites = [clinic(0), clinic(1)]
    sites[0][0]["outcome"], sites[0][1]["outcome"] = "yse", ""
    files = write_sites(tmp_path, sites)
    result = fit(files)
    assert "labels are too rare to report at a" in shown(result)
    assert result.notes[0].startswith(
        "Rows: 238 used, 2 left out (1 with no target; 1 with a label that no site reports)"
    )
    shown_rows = result.record["agreement"]["tables"][0]["rows"]
    assert shown_rows == [["a", "118", "1", "1"], ["b", "120", "0", "0"]]
    assert [site["rows"] for site in result.sites.values()] == [118, 120]
    del sites[0][:2]
    expected = pooled_chances(design(sites, ["age", "dose"], ["ward"])[0], column(sites, "outcome"))
    assert predicted(result, files)[2:] == pytest.approx(expected, abs=1e-6)


def test_identifiers_dates_and_free_text_stay_at_home(tmp_path):
    rows = [
        row
        | {
            "PatientID": str(777000 + n // 6),
            "key": f"SECRET-{n}",
            "person": f"SECRET{n // 5:04}",
            "seen": f"2031-01-{1 + n // 20:02}",
            "born": f"March {1 + n // 20}, 1931",
            "notes": "SECRET as before" if n < 9 else f"SECRET remark {n}",
        }
        for n, row in enumerate(clinic(0))
    ]
    file = write(tmp_path / "a.csv", rows)
    assert not any(part in sent(file) for part in ("SECRET", "7770", "2031-", "March"))
    result = fit([file])
    assert {term.partition("=")[0] for term in result.coefficients()} == {
        *("(intercept)", "age", "dose", "ward")
    }
    assert all(f"'{name}'" in shown(result) for name in ("PatientID", "key", "seen", "notes"))


def test_a_row_of_data_is_never_sent_as_the_header(tmp_path):
    file = write(tmp_path / "a.csv", clinic(0))
    file.write_text(file.read_text().partition("\n")[2])
    with pytest.raises(tersefed.InputError, match="starts with data"):
        sent(file, target=clinic(0)[0]["outcome"])
    file.write_text("".join(f"P{n},{60 - n},{n % 2}\n" for n in range(30)))
    with pytest.raises(tersefed.InputError, match="starts with data"):
        sent(file, target="0")


def test_an_excluded_column_is_used_nowhere(tmp_path):
    files, spec = write_sites(tmp_path, [clinic(0), clinic(1)]), parse_task(task())
    assert "north" not in sent(files[0], ("WARD",), categorical=["ward"])
    agreement = agree(spec, {"a": opened(files[0], ("ward",)), "b": opened(files[1])})
    assert [own.name for own in agreement.schema.columns] == ["age", "dose"]
    assert "Left out: 'ward', as the owner of a excludes it." in agreement.describe()[1]
    with pytest.raises(tersefed.InputError, match="owner excludes"):
        sent(files[0], ("ward",), target="ward")
    with pytest.raises(tersefed.InputError, match="--exclude names a column"):
        sent(files[0], ("wrad",))


def test_a_job_cannot_rename_its_way_to_an_excluded_column(tmp_path):
    file = write(tmp_path / "a.csv", clinic(0))
    file.write_text(file.read_text().partition("\n")[2])
    header = ["ward", "dose", "age", "outcome", "stay"]
    with pytest.raises(tersefed.InputError, match="column's number"):
        sent(file, ("ward",), header=header)
    assert "north" not in sent(file, ("3",), header=header)


def test_a_small_site_stops_the_job_or_is_skipped_by_name(tmp_path):
    files = write_sites(tmp_path, [clinic(0), clinic(1, 9), clinic(2)])
    with pytest.raises(tersefed.InputError, match=r"Site b: .* floor of 10 .*skip_small_sites"):
        fit(files)
    result = fit(files, skip_small_sites=True)
    assert list(result.record["left_out"]) == ["b"]
    assert result.coefficients() == pytest.approx(fit(files[::2]).coefficients(), abs=1e-6)


def test_a_small_holdout_is_not_measured(tmp_path):
    result = fit(write_sites(tmp_path, [clinic(0), clinic(1, 40)]), holdout=0.2)
    assert "No test metrics at b" in shown(result)
    assert [site["rows"] for site in result.sites.values()] == [100, 40]
    assert ["test_accuracy" in site["metrics"] for site in result.sites.values()] == [True, False]


def test_batches_keep_the_floor(tmp_path):
    holding = opened(write(tmp_path / "a.csv", clinic(0)))
    agreement = agree(parse_task(task()), {"a": holding})
    own, point = holding.build(agreement.terms), agreement.first_point + 0.1
    assert agreement.problem.min_batch == 10
    with pytest.raises(tersefed.InputError, match="under the site's floor"):
        own.loss_and_operator(point, np.arange(9))


def test_a_job_cannot_reach_an_excluded_column_through_the_codebook(tmp_path):
    file = write(tmp_path / "a.csv", clinic(0))
    assert "north" not in sent(file, ("ward",), columns={"place": {"name": "ward"}})


def test_declared_levels_do_not_lower_the_floor(tmp_path):
    rows = [row | {"ward": "attic"} if n < 4 else row for n, row in enumerate(clinic(0))]
    levels = {"ward": {"levels": ["attic", "south", "north", "east"]}}
    assert "attic" not in sent(write(tmp_path / "a.csv", rows), columns=levels)
    result = fit([tmp_path / "a.csv"], columns=levels)
    assert "so they have no term: attic. The reference is south." in shown(result)


@pytest.mark.parametrize(
    "damage", [{"train_rows": -1}, {"train_rows": 0}, {"columns": [{"name": 1}]}, {"target": {}}]
)
def test_a_malformed_summary_is_refused_as_it_arrives(tmp_path, damage):
    summary = opened(write(tmp_path / "a.csv", clinic(0))).summary
    parse_task(task()).check_summary(summary)
    with pytest.raises(ValueError, match="Profile"):
        parse_task(task()).check_summary(
            Summary(120, "", Document(summary.document.fields | damage))
        )
