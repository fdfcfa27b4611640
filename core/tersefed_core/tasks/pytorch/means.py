"""Turns the means over single batches into the mean over all of them.

A cross-entropy is not a mean over rows: it skips ignored labels, and weighs classes. It may lie in
a lambda or deep in the model, with its labels shifted, so it is watched as it is computed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss
from torch.overrides import TorchFunctionMode


@dataclass(frozen=True)
class Mean:
    """Of `count` terms. With none it is undefined, and adds nothing."""

    total: float = 0.0
    count: float = 0.0

    def __add__(self, other: "Mean") -> "Mean":
        return Mean(self.total + other.total, self.count + other.count)

    @property
    def value(self) -> float:
        return self.total / self.count if self.count else float("nan")


@dataclass(frozen=True)
class Labelled:
    """Scores for each class, in dimension 1, and the class that is right."""

    scores: Tensor
    labels: Tensor
    ignored: int = -100
    class_weights: Tensor | None = None
    reduction: str = "mean"

    @property
    def weights(self) -> Tensor:
        """What each label counts for in the loss."""
        labels, classes = self.labels.long(), self.scores.shape[1]
        used = (labels != self.ignored) & (labels >= 0) & (labels < classes)
        return used if self.class_weights is None else used * self.class_weights[labels * used]

    def accuracy(self) -> Mean:
        used = self.weights > 0
        return Mean(int((used & (self.scores.argmax(1) == self.labels)).sum()), int(used.sum()))


def are_labelled(scores: Any, labels: Any) -> bool:
    return (
        isinstance(scores, Tensor)
        and isinstance(labels, Tensor)
        and not labels.is_floating_point()
        and scores.ndim > 1
        and scores.shape[1] > 1
        and scores.shape[:1] + scores.shape[2:] == labels.shape
    )


class Watch(TorchFunctionMode):
    """Keeps the arguments of each cross-entropy that is computed inside it."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[Callable[..., Any], Any, Any]] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is cross_entropy or func is nll_loss:
            self._calls.append((func, args, kwargs or {}))
        return func(*args, **(kwargs or {}))

    def seen(self) -> list[Labelled]:
        found = []
        for function, args, kwargs in self._calls:
            (bound := signature(function).bind(*args, **kwargs)).apply_defaults()
            scores, labels, *options = (
                bound.arguments[name]
                for name in ("input", "target", "ignore_index", "weight", "reduction")
            )
            if are_labelled(scores, labels):
                ignored = -100 if options[0] is None else options[0]
                found.append(Labelled(scores, labels, ignored, *options[1:]))
        return found


@dataclass(frozen=True)
class Measured:
    """One batch's part in the means."""

    total: Tensor
    """Its loss, as a sum over `count` terms."""
    count: float
    labelled: Labelled | None

    @property
    def loss(self) -> Mean:
        return Mean(self.total.item(), self.count) if self.count else Mean()


def measure(
    compute: Callable[[], tuple[Tensor, Any, Any]], rows: int, criterion: object
) -> Measured:
    """`compute` gives a batch's loss and, where it knows them, the outputs and the targets."""
    with Watch() as watch:
        loss, outputs, targets = compute()
    seen, count, labelled = watch.seen(), float(rows), None
    # Several heads may share their labels. Otherwise no one count holds for the whole loss.
    counts = {each.weights.to("cpu", torch.float64).sum().item() for each in seen}
    reduced = {each.reduction for each in seen}
    if reduced == {"mean"} and len(counts) == 1:
        [count] = counts
    if len(seen) == 1 and reduced != {"none"}:
        [labelled] = seen
    elif are_labelled(outputs, targets) and (seen or outputs.ndim == 2):
        ignored = seen[0].ignored if seen else getattr(criterion, "ignore_index", -100)
        labelled = Labelled(outputs, targets, ignored)
    loss = loss.to(torch.promote_types(loss.dtype, torch.float32))
    return Measured(loss if _sums(criterion) else loss * count, count, labelled)


def _sums(criterion: object) -> bool:
    options = getattr(criterion, "keywords", {})  # a `functools.partial` has these
    return bool(getattr(criterion, "reduction", options.get("reduction")) == "sum")
