"""Names for the arrays that the whole product passes around."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Vector = NDArray[np.floating[Any]]
"""One flat array that holds a whole point, or an operator's value at one."""
Tensors = dict[str, Array]
Buffer = bytes | bytearray | memoryview


def norm(vector: Vector) -> float:
    """`np.linalg.norm` to the bit, without the checks that would double a small vector's time."""
    flat = vector.ravel("K")
    return float(np.sqrt(flat.dot(flat)))


def halved(values: Array, times: int) -> Array:
    """`np.ldexp(values, -times)`, but faster. One factor alone could overflow."""
    first = int(times) // 2
    scaled: Array = values * 2.0**-first
    scaled *= 2.0 ** (first - int(times))
    return scaled


def end_to_end(sizes: Array) -> list[slice]:
    """Where parts of these sizes lie in one vector."""
    return [slice(*ends) for ends in pairwise([0, *sizes.cumsum().tolist()])]
