"""What each half of a method is given: `Lead` at the coordinator, `Turn` at a site."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from math import inf, isfinite
from typing import Any, TypeVar

import numpy as np

from tersefed_core.arrays import Array, Tensors, Vector
from tersefed_core.codecs.codec import Codec
from tersefed_core.errors import DivergedError
from tersefed_core.methods.exchange import Replica, Sender
from tersefed_core.tasks.agreement import Problem
from tersefed_core.tasks.task import Task

DIVERGENCE = 1e8
"""A residual this many times the first one ends a run as diverged."""
MORE_ROUNDS = "Raise stop.rounds, or go on from this result with --init."

D = TypeVar("D")


class Converged(Exception):
    """Unwinds a method whose tolerance is met."""


@dataclass
class State:
    """What survives a crash. A new epoch starts `Method.lead` again from it.

    It is saved in the background, so replace its arrays and never write into them.
    """

    point: Vector
    vectors: Tensors = field(default_factory=dict)
    """Arrays such as an optimiser's moments, which are dropped if the model's meaning changes."""
    numbers: dict[str, float] = field(default_factory=dict)
    """Numbers such as a step size, or the steps taken so far."""
    notes: list[str] = field(default_factory=list)
    """The sentences given to `Lead.note`."""
    _typed: dict[type, Any] = field(default_factory=dict)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def typed(self, cls: type[D]) -> D:
        """The run's one instance of a dataclass, which is saved with every checkpoint.

        Each field has a default, and holds a number, an array or None. It is saved under its own
        name, among `numbers` or `vectors`, so two classes must not share a name.
        """
        if cls not in self._typed:
            values: dict[str, Any] = {}
            for own in fields(cls):  # type: ignore[arg-type]  # mypy has no bound for dataclasses
                if own.name in self.vectors:
                    values[own.name] = self.vectors.pop(own.name)
                elif own.name in self.numbers:
                    kind = type(own.default) if isinstance(own.default, int) else float
                    values[own.name] = kind(self.numbers.pop(own.name))
            self._typed[cls] = cls(**values)
        instance: D = self._typed[cls]
        return instance

    def flat(self) -> "State":
        """A copy with the typed fields among `numbers` and `vectors`."""
        flat = State(self.point, dict(self.vectors), dict(self.numbers), self.notes)
        for instance in self._typed.values():
            for own in fields(instance):
                value = getattr(instance, own.name)
                if isinstance(value, np.ndarray):
                    flat.vectors[own.name] = value
                elif value is not None:
                    flat.numbers[own.name] = value
        return flat


@dataclass
class Progress:
    """How far a run has come. Residuals here are relative to `reference`."""

    best_point: Vector
    reference: float | None = None
    """A lower bound on the residual at the task's first point."""
    best_residual: float | None = None
    """An upper bound on the residual at `best_point`."""
    residual: float | None = None
    loss: float | None = None
    """The latest residual and the latest loss."""
    news: tuple[float | None, float | None] = (None, None)
    """The residual and the loss, if they were observed in this round."""


@dataclass
class Lead(Sender):
    """What a method's coordinator half is given, for one epoch.

    Example:
        def lead(self, lead):
            saved = lead.state.typed(Saved)
            move = lead.encode(self.down, step)
            total = yield Ask(Broadcast(packets=[move]), fields=["operator"])
            lead.observe(lead.replica["point"], np.linalg.norm(total["operator"]))
    """

    problem: Problem
    state: State
    progress: Progress
    replica: Replica
    """The coordinator's copy of what all hold alike. It takes each broadcast as that is sent."""
    sample: int
    """How many sites a sampled round asks."""
    tolerance: float
    rounds: int
    """The run's budget of rounds."""
    codecs: Sequence[Codec]
    origin: tuple[int, int, int, str]
    rounds_left: int = 0
    """What remains of the budget, over all epochs."""

    @property
    def target(self) -> float:
        """The residual that ends the run, in the operator's own units."""
        return self.tolerance * (self.progress.reference or 0.0)

    def note(self, text: str) -> None:
        """Adds a sentence to the run's notes, once however often it is said."""
        self.state.note(text)

    def observe(
        self,
        point: Vector,
        residual: float | None = None,
        error: float = 0.0,
        loss: float | None = None,
        best: Vector | None = None,
    ) -> None:
        """Reports a point. If `residual + error` meets the tolerance, this call does not return.

        Args:
            point: It becomes `state.point`, and must not be written to afterwards.
            residual: `Layout.residual` at exactly that point, over all members. A run's first is
                taken at the point that it starts from, with an error well below it.
            error: A bound on how far coding may have moved the residual.
            loss: The pooled loss, for the curve.
            best: With no residual, what a stop or a divergence exports. The default is `point`.
        """
        progress, relative = self.progress, None
        if residual is not None:
            if progress.reference is None:
                progress.reference = max(residual - error, 0.0)
            scale = progress.reference or 1.0
            if not isfinite(residual + error) or residual - error > DIVERGENCE * scale:
                raise DivergedError(f"the residual grew more than {DIVERGENCE:.0e} times")
            relative, bound = residual / scale, (residual + error) / scale
            progress.residual = relative
            if bound < (inf if progress.best_residual is None else progress.best_residual):
                progress.best_point, progress.best_residual = point, bound
        elif progress.best_residual is None:
            progress.best_point = point if best is None else best
        self.state.point, progress.news = point, (relative, loss)
        if loss is not None:
            progress.loss = loss
        if residual is not None and self.tolerance and residual + error <= self.target:
            raise Converged


@dataclass
class Turn(Sender):
    """What a method's site half is given, for one round.

    Attributes:
        task: The site's task.
        action: The broadcast's action.
        scalars: The broadcast's numbers.
        name: The site's name.
        share: Its weight p_m, which is applied to its answer for it.
        members: How many sites train.
        hurried: Whether the coordinator has asked for the answer as it stands.

    Example:
        def answer(self, turn):
            loss, operator = turn.task.loss_and_operator(turn.replica["point"])
            return Answer(operator=turn.encode(self.up(turn.name), operator), loss=loss)
    """

    task: Task
    action: int
    scalars: Sequence[float]
    replica: Replica
    """The site's copy of what all hold alike, with this round's broadcast applied."""
    memory: dict[str, Array]
    """What the site keeps for itself. Replace its arrays, never write into them: the change is
    kept only if this answer is counted. It is empty after a restart, and in a new epoch unless the
    method `keeps_memory`."""
    name: str
    share: float
    members: int
    codecs: Sequence[Codec]
    origin: tuple[int, int, int, str]
    hurried: Callable[[], bool] = bool
