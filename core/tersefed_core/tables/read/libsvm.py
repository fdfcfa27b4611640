"""LIBSVM text: on each line a label, and then index:value for every feature that is not zero."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.delimited import take_lines
from tersefed_core.tables.read.formats import is_text, open_text
from tersefed_core.tables.read.quantities import LARGEST

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_INDEX = 1 << 26
_LINE = re.compile(r"[^\s:,;]+(?:\s+\d+:[^\s:,;]+)*+")


def is_libsvm(path: Path, encoding: str | None) -> bool:
    if not is_text(path):
        return False
    for line in islice(lines_of(path, encoding), 1000):
        if not (_LINE.fullmatch(line) and line[0] in "+-.0123456789"):
            return False
        if ":" in line:
            return True
    return False


def lines_of(path: Path, encoding: str | None, memory: int | None = None) -> Iterator[str]:
    with open_text(path, encoding, memory) as file:
        yield from filter(None, (line.partition("#")[0].strip() for line in file))


def read_libsvm(
    path: Path, encoding: str | None, memory: int | None = None
) -> tuple[Cells, "csr_array"]:
    """The labels, and a matrix whose column j holds index j."""
    from scipy.sparse import csr_array

    lines, chunks, count = lines_of(path, encoding, memory), [], 0
    while chunk := take_lines(lines, 1024):
        if (parsed := _parse(chunk)) is None:
            row = next(n for n, line in enumerate(chunk) if _parse([line]) is None)
            raise InputError(
                f"Row {count + row + 1:,} is not in LIBSVM's form: a label and index:value pairs, "
                f"with finite numbers and indices under {MAX_INDEX:,}. Mend or remove it.",
                f"The row starts {chunk[row]!r:.60}.",
            )
        chunks.append(parsed)
        count += len(chunk)
    labels, lengths, indices, values = map(np.concatenate, zip(*chunks, strict=True))
    starts = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    matrix = csr_array((values, indices, starts), shape=(count, indices.max() + 1))
    return Cells.of_numbers("label", labels), matrix


def from_one(matrix: "csr_array") -> "csr_array":
    """With every index one higher."""
    shape = matrix.shape[0], matrix.shape[1] + 1
    return type(matrix)((matrix.data, matrix.indices + 1, matrix.indptr), shape=shape)


def is_stray(index: int, usual: int) -> bool:
    """Whether `index` is a slip, such as a record's number. The model would grow to reach it."""
    return index > max(100_000, 20 * usual)


def for_training(matrix: "csr_array", excluded: list[int]) -> "csr_array":
    """Without the `excluded` indices, and with no stray one."""
    if excluded:
        matrix.data[np.isin(matrix.indices, excluded)] = 0
        matrix.eliminate_zeros()
    if not matrix.nnz:
        raise InputError("The site's --exclude leaves the file no feature. Exclude fewer.")
    rows = np.flatnonzero(np.diff(matrix.indptr))
    highest = np.maximum.reduceat(matrix.indices, matrix.indptr[rows])
    top, usual = int(highest.max()), int(np.quantile(highest, 0.99, method="lower"))
    if is_stray(top, usual):
        row = rows[highest.argmax()] + 1
        raise InputError(
            f"Row {row:,} has an index far above the other rows', and the model would need a "
            "weight for every index up to it. Mend the row, or give the index to --exclude.",
            f"Row {row:,} has index {top}, and nearly all rows stay within {usual:,}.",
        )
    return matrix[:, : top + 1] if excluded else matrix


def _parse(lines: list[str]) -> tuple[Array, Array, Array, Array] | None:
    if not all(map(_LINE.fullmatch, lines)):
        return None
    lengths = np.array([line.count(":") for line in lines])
    try:
        numbers = np.loadtxt([" ".join(lines).replace(":", " ")], ndmin=1)
    except ValueError:
        return None
    starts = np.cumsum(2 * lengths + 1) - (2 * lengths + 1)
    indices, values = np.delete(numbers, starts).reshape(-1, 2).T
    if not (np.abs(values) <= LARGEST).all() or (indices >= MAX_INDEX).any():
        return None
    return numbers[starts], lengths, indices.astype(np.int32), values.copy()
