"""A Flower `NumPyClient` as a task. It only calls the client's methods, and needs no Flower."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from numbers import Real
from typing import Any, cast, get_args

import numpy as np

from tersefed_core.arrays import Array, Tensors
from tersefed_core.errors import InputError
from tersefed_core.floor import Floor
from tersefed_core.layout import Block, StatisticType
from tersefed_core.tasks.seeding import seed_globals
from tersefed_core.tasks.task import Period, Task

Config = Mapping[str, Any]


class FlowerTask(Task):
    """An existing Flower client at one site. Each round is one call of its `fit`.

    Its `evaluate` gives the metrics, and the loss by which the run is watched.

    Args:
        client: A `NumPyClient`, or what its `to_client()` returns.
        rows: How many rows it trains on, which is its weight.
        config: What `fit` is given beside "server_round": a dict, or a function of the round.
        model: The client's PyTorch module, if it is no attribute of the client. It names the
            arrays, so that `Result.load_into` works, and tells buffers from weights.
        version: Sites whose versions differ are refused.

    Example:
        def task(site):
            train, test = load_data(site.data)
            return tersefed.FlowerTask(MyClient(Net(), train, test), rows=len(train.dataset))
    """

    def __init__(
        self,
        client: Any,
        rows: int,
        *,
        config: Config | Callable[[int], Config] | None = None,
        model: Any = None,
        version: str = "",
    ) -> None:
        self._client, self._config = getattr(client, "numpy_client", client), config or {}
        if isinstance(client, type) or not hasattr(self._client, "fit"):
            raise InputError("FlowerTask takes an instance of your NumPyClient, and its rows.")
        # One step is one call of `fit`, which passes over all rows for all that we know.
        self.rows = self.batch_size = int(rows)
        self.version, arrays = version, self._first_arrays(model)
        buffers = _buffers(model or self._client, arrays) or _possible_buffers(arrays)
        self._first = {name: np.array(own) for name, own in zip(buffers, arrays, strict=True)}
        self.dtype = "float64" if any(own.dtype == float for own in arrays) else "float32"
        self.blocks = {
            name: Block(own.shape, statistic=_statistic(name, own) if buffers[name] else None)
            for name, own in self._first.items()
        }
        self._tested = self._evaluate(self._first)[1] if hasattr(self._client, "evaluate") else 0

    def _first_arrays(self, model: Any) -> list[Array]:
        arrays: Sequence[Any] = getattr(self._client, "get_parameters", lambda config: [])({})
        if not len(arrays) and (modules := _modules(model or self._client)):
            arrays = [own.detach().cpu().numpy() for own in modules[0].state_dict().values()]
        if not len(arrays):
            raise InputError("The client gives no first model. Give it `get_parameters`.")
        return [*map(np.asarray, arrays)]

    def first_point(self) -> Tensors:
        return self._first

    def train(self, z: Tensors, period: Period) -> tuple[Tensors, float]:
        if period.step_size:
            raise InputError("The client sets its own learning rate. Remove method.step_size.")
        config = self._config(period.round) if callable(self._config) else self._config
        seed_globals(period.seed)
        with _counting_steps() as steps:
            arrays, _, told = self._client.fit(
                self._arrays(z), {"server_round": period.round, **config}
            )
        if len(arrays) != len(self._first):
            raise InputError(
                f"fit returned {len(arrays)} arrays, and was given {len(self._first)}."
            )
        period.taken, period.hurried = steps() or int(told.get("steps", 0)), bool
        loss = told.get("train_loss", told.get("loss", 0.0))
        return dict(zip(self._first, arrays, strict=True)), float(loss)

    def loss(self, z: Tensors) -> float | None:
        return self._evaluate(z)[0] if self._tested else None

    def metrics(self, z: Tensors) -> Mapping[str, float]:
        if not self._tested:
            return {}
        loss, rows, told = self._evaluate(z)
        # In the curve, "loss" is the run's own column.
        numbers = {
            n: float(own) for n, own in told.items() if isinstance(own, Real) and n != "loss"
        }
        found = {"test_loss": loss} | numbers
        self.measured_on = dict.fromkeys(found, rows)
        return found

    def respect_floor(self, floor: Floor) -> None:
        if min(self.rows, self._tested or self.rows) < floor.min_rows:
            raise InputError(
                f"The client trains or evaluates on fewer than {floor.min_rows} rows, the least "
                "that the site allows. Have `evaluate` count rows and not batches, or ask the "
                "site's owner to lower --min-rows."
            )

    @property
    def has_loss(self) -> bool:
        return bool(self._tested)

    def _evaluate(self, z: Tensors) -> tuple[float, int, Config]:
        seed_globals(0)
        loss, rows, told = self._client.evaluate(self._arrays(z), {})
        return float(loss), int(rows), told

    def _arrays(self, z: Tensors) -> list[Array]:
        """In the client's own order and types."""
        return [
            np.array(z[name] if own.dtype.kind == "f" else np.rint(z[name]), own.dtype)
            for name, own in self._first.items()
        ]


def _modules(holder: Any) -> list[Any]:
    candidates = [holder, *getattr(holder, "__dict__", {}).values()]
    return [own for own in candidates if hasattr(own, "named_buffers") and own.state_dict()]


def _buffers(holder: Any, arrays: Sequence[Array]) -> dict[str, bool]:
    """Each array's name in the PyTorch module that they came from, and whether it is a buffer."""
    for module in _modules(holder):
        state, buffers = module.state_dict(), dict(module.named_buffers())
        if [tuple(own.shape) for own in state.values()] == [own.shape for own in arrays]:
            return {name: name in buffers for name in state}
    return {}


def _possible_buffers(arrays: Sequence[Array]) -> dict[str, bool]:
    """Momentum could take a variance below zero, so what may be one is only ever averaged."""
    marks = [own.dtype.kind != "f" or (own.ndim == 1 and (own > 0).all()) for own in arrays]
    digits = len(str(len(arrays) - 1))
    return {f"{at:0{digits}}": bool(mark) and not all(marks) for at, mark in enumerate(marks)}


def _statistic(name: str, array: Array) -> StatisticType:
    if array.dtype.name not in get_args(StatisticType):
        raise InputError(
            f"The client's array {name} holds {array.dtype}, which cannot be averaged."
        )
    return cast(StatisticType, array.dtype.name)


def _counting_steps() -> AbstractContextManager[Callable[[], int]]:
    if "torch" not in sys.modules:
        return nullcontext(int)
    from tersefed_core.tasks.pytorch.own_loop import counting_steps

    return counting_steps()
