import pytest

from private_tables import repeat_noise
from tersefed_core.privacy.clipped import TALLY
from tersefed_core.site.curator import Curator


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    repeat_noise(monkeypatch)


@pytest.fixture
def draws(monkeypatch):
    """Each distinct draw of noise by any site, as (its rules, the draw)."""
    found, draw = [], Curator.draw

    def spy(self, *arguments):
        last, own = self._last, draw(self, *arguments)
        if own is not last:
            found.append((self._rules, own))
        return own

    monkeypatch.setattr(Curator, "draw", spy)
    return found


@pytest.fixture
def used(draws):
    """The share of its allowance that a site's rows have been in, as the draws themselves say."""

    def share(name):
        own = [draw for rules, draw in draws if rules.state.name == name]
        return sum(draw.of.sum.mechanism.share * draw.values[TALLY][0] for draw in own)

    return share
