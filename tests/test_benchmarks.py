"""The benchmarks are too long for CI, but must not fall behind the names that they import."""

import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.slow
def test_every_benchmark_imports():
    pytest.importorskip("torch")
    names = ", ".join(script.stem for script in FOLDER.glob("*.py"))
    command = [sys.executable, "-c", f"import {names}"]
    done = subprocess.run(command, cwd=FOLDER, capture_output=True, text=True)
    assert not done.returncode, done.stderr
