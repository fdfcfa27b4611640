"""Codes of a few bits each, packed with no gaps."""

import numpy as np

from tersefed_core.arrays import Array, Buffer

_PLACES = 1 << np.arange(8, dtype=np.uint8)


def packed_size(count: int, bits: int) -> int:
    return (count * bits + 7) // 8


def pack_codes(codes: Array, bits: int) -> bytes:
    """`codes` is flat uint8. Planes and halves keep NumPy on long, contiguous runs."""
    if bits == 8:
        return codes.tobytes()
    if bits == 4:
        half = packed_size(len(codes), 4)
        packed = codes[:half].copy()
        packed[: len(codes) - half] += codes[half:] * np.uint8(16)
        return packed.tobytes()
    return np.packbits(codes & _PLACES[:bits, None], bitorder="little").tobytes()


def unpack_codes(data: Buffer, count: int, bits: int) -> Array:
    packed = np.frombuffer(data, np.uint8, packed_size(count, bits))
    if bits == 8:
        return packed
    if bits == 4:
        halves = np.empty((2, len(packed)), np.uint8)
        np.bitwise_and(packed, 15, out=halves[0])
        np.right_shift(packed, 4, out=halves[1])
        return halves.reshape(-1)[:count]
    planes = np.unpackbits(packed, count=count * bits, bitorder="little").reshape(bits, count)
    codes: Array = np.einsum("b,bi", _PLACES[:bits], planes)
    return codes
