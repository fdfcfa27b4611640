"""min over x, max over y of the sites' mean of xᵀAy + aᵀx + bᵀy + (l2/2)(‖x‖² − ‖y‖²)."""

import zipfile
import zlib
from collections.abc import Mapping
from math import hypot
from pathlib import Path
from statistics import mode

import numpy as np
from pydantic import NonNegativeFloat

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Array, Tensors, Vector
from tersefed_core.documents import Document, fingerprint
from tersefed_core.errors import InputError, listing
from tersefed_core.layout import Block, Layout
from tersefed_core.tasks.agreement import (
    Agreement,
    LocalData,
    Problem,
    Summary,
    TaskFactory,
    TaskSpec,
    shares_by_rows,
)
from tersefed_core.tasks.task import Batch, Site, Task

_HOW = "Write it with numpy.savez(path, A=A, a=a, b=b)."
_TILE_VALUES = 1 << 16
"""Both products use this much of A while it is in the cache."""


def _blocks(rows: int, columns: int) -> dict[str, Block]:
    return {"x": Block(rows), "y": Block(columns, maximise=True)}


class Bilinear(Task):
    """F(x, y) = (Ay + a, −Aᵀx − b) + l2·(x, y). A batch is a set of A's rows."""

    def __init__(self, matrix: Array, a: Vector, b: Vector, l2: float) -> None:
        self.blocks, self.rows = _blocks(*matrix.shape), len(matrix)
        self._matrix, self._offset, self._l2 = matrix, np.concatenate([a, -b]), l2

    def loss_and_operator(self, point: Vector, batch: Batch | None = None) -> tuple[None, Vector]:
        operator = self._offset + self._l2 * point
        x, y = point[: self.rows], point[self.rows :]
        for_x, for_y = operator[: self.rows], operator[self.rows :]
        if batch is None:
            height = max(1, _TILE_VALUES // len(y))
            for start in range(0, self.rows, height):
                rows = slice(start, start + height)
                for_x[rows] += self._matrix[rows] @ y
                for_y -= x[rows] @ self._matrix[rows]
        else:
            chosen, part = self._part(batch)
            for_x[chosen] += part @ y
            for_y -= x[chosen] @ part
        return None, operator

    def metrics(self, z: Tensors) -> dict[str, float]:
        x, y = z["x"], z["y"]
        linear = self._offset @ np.concatenate([x, -y])
        return {"value": x @ self._matrix @ y + linear + self._l2 / 2 * (x @ x - y @ y)}

    def lipschitz(self, batch: Batch | None = None) -> float:
        matrix = self._matrix if batch is None else self._part(batch)[1]
        return hypot(float(np.linalg.norm(matrix, 2)), self._l2)

    def monotonicity(self) -> float:
        return self._l2

    def _part(self, batch: Batch) -> tuple[Batch, Array]:
        """The batch's rows, scaled so that their mean over random batches is A."""
        chosen, times = np.unique(batch, return_counts=True)
        return chosen, self._matrix[chosen] * (times * self.rows / len(batch))[:, None]


class BilinearSpec(TaskSpec):
    """The [task] section of a bilinear game."""

    l2: NonNegativeFloat = 0.0

    def open(self, site: Site, factory: TaskFactory | None) -> LocalData:
        if site.data is None:
            raise InputError(f"A bilinear task needs --data with one .npz file per site. {_HOW}")
        matrix, a, b = _read(site.data, site)
        summary = Summary(len(a), fingerprint(matrix, a, b), Document({"columns": len(b)}))
        return LocalData(summary, lambda terms: Bilinear(matrix, a, b, self.l2))

    def check_summary(self, summary: Summary) -> None:
        columns = summary.document.fields.get("columns")
        if not isinstance(columns, int) or columns < 1:
            raise ValueError("it does not say how many columns A has")

    def agree(self, summaries: Mapping[str, Summary], method: str) -> Dialogue[Agreement]:
        yield from ()  # the summaries say all
        shapes = {site: (s.rows, s.document.fields["columns"]) for site, s in summaries.items()}
        usual = mode(shapes.values())
        if odd := [f"{shape} at {site}" for site, shape in shapes.items() if shape != usual]:
            raise InputError(
                f"A has shape {listing(odd)}, but {usual} elsewhere. Every site needs the same."
            )
        rows = dict.fromkeys(summaries, usual[0])
        problem = Problem(Layout(_blocks(*usual)), shares_by_rows(rows), rows, False, 1e-6)
        agreement = Agreement(self, problem, Document())
        agreement.first_point = problem.layout.zeros()
        return agreement


def _read(path: Path, site: Site) -> tuple[Array, Vector, Vector]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            assert stored.zip
            members = [own for own in stored.zip.infolist() if own.filename[:-4] in ("A", "a", "b")]
            site.require_memory(sum(own.file_size for own in members), "The site's matrix")
            matrix, a, b = (_array(stored, name, path) for name in "Aab")
    except OSError as error:
        raise InputError(f"Cannot read {path.name}: {error.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise InputError(f"{path.name} is not an .npz file, or is cut short. {_HOW}") from None
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"A in {path.name} has shape {matrix.shape}, but must be a matrix.")
    for name, vector, size in zip("ab", (a, b), matrix.shape, strict=True):
        if vector.size != size or vector.squeeze().ndim > 1:
            raise InputError(
                f"{name} in {path.name} has shape {vector.shape}. As A has shape {matrix.shape}, "
                f"it must be a vector of {size} values."
            )
    return matrix, a.ravel(), b.ravel()


def _array(stored: Mapping[str, Array], name: str, path: Path) -> Array:
    if name not in stored:
        raise InputError(f"{path.name} has no array '{name}', only: {listing(stored)}. {_HOW}")
    try:
        array = np.asarray(stored[name]).astype(np.float64, "C", "same_kind", copy=False)
    except (ValueError, TypeError):  # objects would need unpickling
        raise InputError(
            f"{name} in {path.name} is not a dense array of real numbers. {_HOW}"
        ) from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} in {path.name} holds a NaN or an infinity. Remove it.")
    return array
