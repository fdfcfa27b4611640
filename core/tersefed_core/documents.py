"""JSON fields with named arrays: the form of summaries, reports, models and checkpoints."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import blake2b, sha256
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from tersefed_core.arrays import Tensors
from tersefed_core.errors import DamagedError, too_new

_METADATA_KEY = "tersefed"
_CHECKSUM = "checksum"
"""It lies among the fields, as safetensors writes several keys of metadata in a random order."""
_UNCHECKED_FORMAT = 1
"""Models and checkpoints of this format may have no checksum."""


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

    def checksum(self) -> str:
        """The SHA-256 of the fields, and of each array's name, type, shape and values."""
        digest = sha256(json.dumps(self.fields).encode())
        for name in sorted(self.arrays):
            array = self.arrays[name]
            digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
            digest.update(_bytes_of(array))
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        """Raises an OSError if it cannot. The file has the permissions of any other new one."""
        metadata = {_METADATA_KEY: json.dumps(self.fields | {_CHECKSUM: self.checksum()})}
        path.touch()
        mode = path.stat().st_mode
        try:
            safetensors.numpy.save_file(self.contiguous(), path, metadata)
        except SafetensorError as error:
            raise OSError(str(error).rpartition(": ")[2]) from None
        if path.stat().st_mode != mode:  # safetensors puts a private file in its place
            path.chmod(mode)

    @classmethod
    def load(cls, path: Path, newest: int | None = None) -> Self:
        """Raises a DamagedError unless it is as saved. `newest` is the last format known."""
        try:
            with safe_open(path, "numpy") as file:
                names = file.keys()
                fields = dict(json.loads((file.metadata() or {})[_METADATA_KEY]))
                document = cls(fields, {name: file.get_tensor(name) for name in names})
            written = fields.get("format", 0)
            is_newer = newest is not None and written > newest
        except (SafetensorError, KeyError, TypeError, ValueError):
            raise DamagedError(
                f"{path} is damaged: it cannot be read as a tersefed file."
            ) from None
        stated = fields.pop(_CHECKSUM, None)
        unchecked = stated is None and (is_newer or written == _UNCHECKED_FORMAT)
        # The checksum comes first, as damage can hit the format's number too.
        if not unchecked and stated != document.checksum():
            raise DamagedError(f"{path} is damaged: its checksum does not match.")
        if is_newer:
            raise too_new(f"{path} (format {written})")
        return document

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
        digest.update(_bytes_of(array))
    return digest.hexdigest()


def _bytes_of(array: np.ndarray[Any, Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
