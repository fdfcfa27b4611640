"""The model that a run starts from: an earlier result, or a plain state dict."""

import pickle
import zipfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import SafetensorError, safe_open

from tersefed.result import Result
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, brief
from tersefed_core.results import load_model


class _Module(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...


Start = Result | str | Path | Mapping[str, Any] | _Module
"""A result or its folder; or a state dict, its file, or a module that has one."""


def starting_model(init: Start | None) -> Document | None:
    if init is None:
        return None
    if isinstance(init, Result):
        return init.require_model()
    if isinstance(init, str | PathLike):
        path = Path(init)
        return _from_file(path) if path.is_file() else Result.load(path).require_model()
    return _plain(init.state_dict() if hasattr(init, "state_dict") else init)


def _from_file(path: Path) -> Document:
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path) as arrays:
                return _plain(dict(arrays))
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "numpy") as file:
                if "tersefed" in (file.metadata() or {}):
                    return load_model(path)
        from tersefed_core.tasks.pytorch.loading import read_state

        return _plain(read_state(path))
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a plain state dict, and loading other objects could run code. Save it "
            "with torch.save(model.state_dict(), FILE)."
        ) from None
    except (
        *(OSError, ValueError, RuntimeError, EOFError, LookupError),
        *(SafetensorError, zipfile.BadZipFile),
    ) as error:
        raise InputError(
            f"Cannot read a model from {path} ({brief(error)[:100]}). Give a result's folder, or "
            "a .pt, .safetensors or .npz file."
        ) from None


def _plain(state: object) -> Document:
    """A training checkpoint holds its one state dict beside the optimiser's and some numbers."""
    inner = state.values() if isinstance(state, Mapping) else ()
    found: list[Any] = [state] if _is_state(state) else [*filter(_is_state, inner)]
    if len(found) != 1:
        raise InputError(
            f"The model to start from holds {len(found) or 'no'} state dicts. Give one: a dict "
            "from names to tensors."
        )
    return Document({"plain": True}, {str(name): _array(own) for name, own in found[0].items()})


def _is_state(value: object) -> bool:
    parts = [*value.values()] if isinstance(value, Mapping) else []
    return bool(parts) and all(hasattr(part, "shape") for part in parts)


def _array(tensor: Any) -> Array:
    if hasattr(tensor, "detach"):
        from tersefed_core.tasks.pytorch.weights import to_numpy

        tensor = to_numpy(tensor)
    if (array := np.array(tensor)).dtype.kind not in "biuf":
        raise InputError(f"The model to start from holds {array.dtype} values. Give real numbers.")
    return array
