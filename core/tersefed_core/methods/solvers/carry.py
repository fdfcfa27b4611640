"""Part of a step that costs one byte: a multiple of the step before it.

A solver's steps point much the same way from one round to the next. What is left to code is then
about half as long, which saves a bit of each value.
"""

import numpy as np

from tersefed_core.arrays import Buffer, Vector
from tersefed_core.codecs.codec import Codec, Space
from tersefed_core.methods.exchange import Replica

_UNITS = 32
"""The multiple is a whole number of these parts, from −4 to 4."""


class Carry(Codec):
    """The multiple. Its packet opens a step, and the coded rest follows."""

    seeded = False

    def __init__(self) -> None:
        super().__init__("", Space(((1,),)), "contractive")

    def encode(self, vector: Vector, seed: int) -> Buffer:
        return np.rint(_UNITS * vector).clip(-127, 127).astype(np.int8).tobytes()

    def decode(self, payload: Buffer, seed: int) -> Vector:
        return np.frombuffer(payload, np.int8) / _UNITS


def last_step(replica: Replica) -> Vector:
    point = replica["point"]
    return np.subtract(point, replica.get("before", point), dtype=float)


def best_multiple(step: Vector, last: Vector) -> Vector:
    square = last @ last
    return np.array([step @ last / square if 0 < square < np.inf else 0.0])
