"""A fitted model on tables, and its file's content."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, cast

import numpy as np

from tersefed_core.arrays import Array, Tensors
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, too_new
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.families import family_of
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.schema.schema import VERSION, Schema
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks import TASKS


@dataclass(frozen=True)
class Model:
    settings: TableSettings
    design: Design
    tensors: Tensors
    sites: list[str] = field(default_factory=list)
    """The members, where the job reads some sites' files in a way of their own."""
    filled: int | None = None
    """The rows that had a value filled in, where they were counted."""

    @classmethod
    def from_document(cls, document: Document) -> Self:
        fields = document.fields
        if "schema" not in fields:
            raise InputError(
                f"This is a {fields.get('kind')} model, and not one on tables. "
                "Give the result of a logistic or a linear job."
            )
        try:
            design = Design(Schema.model_validate(fields["schema"]))
            if design.schema.version <= VERSION:
                keys = TASKS.find(fields["task"]["kind"])
                settings = cast(TableSettings, keys.model_validate(fields["task"]))
                design.layout.join({name: document.arrays[name] for name in design.layout.blocks})
                sites = list(fields.get("sites", ()))
                return cls(settings, design, document.arrays, sites, fields.get("filled"))
        except (KeyError, ValueError, InputError):
            raise InputError("The model file is damaged. Export it again.") from None
        raise too_new("this model")

    def to_document(self) -> Document:
        fields = self.settings.to_fields() | {"schema": self.schema.dump()}
        fields |= {"sites": self.sites} if self.sites else {}
        fields |= {} if self.filled is None else {"filled": self.filled}
        return Document(fields, self.tensors)

    @property
    def schema(self) -> Schema:
        return self.design.schema

    @cached_property
    def family(self) -> Family:
        return family_of(self.settings.kind, self.schema)

    def in_own_units(self) -> Array:
        """The weights and then the intercepts that apply to the numbers as the files have them."""
        intercepts = self.tensors.get("intercepts", np.zeros((1, 1)))
        values = self.design.to_units(np.vstack([self.tensors["weights"], intercepts]))
        values[self.design.width :] += self.schema.target.origin
        return values
