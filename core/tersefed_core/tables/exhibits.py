"""What a result shows beside its coefficients. The model file holds it, and the report draws it."""

from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field

from tersefed_core.documents import Document

EXHIBITS, METHODS = "exhibits", "methods"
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


def _cell(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not isfinite(value) else value
