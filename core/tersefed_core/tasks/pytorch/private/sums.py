"""The sum of a sample's clipped gradients."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from tersefed_core.arrays import Vector
from tersefed_core.tasks.pytorch.forward import Criterion
from tersefed_core.tasks.pytorch.modes import without_dropout
from tersefed_core.tasks.pytorch.private import trials
from tersefed_core.tasks.pytorch.private.gradients import Alone, Gradients, Together
from tersefed_core.tasks.pytorch.private.rows import Rows, form_of, joined, parted

log = logging.getLogger("tersefed.site")

_MOST_ROWS, _MOST_VALUES = 256, 2**25
"""Opacus holds the gradients of no more rows at once, and no more values."""


class ClippedSums:
    """Refuses a model that cannot be private as it is built, and after that never raises.

    `criterion` is given if the loss is just that, on the model's outputs.
    """

    def __init__(
        self,
        model: nn.Module,
        parameters: Sequence[Tensor],
        loss: Callable[[Any], Tensor],
        criterion: Criterion | None,
        loader: DataLoader[Any],
        numbers: Sequence[Any],
    ) -> None:
        alone, rows = Alone(loss, parameters), Rows(loader, numbers)
        self._alone, self._rows, self._has_warned = alone, rows, False
        self._sizes = [parameter.numel() for parameter in parameters]
        self._at_once = max(min(_MOST_ROWS, _MOST_VALUES // sum(self._sizes)), 1)
        self._together: Together | None = None
        trials.refuse_batch_norm(model)
        with without_dropout(model):
            tried = trials.trial_rows(model, alone, rows.usual())
            trials.refuse_mixing(alone, tried)
            self._form = form_of(tried[0][0])
            if criterion and self._form and self._at_once > 1:
                parts = model, criterion, parameters
                if trials.opacus_agrees(Together(*parts), alone, tried[0]):
                    self._together = Together(*parts)
        if not self._together:
            log.info("Opacus cannot take this model, so each row is taken alone, which is slower.")

    @property
    def uses_opacus(self) -> bool:
        return self._together is not None

    def __call__(self, places: Sequence[int], clip: float) -> tuple[Vector, int]:
        """As `Task.clipped_sum`."""
        counted = 0
        total = self._alone.parameters[0].new_zeros(sum(self._sizes), dtype=torch.float64)
        for gradients in self._gradients(places):
            norms = torch.stack([each.norm(dim=1) for each in gradients]).norm(dim=0)
            if not (finite := norms.isfinite()).all():
                self._warn("its gradient is not finite")
                norms, gradients = norms[finite], [each[finite] for each in gradients]
            factors, counted = 1 / norms.clamp(min=clip), counted + len(norms)
            for part, each in zip(total.split(self._sizes), gradients, strict=True):  # type: ignore[no-untyped-call]
                part += factors.to(each.dtype) @ each
        return total.cpu().numpy(), counted

    def _gradients(self, places: Sequence[int]) -> Iterator[Gradients]:
        for start in range(0, len(places), self._at_once):
            some = places[start : start + self._at_once]
            if self._together and self._rows.are_slices:
                yield from self._all_at_once(self._rows.slices(some), len(some))
                continue
            usual = []
            for place in some:
                try:
                    row = self._rows[place]
                    fits = self._together and form_of(row) == self._form
                except Exception as error:
                    self._warn(repr(error))
                    continue
                if fits:
                    usual.append(row)
                else:
                    yield from self._one_by_one([row])
            if usual:
                yield from self._all_at_once(joined(usual), len(usual))

    def _all_at_once(self, batch: Any, rows: int) -> Iterator[Gradients]:
        assert self._together
        try:
            yield self._together(batch, rows)
        except Exception:  # one row's failure must not take the others with it
            yield from self._one_by_one(parted(batch, rows))

    def _one_by_one(self, rows: list[Any]) -> Iterator[Gradients]:
        for row in rows:
            try:
                yield self._alone(row)
            except Exception as error:
                self._warn(repr(error))

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "A row counts as zero in training, and the coordinator is not told: %s.", cause
            )
