"""Frames of pandas and Polars, known by their methods so that neither is imported.

A worker reads a file, so a frame reaches it as a snapshot: a scratch file that loses nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, TypeGuard

import numpy as np
from pydantic_core import from_json, to_json

from tersefed_core.documents import Document
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.numerals import spell
from tersefed_core.tables.read.source import InMemory

SNAPSHOT = ".tersefed-columns"
_FORM = "a data frame"
_NARROW: dict[str, type] = {"float32": np.float32, "float": np.float32, "float16": np.float16}
_EXACT = 2**53
"""A float holds every whole number up to this."""


class Frame(Protocol):
    @property
    def columns(self) -> Any: ...


def is_frame(given: object) -> TypeGuard[Frame]:
    return any(cls.__name__ in ("DataFrame", "LazyFrame") for cls in type(given).__mro__)


def columns_of(frame: Any) -> list[Cells]:
    if hasattr(type(frame), "iloc"):
        return [_from_pandas(str(name), series) for name, series in frame.items()]
    return [_from_polars(series) for series in frame.lazy().collect().get_columns()]


def read_frame(frame: Frame) -> InMemory:
    return InMemory(_FORM, columns_of(frame))


def as_text(value: object) -> str:
    return "" if value is None else spell(value) if isinstance(value, float) else str(value)


def save_columns(columns: Sequence[Cells], path: Path) -> None:
    fields = [[cells.name, cells.texts, dict(cells.labels)] for cells in columns]
    arrays = {f"plain/{place}": cells.plain for place, cells in enumerate(columns)}
    arrays |= {f"codes/{place}": cells.codes for place, cells in enumerate(columns)}
    text = np.frombuffer(to_json(fields), np.uint8)  # safetensors limits the size of fields
    Document(arrays=arrays | {"texts": text}).save(path)


def load_columns(path: Path) -> InMemory:
    arrays = Document.load(path).arrays
    columns = [
        Cells(name, arrays[f"codes/{place}"], texts, arrays[f"plain/{place}"], labels=labels)
        for place, (name, texts, labels) in enumerate(from_json(arrays["texts"].tobytes()))
    ]
    return InMemory(_FORM, columns)


def _from_pandas(name: str, series: Any) -> Cells:
    narrow = _narrow_float(series.dtype)
    if (kind := series.dtype.kind) in "iuf":
        numbers = series.to_numpy(narrow or float, na_value=np.nan)
        if kind == "f" or not (abs(numbers) > _EXACT).any():
            return Cells.of_numbers(name, numbers)
    categories = getattr(series.dtype, "categories", None)
    if categories is not None and (narrow := _narrow_float(categories.dtype)):
        series = series.cat.rename_categories([float(str(narrow(own))) for own in categories])
    values = zip(series.tolist(), series.isna().tolist(), strict=True)
    cells = Cells.of_texts(name, ("" if absent else as_text(value) for value, absent in values))
    return _with_levels(cells, getattr(series.dtype, "categories", ()))


def _narrow_float(dtype: object) -> type | None:
    return _NARROW.get(str(dtype).lower().removesuffix("[pyarrow]"))


def _from_polars(series: Any) -> Cells:
    kind = series.dtype
    if kind.is_float() or (kind.is_integer() and not (series.cast(float).abs() > _EXACT).any()):
        return Cells.of_numbers(series.name, series.to_numpy())
    cells = Cells.of_texts(series.name, map(as_text, series.to_list()))
    return _with_levels(cells, kind.categories if type(kind).__name__ == "Enum" else ())


def _with_levels(cells: Cells, levels: Any) -> Cells:
    """A frame's own categories keep their order, and are never quantities."""
    return replace(cells, labels={text: text for text in map(as_text, levels)})
