"""Integers of which most are zero or small, in close to their entropy.

Each one that is not zero makes a token: one byte with the bit length of its distance from the last,
and that of its magnitude. Tokens are Huffman coded, as raw DEFLATE. The bits below each leading
one, and the sign, follow as they are.
"""

import zlib

import numpy as np

from tersefed_core.arrays import Array, Buffer
from tersefed_core.errors import PacketError

LARGEST = (1 << 15) - 1
_FARTHEST = 1 << 15
"""Every value at a multiple of this makes a token, so that a distance has at most 16 bits."""
_RAW_DEFLATE = -15


def pack_integers(integers: Array) -> bytes:
    """No bytes at all if every one is zero. No magnitude may exceed `LARGEST`."""
    marked = integers != 0
    if not marked.any():
        return b""
    marked[_FARTHEST - 1 :: _FARTHEST] = True
    positions = np.flatnonzero(marked)
    distances, values = np.diff(positions, prepend=-1), integers[positions].astype(np.int64)
    far, large = _bit_lengths(distances) - 1, _bit_lengths(values)
    # The sign takes the place of the magnitude's leading one.
    signed = np.abs(values) - np.where(values > 0, (1 << large) >> 1, 0)
    deflate = zlib.compressobj(wbits=_RAW_DEFLATE, strategy=zlib.Z_HUFFMAN_ONLY)
    tokens = deflate.compress((far << 4 | large).astype(np.uint8).tobytes()) + deflate.flush()
    return tokens + _pack_fields(signed << far | distances - (1 << far), far + large)


def unpack_integers(data: Buffer, count: int) -> tuple[Array, Array]:
    """Rising positions below `count`, and the integers there. All others are zero."""
    if not len(data):
        return np.zeros(0, np.int64), np.zeros(0, np.int16)
    inflate = zlib.decompressobj(_RAW_DEFLATE)
    try:
        tokens = np.frombuffer(inflate.decompress(data, count + 1), np.uint8)
    except zlib.error:
        raise PacketError("its tokens do not inflate") from None
    if not (inflate.eof and len(tokens)):
        raise PacketError("its tokens are cut short, or too many")
    far, large = tokens >> 4, tokens & 15
    fields = _unpack_fields(inflate.unused_data, far + large)
    least = np.int32(1) << far
    positions = np.cumsum(fields & least - 1 | least, dtype=np.int64) - 1
    if positions[-1] >= count:
        raise PacketError("it holds a position out of range")
    signed, leading = (fields >> far).astype(np.int16), (np.uint16(1) << large >> 1).view(np.int16)
    return positions, (signed | leading) * np.where(signed & leading, np.int16(-1), np.int16(1))


def _bit_lengths(integers: Array) -> Array:
    lengths: Array = np.frexp(integers.astype(np.float32))[1].astype(np.int64)
    return lengths


def _pack_fields(fields: Array, widths: Array) -> bytes:
    """Fields of up to 30 bits, end to end from the lowest bit of the first byte."""
    ends = np.cumsum(widths)
    starts = ends - widths
    shifted, words = fields << (starts & 31), np.zeros((ends[-1] >> 5) + 2, np.int64)
    np.add.at(words, starts >> 5, shifted)
    words[1:] += words[:-1] >> 32
    return words.astype("<u4").tobytes()[: (ends[-1] + 7) >> 3]


def _unpack_fields(data: bytes, widths: Array) -> Array:
    ends = np.cumsum(widths, dtype=np.int32)
    if len(data) != (ends[-1] + 7) >> 3:
        raise PacketError(f"it has {len(data)} bytes for {ends[-1]} bits")
    starts = ends - widths
    windows = np.ndarray(len(data) + 1, "<i8", data + bytes(8), strides=(1,))
    fields: Array = (windows.take(starts >> 3) >> (starts & 7)).astype(np.int32)
    return fields & (np.int32(1) << widths) - 1
