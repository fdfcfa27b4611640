"""The base of codecs that cut a vector into tiles and code each on its own."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from tersefed_core.arrays import Array, Buffer, Vector
from tersefed_core.codecs.codec import Adding, Form, Space
from tersefed_core.codecs.parts.draws import TileSeed
from tersefed_core.codecs.parts.floats import TILE
from tersefed_core.codecs.parts.thread_pool import each
from tersefed_core.errors import PacketError


class Tiled(Adding):
    """A payload is its tiles' pieces, each but the last after its length. Empty means zeros."""

    tile = TILE
    group = 1
    """What is left after the last whole group of values is a tile of its own."""

    def __init__(self, argument: str, space: Space, form: Form) -> None:
        super().__init__(argument, space, form)
        if space.size > TILE:
            # glibc keeps freed memory only up to twice the largest block that it has seen freed.
            # Without this untouched block, each tile's temporaries would be paged in afresh.
            np.empty(8 << 20, np.uint8)

    @abstractmethod
    def encode_tile(self, values: Vector, seed: TileSeed) -> bytes: ...

    @abstractmethod
    def check_tile(self, piece: Buffer, length: int) -> None: ...

    @abstractmethod
    def add_tile(self, piece: Buffer, seed: TileSeed, weight: float, total: Vector) -> None: ...

    @abstractmethod
    def tile_bytes(self, length: int) -> float:
        """The size of a typical piece."""

    @cached_property
    def cuts(self) -> list[int]:
        """Where each tile starts, and where the last one ends."""
        size = self.space.size
        return sorted({*range(0, size, self.tile), size - size % self.group, size})

    @cached_property
    def lengths(self) -> list[int]:
        return [stop - start for start, stop in pairwise(self.cuts)]

    @cached_property
    def ratio(self) -> float:
        size = sum(self.tile_bytes(length) + 4 for length in self.lengths) - 4
        return 4 * self.space.size / size if self.lengths else 1.0

    def encode(self, vector: Vector, seed: int) -> Buffer:
        if len(self.cuts) == 2:
            return self.encode_tile(vector, (seed, 0))

        def encode(span: tuple[int, int]) -> bytes:
            return self.encode_tile(vector[span[0] : span[1]], (seed, span[0]))

        payload, empty, spans = bytearray(), True, list(pairwise(self.cuts))
        for piece, (_, stop) in zip(each(encode, spans), spans, strict=True):
            if stop < self.space.size:
                payload += len(piece).to_bytes(4, "little")
            payload += piece
            empty = empty and not piece
        return b"" if empty else payload

    def check(self, payload: Buffer, seed: int) -> None:
        if len(payload) and not self.lengths:
            raise PacketError(f"it has {len(payload)} bytes for no values")
        for piece, start, stop in self._pieces(payload):
            self.check_tile(piece, stop - start)

    def add(self, payload: Buffer, seed: int, weight: float, total: Vector) -> None:
        def add(tile: tuple[Buffer, int, int]) -> None:
            piece, start, stop = tile
            # A NumPy scalar would impose its own dtype.
            self.add_tile(piece, (seed, start), float(weight), total[start:stop])

        list(each(add, list(self._pieces(payload))))

    def _pieces(self, payload: Buffer) -> Iterator[tuple[Buffer, int, int]]:
        if not len(payload):
            return
        rest = memoryview(payload)
        for start, stop in pairwise(self.cuts):
            piece, rest = split_piece(rest) if stop < self.space.size else (rest, rest)
            if len(piece):
                yield piece, start, stop


def split_piece(data: memoryview) -> tuple[memoryview, memoryview]:
    """The piece whose length comes first, and what follows it."""
    end = 4 + int.from_bytes(data[:4], "little")
    if end > len(data):
        raise PacketError("it is cut short")
    return data[4:end], data[end:]


def require_size(piece: Buffer, size: int, length: int) -> None:
    if len(piece) != size:
        raise PacketError(f"it has {len(piece)} bytes for {length} values, not {size}")


def in_blocks(values: Array, block: int) -> Array:
    """One block to a row, the last filled up with zeros."""
    if missing := -len(values) % block:
        values = np.concatenate((values, np.zeros(missing, values.dtype)))
    return values.reshape(-1, block)


def add_scaled(values: Array, factor: float, total: Vector) -> None:
    """total += factor·values, rounded alike everywhere. It may overwrite `values`."""
    values = values.reshape(-1)[: len(total)].astype(total.dtype, copy=False)
    values *= factor
    total += values
