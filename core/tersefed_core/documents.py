"""JSON fields with named arrays: the form of summaries, reports, models and checkpoints."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from safetensors import safe_open

from tersefed_core.arrays import Tensors

_METADATA_KEY = "tersefed"


@dataclass(frozen=True)
class Document:
    """Fields that JSON can hold, and arrays by name."""

    fields: dict[str, Any] = field(default_factory=dict)
    arrays: Tensors = field(default_factory=dict)

    def contiguous(self) -> Tensors:
        # safetensors writes an array's memory as it lies, whatever its strides.
        return {name: np.require(array, requirements="C") for name, array in self.arrays.items()}

    def equals(self, other: "Document") -> bool:
        return (
            json.dumps(self.fields) == json.dumps(other.fields)
            and self.arrays.keys() == other.arrays.keys()
            and all(np.array_equal(array, other.arrays[n]) for n, array in self.arrays.items())
        )

    def save(self, path: Path) -> None:
        metadata = {_METADATA_KEY: json.dumps(self.fields)}
        safetensors.numpy.save_file(self.contiguous(), path, metadata)

    @classmethod
    def load(cls, path: Path) -> Self:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            fields = json.loads((file.metadata() or {})[_METADATA_KEY])
            return cls(fields, {name: file.get_tensor(name) for name in names})

    @classmethod
    def nest(cls, parts: Mapping[str, "Document"]) -> Self:
        """Several documents as one, from which `part` gives each back."""
        arrays: Tensors = {}
        for name, part in parts.items():
            arrays |= part.nested_arrays(name)
        return cls({name: part.fields for name, part in parts.items()}, arrays)

    def part(self, name: str) -> "Document":
        return Document(self.fields[name], self.arrays_under(name))

    def nested_arrays(self, prefix: str) -> Tensors:
        """The arrays under names that another document can hold beside its own."""
        return {f"{prefix}/{name}": array for name, array in self.arrays.items()}

    def arrays_under(self, prefix: str) -> Tensors:
        head = f"{prefix}/"
        return {n.removeprefix(head): a for n, a in self.arrays.items() if n.startswith(head)}


def fingerprint(*arrays: np.ndarray[Any, Any]) -> str:
    """A short digest that is equal for equal arrays."""
    digest = blake2b(digest_size=12)
    for array in arrays:
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
