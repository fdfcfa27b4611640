"""Numbers under masks in any number of bits, as the digits of one long integer."""

from math import copysign, inf, isfinite

import numpy as np

from tersefed_core.arrays import Array, Buffer
from tersefed_core.errors import NonFiniteError
from tersefed_core.masking.masks import DITHER_BITS, Masks
from tersefed_core.masking.windows import Checksum, Window, guard_bits


def size_of(count: int, bits: int) -> int:
    return count * -(-bits // 8)


def seal(values: Array, weight: float, window: Window, masks: Masks) -> tuple[bytes, Checksum]:
    weighted = [value * weight for value in values.tolist()]
    if not all(map(isfinite, weighted)):
        raise NonFiniteError
    shift, width = DITHER_BITS - window.exponent, size_of(1, window.bits)
    pairs = zip(weighted, _dither(masks, len(values)), strict=True)
    integers = [(_fine(value, shift) + dither) >> DITHER_BITS for value, dither in pairs]
    checksum, digits, carry, base = Checksum(), [], 0, 1 << 8 * width
    checksum.add_integers(integers)
    for integer in integers:  # with its carries the whole is linear, so it shows no site's signs
        carry, digit = divmod(integer + carry, base)
        digits.append(digit.to_bytes(width, "little"))
    size = width * len(values)
    whole = int.from_bytes(b"".join(digits), "little") + masks.integer(size)
    return _wrapped(whole, size), checksum


class Total:
    """The running sum of the sites' long integers."""

    def __init__(self, count: int, window: Window) -> None:
        self._count, self._window, self._whole = count, window, 0

    def add(self, data: Buffer) -> None:
        self._whole += int.from_bytes(data, "little")

    def open(self, sites: int, opened: Masks, dtype: str) -> tuple[Array, Checksum]:
        """The sum, if it fitted. `opened` are the masks that did not cancel."""
        count, width, guard = self._count, size_of(1, self._window.bits), guard_bits(sites)
        dithers, half = _dither(opened, count), 1 << 8 * width - 1
        halves = int.from_bytes(half.to_bytes(width, "little") * count, "little")
        digits = _wrapped(self._whole - opened.integer(count * width) + halves, count * width)
        places = range(0, count * width, width)
        integers = [int.from_bytes(digits[at : at + width], "little") - half for at in places]
        checksum = Checksum()
        checksum.add_integers(integers)
        # Each site rounds half a step away, and the rest rounds to the nearest snapped value.
        lift, exponent = (sites + (1 << guard)) << DITHER_BITS - 1, self._window.exponent + guard
        snapped = (
            ((integer << DITHER_BITS) - dither + lift) >> DITHER_BITS + guard
            for integer, dither in zip(integers, dithers, strict=True)
        )
        return np.array([_float(integer, exponent) for integer in snapped], dtype), checksum


def _dither(masks: Masks, count: int) -> list[int]:
    return [masks.integer(DITHER_BITS // 8)] if count == 1 else list(masks.dither(count).tolist())


def _wrapped(whole: int, size: int) -> bytes:
    return (whole & (1 << 8 * size) - 1).to_bytes(size, "little")


def _fine(value: float, shift: int) -> int:
    """⌊value · 2^shift⌋"""
    numerator, denominator = value.as_integer_ratio()
    shift -= denominator.bit_length() - 1
    return numerator << shift if shift >= 0 else numerator >> -shift


def _float(integer: int, exponent: int) -> float:
    try:
        return float(integer << exponent) if exponent >= 0 else integer / (1 << -exponent)
    except OverflowError:
        return copysign(inf, (integer > 0) - 0.5)
