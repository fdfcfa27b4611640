import pytest


@pytest.fixture(autouse=True)
def one_thread():
    """The models here are tiny, and other tests may be running beside these."""
    pytest.importorskip("torch").set_num_threads(1)
