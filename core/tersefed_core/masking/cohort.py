"""Which of the sites in a sum share masks. A site is its place in their order, from 0."""

from collections.abc import Sequence

ALL_PAIRS = 32
"""Up to this many sites, each masks with every other."""
REACH = 8
"""More stand in a ring, and each masks with this many on either side (Bell and others, 2020)."""


def neighbours(size: int, place: int) -> list[int]:
    if size <= ALL_PAIRS:
        return [other for other in range(size) if other != place]
    return sorted((place + offset) % size for offset in range(-REACH, REACH + 1) if offset)


def is_connected(size: int, answered: Sequence[int]) -> bool:
    """Whether masks still tie these places, in rising order, into one sum of two or more.

    If they fell into two parts, opening the masks with the absent would show each part's sum.
    """
    following = [*answered[1:], answered[0] + size] if answered else []
    cuts = sum(after - before > REACH for before, after in zip(answered, following, strict=True))
    return len(answered) >= 2 and (size <= ALL_PAIRS or cuts <= 1)
