"""What a site knows: the operator F_m of its own data."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from operator import is_
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tersefed_core.aggregation.fields import Reply
from tersefed_core.arrays import Array, Tensors, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.floor import Floor
from tersefed_core.layout import Block, Layout
from tersefed_core.memory import safe_share, show_size
from tersefed_core.privacy.errors import PublicError
from tersefed_core.tasks.metrics import tell_metrics

Batch = NDArray[np.intp]
"""Row numbers. A batch's operator is the mean over those rows, so a random one is unbiased."""


@dataclass(frozen=True)
class Site:
    """All that a task is built from. A job sets `params` and `seed`; the owner sets the rest.

    Args:
        name: The site's name in the federation.
        data: The owner's --data, if any.
        index: Which part of one data set to take, from 0.
        count: How many parts that data set is split into.
        params: The job's `task.params`.
        seed: The job's seed, the same at every site.
        floor: The fewest rows that may stand behind what leaves the site.
        encoding: That of a text file, if it is not UTF-8.
        exclude: Columns that no job may use.
        sheet: The sheet to read, where the data is a workbook.
        max_memory: The most bytes that the job may hold.
        state: A daemon's folder, where it remembers the subsets of rows that jobs have used.
        partners: The sites that its owner has pinned.
        consent: In a worker, what `require_consent` asks.

    Example:
        def make_task(site):
            return Mean(np.load(site.data)[site.index :: site.count])
    """

    name: str
    data: Path | None = None
    index: int = 0
    count: int = 1
    params: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    floor: Floor = field(default_factory=Floor)
    encoding: str | None = None
    exclude: tuple[str, ...] = ()
    sheet: str | None = None
    max_memory: int = field(default_factory=safe_share)
    state: Path | None = None
    partners: tuple[str, ...] = ()
    consent: Callable[[str, str], None] | None = field(default=None, repr=False, compare=False)

    def require_consent(self, what: str, remedy: str) -> None:
        """Raises an InputError unless the owner lets a job show `what`."""
        if self.consent:
            self.consent(what, remedy)

    def require_memory(self, size: float, what: str) -> None:
        """Refuses the job if `what`, which takes at least `size` bytes, cannot fit."""
        if size > self.max_memory:
            raise InputError(
                f"{what} needs at least {show_size(size)} of memory, and the site's --max-memory "
                f"allows {show_size(self.max_memory)}. Make it smaller, or ask the site's owner "
                "to raise that limit."
            )

    def require_room_for(self, layout: Layout) -> None:
        """With any method, a site holds the point, its operator and the answer."""
        self.require_memory(3 * layout.nbytes, f"A model of {layout.size:,} parameters")


def numbered_names(count: int) -> list[str]:
    """Names for the parts of one data set. They are padded, so that name order is number order."""
    return [f"site-{number:0{len(str(count))}}" for number in range(1, count + 1)]


@dataclass(frozen=True)
class Correction:
    """Turns a block's gradient g at z into g + pull·(z − anchor) + shift.

    It is data and plain arithmetic, so that a task can move it to the device that it trains on.
    """

    pull: float = 0.0
    anchor: Mapping[str, Any] = field(default_factory=dict)
    shift: Mapping[str, Any] = field(default_factory=dict)
    sums: dict[str, Any] = field(default_factory=dict)
    """Each g is added to these, if there are any."""

    def __call__(self, name: str, value: Any, gradient: Any) -> Any:
        if self.sums:
            self.sums[name] += gradient
        if self.pull:
            gradient = gradient + self.pull * (value - self.anchor[name])
        return gradient + self.shift[name] if self.shift else gradient


@dataclass
class Period:
    """The local steps that a site takes between two exchanges. `Task.train` is given one.

    Loop over it to take them. That loop ends early if the site is too slow for the round.

    Example:
        def train(self, z, period):
            for _ in period:
                z["w"] -= 0.1 * period.correct("w", z["w"], self.gradient(z["w"]))
            return z, self.loss(z)
    """

    steps: int
    start: int = 0
    """How many steps the run has taken before these."""
    seed: int = 0
    step_size: float | None = None
    """The job's step size, if it gives one."""
    memory: dict[str, Any] = field(default_factory=dict)
    """A place for the optimiser's state. It comes back in the next period, or else empty."""
    correction: Correction | None = None
    corrected: bool = False
    total: int | None = None
    """How many steps the whole run takes."""
    round: int = 1
    rounds: int = 1
    """This period's number, from 1, and how many the run plans."""
    passes: float = 1.0
    """How many passes over the site's rows `steps` make."""
    taken: int | None = None
    """The steps that were really taken. A loop over the period counts them. None means `steps`."""
    hurried: Callable[[], bool] = bool
    """Whether the coordinator has asked for the model as it stands."""

    def __iter__(self) -> Iterator[int]:
        """Each step's number in the whole run, from 0."""
        for self.taken in range(1, self.steps + 1):  # noqa: B020
            yield self.start + self.taken - 1
            if self.hurried():
                return

    def correct(self, name: str, value: ArrayLike, gradient: ArrayLike) -> Array:
        """The gradient to step with. Pass each one through here for `fedprox` and `scaffold`."""
        self.corrected = True
        if self.correction is None:
            return np.asarray(gradient)
        return np.asarray(self.correction(name, np.asarray(value), np.asarray(gradient)))


class Task:
    """One site's part of a problem. Subclass it: give `blocks`, `operator` and what else you have.

    The federation finds z with Σ p_m F_m(z) = 0, where p_m is in proportion to `rows`.

    Attributes:
        blocks: The tensors of z, by name.
        dtype: Their type, "float64" or "float32".
        rows: How many rows the site holds, which is its weight.

    Example:
        class Mean(tersefed.Task):
            def __init__(self, values):
                self.values, self.rows = values, len(values)
                self.blocks = {"x": tersefed.Block(values.shape[1])}

            def operator(self, z):
                return {"x": z["x"] - self.values.mean(0)}
    """

    blocks: Mapping[str, Block]
    dtype: Literal["float32", "float64"] = "float64"
    rows: int = 1
    version: str = ""
    """Sites whose versions differ are refused, so change it when the task's meaning changes."""
    frozen: str = ""
    """A fingerprint of weights that never travel. Sites whose fingerprints differ are refused."""
    frozen_tensors: dict[str, str] | None = None
    """A fingerprint of each such tensor that the model uses. If given, these are compared."""
    local: Collection[str] = ()
    """The names of the tensors that are this site's own, and are no blocks."""
    batch_size: int = 1
    """Rows in each step of `train`."""
    takes_asked_steps: bool = False
    """Whether `train` is known to take `period.steps` steps, so that periods may vary."""
    min_batch: int = 1
    """The fewest rows that a method may put in a batch."""
    measured_on: Mapping[str, float] | None = None
    """How many rows or labels some of the last `metrics` are means over, if not over `rows`."""

    def operator(self, z: Tensors) -> Mapping[str, ArrayLike]:
        """F_m(z): the gradient for a minimised block, and minus it for a maximised one."""
        raise InputError(f"{type(self).__name__} needs a method operator(self, z).")

    def batch_operator(self, z: Tensors, batch: Batch) -> Mapping[str, ArrayLike]:
        """The operator's mean over the rows in `batch`."""
        raise InputError(
            f"This method works on batches, so {type(self).__name__} needs `rows` and a method "
            "batch_operator(self, z, batch)."
        )

    def loss(self, z: Tensors) -> float | None:
        """The function whose gradient is the operator, if there is one."""
        return None

    def train(self, z: Tensors, period: Period) -> tuple[Mapping[str, ArrayLike], float]:
        """Takes `period.steps` steps from z with your own optimiser, in place if you like.

        Returns the new tensors and the mean loss on the way. Without it, methods use plain SGD.
        """
        raise NotImplementedError

    def first_point(self) -> Mapping[str, ArrayLike]:
        return self.layout.split(self.layout.zeros())

    def metrics(self, z: Tensors) -> Mapping[str, float]:
        """Figures to show for this site. The pooled figure is their mean, weighted by rows."""
        return {}

    def lipschitz(self, batch: Batch | None = None) -> float | None:
        """A Lipschitz constant of the operator, on all rows or on a batch, if one is known."""
        return None

    def monotonicity(self) -> float | None:
        """A μ with ⟨F_m(u) − F_m(v), u − v⟩ ≥ μ‖u − v‖², if one is known."""
        return None

    def hessian(self, point: Vector, exact: bool = False) -> Array:
        """The loss's Hessian or a semidefinite estimate, where `Problem.curvature` is set."""
        raise NotImplementedError

    def respect_floor(self, floor: Floor) -> None:
        """Hears the owner's floor before any work, and raises InputError if it cannot keep it."""

    def settle_at(self, site: str) -> None:
        """Hears its site's name before any work."""

    def rehearse(self, point: Vector) -> None:
        """Before any work, raises what would otherwise fail only after all the training."""

    def become_private(self) -> None:
        """Prepares `clipped_sum`, or raises a PublicError that says why there can be none."""
        raise PublicError(
            "A private run needs each row's own gradient, which only a tersefed.TorchTask gives. "
            "Return one from the task's function, or remove privacy.epsilon."
        )

    def clipped_sum(self, point: Vector, batch: Batch, clip: float) -> tuple[Vector, int]:
        """Σ g / max(‖g‖, clip) over the batch's rows, and how many of them have a finite g.

        Each gradient g rests on its own row alone, and leaves out the statistics.
        """
        raise NotImplementedError

    @cached_property
    def layout(self) -> Layout:
        return Layout(dict(self.blocks), self.dtype)

    @property
    def has_loss(self) -> bool:
        return type(self).loss is not Task.loss and not self.layout.is_game

    @property
    def has_batches(self) -> bool:
        cls = type(self)
        return (
            cls.batch_operator is not Task.batch_operator
            or cls.loss_and_operator is not Task.loss_and_operator
        )

    def steps_in_a_pass(self, batch: int | None) -> int:
        """`batch` is the method's, or None if the task draws its own."""
        return ceil(self.rows / (batch or self.batch_size))

    @property
    def trains(self) -> bool:
        return type(self).train is not Task.train

    def train_in_place(self, point: Vector, period: Period) -> float:
        """`train` on a flat vector, which it moves in place. Returns the mean loss."""
        views = self.layout.split(point)
        answer = self.train(dict(views), period)
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise InputError(f"{type(self).__name__}.train must end with `return z, loss`.")
        z, loss = answer
        if not isinstance(z, dict) or not all(map(is_, map(z.get, views), views.values())):
            point[:] = self.layout.join(z)
        return float(loss)

    def loss_and_operator(
        self, point: Vector, batch: Batch | None = None
    ) -> tuple[float | None, Vector]:
        """The loss and the operator on flat vectors. Methods call this; override it for speed."""
        z = self.layout.split(point.copy())  # the user's code may write to its argument
        if batch is not None:
            return None, self.layout.join(self.batch_operator(z, batch))
        return self.loss(z), self.layout.join(self.operator(z))

    def estimate_loss(self, point: Vector, batches: int) -> float | None:
        """The loss at `point` on about this many batches, which are the same in every call."""
        return self.loss(self.layout.split(point.copy()))

    def report(self, point: Vector, topic: str, given: Document) -> Reply:
        """Answers a query of `Agreement.evaluate` or `Agreement.conclude` about `point`."""
        metrics = self.metrics(self.layout.split(point.copy()))
        return tell_metrics(topic, given, metrics, self.measured_on or {}, self.rows)
