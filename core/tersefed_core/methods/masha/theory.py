"""The largest steps that MASHA's theorems allow. `refresh` is their 1 − τ."""

from collections.abc import Sequence
from math import sqrt

from tersefed_core.codecs.codec import Codec
from tersefed_core.methods.constants import Constants


def unbiased_step(
    constants: Constants, ups: Sequence[Codec], down: Codec, refresh: float, sample: int
) -> float:
    """Theorems D.1, F.2 and G.1."""
    c_q = sqrt(down.q * (constants.coded_square + (sample - 1) * constants.square) / sample)
    if mu := constants.monotonicity:
        return min(sqrt(refresh) / (2 * c_q), refresh / (2 * mu))
    return sqrt(refresh) / (2 * c_q + 4 * sqrt(constants.square))


def contractive_step(
    constants: Constants, ups: Sequence[Codec], down: Codec, refresh: float, sample: int
) -> float:
    """Theorems E.1, F.4 and G.3."""
    typical = sqrt(constants.batch_square)
    dev, serv, sparsity = max(up.delta for up in ups), down.delta, len(ups) / sample
    if sparsity == 1:
        slope = 2 * constants.lipschitz + 165 * serv * dev * typical
    else:
        slope = (30 * serv + 10 * dev * sparsity + 165 * dev * serv * sqrt(sparsity)) * typical
    if mu := constants.monotonicity:
        return min(sqrt(refresh) / slope, refresh / (8 * mu))
    return sqrt(refresh) / slope
