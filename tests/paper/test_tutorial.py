"""The tutorial's jobs, through the command, give the figures that it prints."""

import re
import runpy
from pathlib import Path

import tersefed
from tersefed.cli import build

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/analyst/tutorial.md").read_text("utf-8")
JOBS = re.findall(r"as `(\w+)\.toml`.*?```toml\n(.*?)```", PAGE, re.DOTALL)
DATA = [f"--data={site}.csv" for site in ("north", "south", "island")]


def test_from_the_clinics_files_to_the_reports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "clinics.py"))
    for name, job in JOBS:
        Path(f"{name}.toml").write_text(job)
        assert not build()(
            ["simulate", f"{name}.toml", *DATA, f"--out={name}"], standalone_mode=False
        )
    printed = " ".join(capsys.readouterr().err.split())
    quoted = re.findall(r"^(?:age, |glucose, |  m|I\(|sex=|smoker=).*", PAGE, re.MULTILINE)
    assert len(quoted) == 8 and all(" ".join(line.split()) in printed for line in quoted)
    assert "glucose 1.34 (1.23 to 1.46)" in printed
    assert "They compare the hazard of readmitted = yes" in Path("cox/report.html").read_text()

    second = tersefed.Result.load("glucose")
    table, truth = second.coefficient_table(), [1.5, 1, 2, 1.3]
    assert list(table["term"]) == ["I(age/10)", "sex=m", "smoker=yes", "glucose"]
    assert ((table["hazard_ratio_low"] < truth) & (truth < table["hazard_ratio_high"])).all()
    assert "Rows: 1,600 used, 0 left out, 0 filled in." in second.notes
    assert round(tersefed.Result.load("risk").metrics["cv_auc"], 3) == 0.744
