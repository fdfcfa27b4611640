"""The tensors that stay at their site, such as its own head, or BatchNorm's under FedBN."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from torch import nn

from tersefed_core.arrays import Tensors
from tersefed_core.documents import Document
from tersefed_core.errors import DamagedError, InputError, listing
from tersefed_core.files import replacing
from tersefed_core.tasks.pytorch.names import state_of, under
from tersefed_core.tasks.pytorch.weights import assign, to_numpy

FORMAT = 1
Part = str | type[nn.Module]
"""A tensor's or a submodule's name, or a class of submodules."""
Keep = str | Path | Literal[False] | None


class LocalTensors:
    """It holds its own copy, as simulated sites may share one module."""

    def __init__(self, model: nn.Module, parts: Iterable[Part], keep: Keep) -> None:
        state = state_of(model)
        self._model, self._folder = model, keep
        self._file: Path | None = None
        self.names = [*dict.fromkeys(name for part in parts for name in _names(model, part))]
        if bool(self.names) == (keep is None) and keep is not False:
            raise InputError(
                "local= and keep= go together. The tensors that stay at the site are in no result, "
                'so keep="FOLDER" says where to save them, and keep=False that they may be lost.'
            )
        self.parameters = [state[name] for name in self.names if state[name].requires_grad]
        self._values = self._copied()

    def settle_at(self, site: str) -> None:
        """Goes on from what the site has kept, as after a restart."""
        if self._folder:
            self._file = Path(self._folder, f"{site}.safetensors")
            if self._file.exists():
                self._values = read_local(self._file, {n: v.shape for n, v in self._values.items()})

    def put(self) -> None:
        if self.names:
            state = state_of(self._model)
            for name, values in self._values.items():
                assign(state[name], values)

    def take(self) -> None:
        """After training. A NaN is not kept, or it would spoil every later round too."""
        values = self._copied()
        if not values or not all(np.isfinite(own).all() for own in values.values()):
            return
        self._values = values
        if self._file:
            try:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                with replacing(self._file) as scratch:
                    Document({"format": FORMAT}, values).save(scratch)
            except OSError as error:
                cause = (
                    "The site cannot save its own tensors. Free some disk space, or change keep=."
                )
                raise InputError(cause, str(error)) from None

    def _copied(self) -> Tensors:
        state = state_of(self._model) if self.names else {}
        return {name: to_numpy(state[name]).copy() for name in self.names}


def read_local(file: Path, shapes: Mapping[str, tuple[int, ...]]) -> Tensors:
    try:
        arrays = Document.load(file, FORMAT).arrays
    except (OSError, DamagedError):
        cause = f"{file.name} is missing or damaged. Put a copy back, or delete it to start afresh."
        raise InputError(cause, f"It is {file}.") from None
    kept = {name: own.shape for name, own in arrays.items()}
    if odd := [name for name in {**kept, **shapes} if kept.get(name) != shapes.get(name)]:
        raise InputError(
            f"{file.name} was kept for a model that differs in {listing(odd, 3)}. Name another "
            "folder in keep=, or build the model as it was.",
            f"It is {file}.",
        )
    return arrays


def _names(model: nn.Module, part: Part) -> list[str]:
    state = state_of(model)
    if isinstance(part, str):
        return under(part, [*state], "has")
    if not isinstance(part, type):
        raise InputError('local takes names and classes, as in ["head", nn.BatchNorm2d].')
    found = (own for own in model.modules() if isinstance(own, part))
    inside = {id(tensor) for module in found for tensor in state_of(module).values()}
    if not inside:
        raise InputError(f"The model has no {part.__name__} with tensors. Take it out of local.")
    return [name for name, tensor in state.items() if id(tensor) in inside]
