"""Which pooled counts reach the floor, and nothing more about any of them.

A count c is under the floor if one of c − 0, c − 1, ..., c − (floor − 1) is zero. From a secret
that the coordinator lacks, the sites draw a factor for each of these and a turn for their order,
and send shares that add up to the products, modulo a prime. So the coordinator sees a zero in a
random place or none, among random numbers. Pads that cancel keep the carries from showing more.
"""

from collections.abc import Sequence
from hmac import digest

import numpy as np

from tersefed_core.aggregation.fields import Sum, count
from tersefed_core.arrays import Array
from tersefed_core.masking.masks import Masks

_PRIME = 2**31 - 1


def field(shape: tuple[int, ...], floor: int, sites: int) -> Sum:
    return count((*shape, floor), sites * _PRIME)


def blind(counts: Array, floor: int, sites: Sequence[str], site: str, secret: bytes) -> Array:
    """One site's shares. The `secret` must be this question's alone."""
    shape, place = (*counts.shape, floor), sites.index(site)

    def draw(purpose: str, shape: tuple[int, ...], bound: int) -> Array:
        stream = Masks([digest(secret, purpose.encode(), "sha256")], [])
        words = stream.words(int(np.prod(shape)), np.dtype("<u8"))
        return (words % np.uint64(bound)).astype(np.int64).reshape(shape)

    small = (draw("turns", (*counts.shape, 1), floor) + np.arange(floor)) % floor
    gaps = (counts[..., None] - small * (place == 0)) % _PRIME
    own, following = (draw(f"pad {n % len(sites)}", shape, _PRIME) for n in (place, place + 1))
    return np.asarray((gaps * (1 + draw("factors", shape, _PRIME - 1)) + own - following) % _PRIME)


def reach_the_floor(sums: Array) -> Array:
    return np.asarray((sums.astype(np.int64) % _PRIME).all(axis=-1))
