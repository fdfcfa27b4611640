"""Settings and fixtures that every test shares."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from hub import Hub
from r_session import R

RELEASE = "fe95e16"
PACKAGES = ["app", "client", "core", "proto", "server"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_thread_of_arithmetic():
    """These libraries' threads spin as they wait, which beside other tests is many times slower."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets (see docs/contributor/contributing.md)."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("TERSEFED_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; set TERSEFED_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def r(tmp_path_factory):
    """R, for its data sets and as the reference on pooled rows."""
    if not shutil.which("Rscript"):
        pytest.skip("It needs R, with the packages that .ci/run lists.")
    with closing(R(tmp_path_factory.mktemp("r"))) as session:
        yield session


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Runs a script under the release's code, in a working folder that the test shares."""
    command = ["git", "archive", RELEASE, *PACKAGES]
    archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip("It needs git, and the repository's history.")
    code = tmp_path / "release"
    code.mkdir()
    subprocess.run(["tar", "-x", "-C", code], input=archive.stdout, check=True)
    monkeypatch.chdir(tmp_path)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(code / p) for p in PACKAGES)}
    return lambda *arguments: subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=120
    )


@pytest.fixture
def hub(tmp_path):
    with closing(Hub(tmp_path)) as started:
        yield started


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    if report.skipped and os.environ.get("TERSEFED_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"CI must run every test, but this one skipped: {report.longrepr}"
    return report
