"""One worker with several tasks and data sets, and a task that is edited between jobs."""

from contextlib import closing

import numpy as np
import pytest

import shell
import tersefed
from fleet import Fleet
from hub import eventually
from tersefed.offers import from_options

TASKS = """
import numpy as np
import tersefed


class Mean(tersefed.Task):
    def __init__(self, site):
        import helper

        self.blocks, self.rows = {"x": tersefed.Block(1)}, 20
        self.centre = np.loadtxt(site.data).mean() + helper.SHIFT + 0

    def operator(self, z):
        return {"x": z["x"] - self.centre}


class Negated(Mean):
    def operator(self, z):
        return {"x": z["x"] + self.centre}
"""


@pytest.fixture
def site(tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    (tmp_path / "helper.py").write_text("SHIFT = 0")
    (tmp_path / "small.txt").write_text("1\n3\n")
    (tmp_path / "large.txt").write_text("10\n30\n")
    rows = (f"{x % 9 / 4},{x % 9 + x % 4 / 3}" for x in range(40))
    (tmp_path / "line.csv").write_text("\n".join(["x,y", *rows]))
    with closing(Fleet(tmp_path)) as fleet:
        fleet.serve()
        yield fleet


def start(fleet, *more):
    at = fleet.folder
    fleet.worker(
        *("north", "--task", f"{at}/tasks.py:Mean", "--task", f"negated={at}/tasks.py:Negated"),
        *("--data", f"Small={at}/small.txt", "--data", f"large={at}/large.txt"),
        *("--data", f"line={at}/line.csv", *more),
    ).says("is connected")


def solve(fleet, **task):
    return fleet.client.wait(fleet.client.submit({"task": {"kind": "custom", **task}}))


def answer(fleet, **task):
    result = solve(fleet, **task)
    assert result.status == "converged", result.message
    return pytest.approx(result.tensors["x"].item(), abs=1e-3)


@pytest.mark.slow
def test_a_job_picks_by_name(site):
    start(site)
    assert answer(site, data="small") == 2
    assert answer(site, name="Negated", data="large") == -20
    fit = solve(site, kind="linear", target="y", data="line", holdout=0, l2=0)
    x, y = np.loadtxt(site.folder / "line.csv", delimiter=",", skiprows=1).T
    assert fit.coefficients()["x"] == pytest.approx(np.polyfit(x, y, 1)[0], rel=1e-3)
    assert "offers a choice: large, line, small. Set task.data" in solve(site).message
    assert "the site offers negated" in solve(site, name="other", data="small").message


@pytest.mark.slow
def test_the_owner_is_shown_what_was_picked(site):
    start(site, "--approve")
    site.client.submit({"task": {"kind": "custom", "name": "negated", "data": "large"}})
    eventually(lambda: site.client.status()["sites"][0]["to_approve"])
    shown = shell.tersefed("site", "pending", "--state", site.folder / "north").stdout
    [reads] = [line for line in shown.splitlines() if "own code reads" in line]
    assert "tasks.py:Negated" in reads
    assert "Mean" not in reads


@pytest.mark.slow
def test_the_next_job_uses_an_edit(site):
    start(site)
    assert answer(site, data="small") == 2
    (site.folder / "helper.py").write_text("SHIFT = 100")
    assert answer(site, data="small") == 102
    (site.folder / "tasks.py").write_text("def broken(")
    assert "could not load" in solve(site, data="small").message
    (site.folder / "tasks.py").write_text(TASKS.replace("+ 0", "+ 1000"))
    assert answer(site, data="small") == 1102


def test_a_job_names_no_path():
    with pytest.raises(tersefed.InputError, match="holds no path"):
        tersefed.simulate({"task": {"kind": "custom", "data": "../secret.csv"}}, sites=2)


def test_a_file_with_an_equals_sign_is_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "year=2024.csv").touch()
    assert from_options(["year=2024.csv", "a=b"], "--data") == {"": "year=2024.csv", "a": "b"}
    with pytest.raises(tersefed.InputError, match="its own name"):
        from_options(["a=x", "A=y"], "--data")


def test_a_path_in_the_environment_may_hold_a_space(site):
    (data := site.folder / "my data.txt").write_text("5\n7\n")
    joining = "worker", "--state", site.folder / "north", "--join", site.client.invite("north")
    site.start(*joining, TERSEFED_DATA=str(data), TERSEFED_TASK=f"{site.folder}/tasks.py:Mean")
    assert answer(site) == 6
