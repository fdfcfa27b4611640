"""Settings and fixtures that every test shares."""

import os
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from hub import Hub

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets (see docs/contributing.md)."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("TERSEFED_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; set TERSEFED_TEST_DATA to their folder")
    return folder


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
