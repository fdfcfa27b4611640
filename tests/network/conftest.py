from contextlib import closing

import pytest

from hub import Relay


@pytest.fixture
def relay(hub):
    with closing(Relay(hub.address)) as relay:
        yield relay
