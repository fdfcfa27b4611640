"""Adds the masked replies to one attempt as they arrive, and opens their sum."""

from collections.abc import Sequence

from tersefed_core.aggregation.terms import Term, arithmetic, wanted_parts
from tersefed_core.arrays import Array, Buffer
from tersefed_core.masking.masks import Masks
from tersefed_core.masking.windows import CHECK_BYTES, PRIME, Window


class MaskedSum:
    """It holds one running total, however many sites there are."""

    def __init__(self, terms: Sequence[Term], windows: Sequence[Window | None]) -> None:
        self._windows, self._parts = windows, []
        self.sites = self.size = self.vector_bytes = 0
        """How many replies are in it, the bytes of each, and those of them that hold vectors."""
        for term, place, window in wanted_parts(terms, windows):
            count = term.part_sizes[place]
            kind = arithmetic(term, window)
            span = slice(self.size, self.size + kind.size_of(count, window.bits))
            self._parts.append(
                (kind.Total(count, window), span, "float64" if place else term.dtype)
            )
            self.size = span.stop + CHECK_BYTES
            self.vector_bytes += term.is_vector * (span.stop - span.start)
        self._checks = [0] * len(self._parts)

    def add(self, data: Buffer) -> None:
        """`data` has `size` bytes."""
        view = memoryview(data)
        for index, (total, span, _) in enumerate(self._parts):
            total.add(view[span])
            self._checks[index] += int.from_bytes(view[span.stop :][:CHECK_BYTES], "little")
        self.sites += 1

    def open(self, opened: Masks) -> list[Array | None]:
        """For each window, the sum less its centre. None if it was not asked for or did not fit."""
        sums = []
        for (total, _, dtype), check in zip(self._parts, self._checks, strict=True):
            values, checksum = total.open(self.sites, opened, dtype)
            sums.append(values if checksum.masked(opened) == check % PRIME else None)
        self._parts, found = [], iter(sums)
        return [next(found) if window else None for window in self._windows]
