"""A table's report and CSV files, from the dashboard and from a member's export."""

import pytest

import tersefed
from tersefed_core.tables.page.page import FAULT
from watching import fetch


def test_the_report_and_the_tables_are_the_files_of_an_export(study, tmp_path):
    study.hub.client.result(1).save(tmp_path)
    names = study.json("/api/runs/1/files")
    always = {"result.json", "model.safetensors", "metrics.csv", "SHA256SUMS"}
    assert {*names} == {path.name for path in tmp_path.iterdir()} - always
    assert {"report.html", "coefficients.csv", "fit.csv"} <= {*names}
    for name in names:
        assert study.read(f"/api/runs/1/{name}") == (tmp_path / name).read_bytes()
    assert study.status("/api/runs/1/table_one.csv") == 404


def test_the_report_needs_the_token_and_may_run_nothing(study):
    for name in ("report.html", "roc.csv", "files"):
        with fetch(f"{study.root}/api/runs/1/{name}") as response:
            assert response.status == 401
    with study.open("/api/runs/1/report.html") as response:
        policy = response.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "frame-ancestors 'self'" in policy
    assert "script" not in policy and "unsafe" not in policy


@pytest.mark.slow
def test_a_run_that_is_no_table_has_no_report(history):
    assert history.json("/api/runs/1/files") == []
    assert history.status("/api/runs/1/report.html") == 404


def test_a_members_report_has_the_estimates_and_names_no_other_site(study, tmp_path):
    with tersefed.Client(study.hub.folder / "s0") as member:
        member.result(1).save(tmp_path)
    own, whole = (tmp_path / "report.html").read_text(), study.read("/api/runs/1/report.html")

    def between(text, start, end):
        return text.partition(start)[2].partition(end)[0]

    forest = '<table class="forest">', "</table>"
    assert between(own, *forest) == between(whole.decode(), *forest) != ""
    assert "data from 2 sites by" in own and FAULT not in own
    assert ">s1" in whole.decode() and ">s1" not in own and " s1" not in between(own, "<main", "$")
