"""An invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011), as whole numbers that add.

The sum of the sites' tables lists each item with its total weight, and does not say whose it was.
An item goes into one cell of each quarter. A cell that holds only one item gives it back, and
taking that out of its other cells frees more.
"""

from collections.abc import Mapping
from hashlib import blake2b

import numpy as np

from tersefed_core.arrays import Array

ITEM_BYTES, WORDS = 12, 4
"""An item fills three words of 32 bits, and its checksum the fourth."""
MOST_WEIGHT = 1 << 21
"""In a cell. Its sums then fit the 53 bits of a float."""
_HOMES = 4


def cells_for(items: float) -> int:
    """So many cells list so many items about 99 times in 100."""
    return _HOMES * int((1.35 * items + 2 * items**0.5) / _HOMES + 3)


def fill(items: Mapping[bytes, int], cells: int) -> tuple[Array, Array]:
    """Each cell's weight, and its weighted words."""
    weights, words = np.zeros(cells, np.int64), np.zeros((cells, WORDS), np.int64)
    for item, weight in items.items():
        own, homes = _place(item, cells)
        weights[homes] += weight
        words[homes] += weight * own
    return weights, words


def peel(weights: Array, words: Array) -> dict[bytes, int] | None:
    """The items and their weights, or None if the table is too full."""
    weights, words = weights.astype(np.int64), words.astype(np.int64)
    items: dict[bytes, int] = {}
    waiting = list(range(len(weights)))
    while waiting and len(items) <= len(weights):
        cell = waiting.pop()
        if (weight := int(weights[cell])) <= 0 or (words[cell] % weight).any():
            continue
        item = (words[cell, :-1] // weight).astype("<u4").tobytes()
        own, homes = _place(item, len(weights))
        if cell in homes and np.array_equal(weight * own, words[cell]):
            items[item] = weight
            weights[homes] -= weight
            words[homes] -= weight * own
            waiting += homes
    return None if weights.any() or words.any() else items


def _place(item: bytes, cells: int) -> tuple[Array, list[int]]:
    """Its words and its cells. Both are drawn afresh for a table of another size."""
    digest = blake2b(item, digest_size=4 + 4 * _HOMES, salt=cells.to_bytes(8, "little")).digest()
    words, part = np.frombuffer(item + digest, "<u4").astype(np.int64), cells // _HOMES
    return words[:WORDS], [n * part + draw % part for n, draw in enumerate(words[WORDS:].tolist())]
