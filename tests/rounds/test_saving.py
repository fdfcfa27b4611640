"""How often a run asks for a checkpoint."""

import pytest

import bowls
from bench import Bench
from tersefed_core.coordinator import run


@pytest.mark.parametrize(("seconds_to_save", "pause"), [(0.001, 2), (4, 4), (200, 20)])
def test_a_large_model_is_saved_less_often(monkeypatch, seconds_to_save, pause):
    monkeypatch.setattr(run, "_SAVED_A_SECOND", bowls.SIZE / seconds_to_save)
    bench = Bench.started(round=2)
    first = bench.checkpoint
    bench.now = pause - 0.5
    bench.play_to_round(4)
    assert bench.checkpoint is first
    bench.now = pause + 0.5
    bench.play_to_round(6)
    assert bench.checkpoint is not first
