"""What a model does with made-up rows: whether it can be private, and whether Opacus is right."""

from collections.abc import Sequence
from contextlib import suppress
from math import isclose, nan
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import vmap
from torch.nn.modules.batchnorm import _BatchNorm

from tersefed_core.errors import InputError, listing
from tersefed_core.privacy.errors import PublicError
from tersefed_core.tasks.pytorch.private.gradients import Alone, Gradients, Together
from tersefed_core.tasks.pytorch.private.rows import as_batch, form_of, joined, made_up, scaled

_ROWS = 5


def refuse_batch_norm(model: nn.Module) -> None:
    if names := [
        name
        for name, part in model.named_modules()
        if isinstance(part, _BatchNorm) and (part.training or part.running_mean is None)
    ]:
        raise PublicError(
            f"BatchNorm ({listing(names, 3)}) mixes rows, so the model cannot be private. Use "
            "GroupNorm or LayerNorm, or keep a pretrained BatchNorm in eval mode."
        )


def trial_rows(model: nn.Module, alone: Alone, usual: Any) -> list[list[Any]]:
    """Those lists of made-up rows that the model takes.

    In a run a row that fails is silently zero, so a model that always fails has to be caught here.
    """
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    taken, errors = [], []
    for rows in made_up(usual, _ROWS):
        try:
            for row in rows:
                alone(row)
            taken.append(rows)
        except InputError as error:
            raise PublicError(str(error), error.detail) from None
        except Exception as error:
            errors.append(error)
    if not taken:
        raise PublicError(
            "The model or its loss fails on a batch of one made-up row, whose numbers are from 0 "
            "to 1. A private run needs each row's own gradient, so make that work. The site's log "
            "has the error.",
            detail=f"{type(errors[0]).__name__}: {errors[0]}",
        )
    if changed := [n for n, now in model.named_buffers() if not _same(now, before.get(n))]:
        raise PublicError(
            f"The model keeps statistics of its rows in {listing(changed, 3)}, so it cannot be "
            "private. Remove that buffer, or stop its updates."
        )
    return taken


def refuse_mixing(alone: Alone, trials: Sequence[Sequence[Any]]) -> None:
    """Row by row, such a loss would be private, but no longer the loss that was meant."""
    mixes = False
    with suppress(Exception):  # a model that takes one row at a time mixes none
        first = trials[0][0]
        if form_of(first) and _same(alone.loss(first), alone.loss(first)):
            mixes = not (_adds_losses(alone, trials[-1]) and _adds_gradients(alone, trials[0]))
    if mixes:
        raise PublicError(
            "The model or its loss mixes the rows of a batch, as a contrastive loss does, so it "
            "cannot be private. Use a loss that is the mean of a separate loss for each row."
        )


def _adds_losses(alone: Alone, rows: Sequence[Any]) -> bool:
    """For rows with equal labels, where class weights make no difference."""
    total, whole = sum(alone.loss(row).item() for row in rows), alone.loss(joined(rows)).item()
    close = (isclose(total, n * whole, rel_tol=_tolerance(alone)) for n in (1, len(rows)))
    return any(close) or total != total


def _adds_gradients(alone: Alone, rows: Sequence[Any]) -> bool:
    """With any weights."""
    each = torch.cat([_flat(alone(row)) for row in rows]).nan_to_num().T
    whole = _flat(alone(joined(rows))).T
    nearest = each @ torch.linalg.lstsq(each, whole, driver="gelsd").solution
    return not (whole - nearest).norm() > _tolerance(alone) * whole.norm()


def opacus_agrees(together: Together, alone: Alone, rows: Sequence[Any]) -> bool:
    """Whether it gives each row's own gradient, even beside a huge row and one of NaNs."""
    with suppress(Exception):
        # No trial would find every branch on the batch's values, but `vmap` refuses them all.
        with torch.no_grad():
            vmap(lambda row: alone.loss(as_batch(row)))(joined(rows))
        wanted = torch.cat([_flat(alone(row)) for row in rows])
        for others in ([], [scaled(rows[0], 1e4), scaled(rows[1], -1e4)], [scaled(rows[0], nan)]):
            found = _flat(together(joined([*rows, *others]), len(rows) + len(others)))[: len(rows)]
            if not ((found - wanted).norm(dim=1) <= 1e-4 * wanted.norm(dim=1)).all():
                return False
        return bool(wanted.any())
    return False


def _flat(gradients: Gradients) -> Tensor:
    return torch.cat(gradients, 1).cpu()


def _tolerance(alone: Alone) -> float:
    """Wide enough for mixed precision."""
    return 0.1 if alone.parameters[0].element_size() < 4 else 0.03


def _same(one: Tensor, other: Tensor | None) -> bool:
    return other is not None and torch.equal(one.nan_to_num(), other.nan_to_num())
