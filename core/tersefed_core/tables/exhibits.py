"""What a result shows beside its coefficients. The model file holds it, and the report draws it."""

from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field

from tersefed_core.arrays import Array
from tersefed_core.csv_text import as_text, csv_lines
from tersefed_core.documents import Document

EXHIBITS, METHODS = "exhibits", "methods"
UNFITTED = ("describe", "kaplan-meier")
"""The kinds that have exhibits and no coefficients."""
HEADLINES = (
    *("table_one", "medians", "log_rank", "random_effects", "joint_tests"),
    *("fit", "validation", "heterogeneity"),
)
"""The exhibits that a summary shows. The others are curves, or are for programs."""
Cell = bool | int | float | str | None


class Exhibit(BaseModel, defer_build=True):
    """A table, which is also NAME.csv in the result folder. None is an empty cell."""

    name: Annotated[str, Field(pattern="^[a-z0-9_]{1,40}$")]
    title: str
    columns: dict[str, list[Cell]]
    caption: str = ""

    @classmethod
    def of(cls, name: str, title: str, columns: Mapping[str, ArrayLike], caption: str = "") -> Self:
        cells = {key: [*map(_cell, np.asarray(own, object))] for key, own in columns.items()}
        return cls(name=name, title=title, columns=cells, caption=caption)

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*self.columns.values(), strict=True))

    def arrays(self) -> dict[str, Array]:
        """As `pandas.DataFrame` takes them. Among numbers, an empty cell is NaN."""
        return {name: _array(cells) for name, cells in self.columns.items()}

    def csv(self) -> str:
        columns = ([*map(_spelled, (name, *cells))] for name, cells in self.columns.items())
        return "".join(f"{line}\n" for line in csv_lines(columns))


def shown(*exhibits: Exhibit, methods: Iterable[str] = ()) -> Document:
    """For `Findings.extras`. `methods` are sentences for a paper's paragraph on methods."""
    return Document({EXHIBITS: [own.model_dump() for own in exhibits], METHODS: list(methods)})


def joined(*extras: Document) -> Document:
    """The exhibits and methods of all, in order. Of any other field, the last one's."""
    fields = {key: value for own in extras for key, value in own.fields.items()}
    for key in fields.keys() & {EXHIBITS, METHODS}:
        fields[key] = [item for own in extras for item in own.fields.get(key, ())]
    return Document(fields, {key: array for own in extras for key, array in own.arrays.items()})


def exhibits_of(model: Document) -> dict[str, Exhibit]:
    return {own["name"]: Exhibit.model_validate(own) for own in model.fields.get(EXHIBITS, ())}


def is_unfitted(record: Mapping[str, Any]) -> bool:
    """Whether a run has no rounds, residual or parameters to speak of."""
    return record["job"].get("task", {}).get("kind") in UNFITTED


def is_table(model: Document) -> bool:
    return "schema" in model.fields or EXHIBITS in model.fields


def has_coefficients(model: Document) -> bool:
    return "schema" in model.fields and model.fields.get("kind") not in UNFITTED


def _array(cells: list[Cell]) -> Array:
    types = set(map(type, cells))
    if types in ({int}, {bool}):
        return np.array(cells)
    return np.array(cells, float if types <= {int, float, type(None)} else object)


def _spelled(cell: Cell) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()  # as R, pandas and spreadsheets all read it
    return as_text(cell) if isinstance(cell, str) else "" if cell is None else repr(cell)


def _cell(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not isfinite(value) else value
