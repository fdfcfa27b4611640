"""DiLoCo (Douillard and others, 2023): the sites' own optimiser inside, Nesterov's outside.

    v ← βv + Δ,        x ← x + η(Δ + βv)

Unless the job names its codecs, it also compresses, at a fixed ratio.
"""

from bisect import bisect_left
from math import ceil

from tersefed_core.codecs import make_codec
from tersefed_core.codecs.codec import Space
from tersefed_core.methods.local.loop import LocalSteps
from tersefed_core.methods.local.settings import SMALL_MODEL, LocalSettings, filled
from tersefed_core.methods.local.site_half import trained_space
from tersefed_core.tasks.agreement import Problem

RATIO = 56
"""How many times smaller than float32 an automatic packet is: 50, with room for all else."""
_LEAST_RANK, _MOST_RANK = 4, 256
"""A lower rank loses more than sparse signs do, and `lowrank` has no higher one."""


class DiLoCo(LocalSteps[LocalSettings]):
    """The shared loop, with defaults of its own."""

    @classmethod
    def plan(cls, settings: LocalSettings, problem: Problem, sample: int) -> LocalSettings:
        assert settings.total_steps and settings.period
        rounds = ceil(settings.total_steps / settings.period)
        # The paper's β = 0.9 and η = 0.7, fading to plain averaging in a run too short for them.
        settings = filled(settings, momentum=round(min(max(1 - 6 / rounds, 0.0), 0.9), 2))
        settings = filled(settings, outer_step=round(1 - settings.momentum / 3, 2), anneal=0.3)
        # What a packet leaves out must follow in later rounds, so a short run compresses less.
        codec = _codec(trained_space(problem.layout), min(RATIO, rounds))
        return settings.with_codecs(codec, codec)


def _codec(space: Space, ratio: int) -> str:
    """Low rank where the matrices are large enough for it, and otherwise sparse signs."""
    if ratio <= 8 or space.size < SMALL_MODEL:
        return "rotate:8" if ratio <= 4 else "rotate:4"

    def last_small_enough(specs: list[str]) -> list[str]:
        too_large = bisect_left(
            specs, True, key=lambda spec: make_codec(spec, space, "contractive").ratio < ratio
        )
        return specs[:too_large][-1:]

    ranks = [f"lowrank:{rank}" for rank in range(_LEAST_RANK, _MOST_RANK + 1)]
    shares = [f"sparse:{percent / 100}" for percent in range(1, 51)]
    return (last_small_enough(ranks) or last_small_enough(shares) or shares)[0]
