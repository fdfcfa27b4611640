"""The held-out predictions by fold or by site, with their Brier score and their observed over
expected. Both halves are here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from tersefed_core.aggregation.fields import Dialogue, OwnFigures, PerSite, Query, Reply, Sum
from tersefed_core.arrays import Array
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.schema.schema import Fields
from tersefed_core.tables.validation.calibration import calibrate_here
from tersefed_core.tasks.metrics import Metrics

BY_FOLD = "by fold"
_SUMS = "count", "rows", "loss", "squared_slopes", "observed", "expected"
"""As for the metrics, `rows` is their weight."""
_LOSSES = "log_loss", "mean_deviance", "rmse", "r2", "brier"
"""What a fold shows. Its other figures would give away a class's few rows."""


class Own(Fields):
    figures: dict[Annotated[str, Field(pattern="^[a-z0-9_]{1,30}$")], float] = Field(
        default_factory=dict, max_length=8
    )


@dataclass(frozen=True)
class Assessment:
    pooled: Metrics
    folds: list[Metrics]
    sites: dict[str, Metrics]
    """Their own, where they are the folds."""


def assess(family: Family, folds: int) -> Dialogue[Assessment]:
    """The coordinator's half. With one fold, only the sum over all is asked for."""
    names = (*_SUMS, *family.tallies)
    told = PerSite(lambda own: Own.model_validate(own.fields).figures)
    totals = yield Query(BY_FOLD, {"sums": Sum((folds, len(names))), "own": told})
    pooled, *each = (
        dict(zip(names, own.tolist(), strict=True))
        for own in (totals.sums["sums"].sum(axis=0), *totals.sums["sums"])
    )
    by_fold = []
    for own in each:
        figures = family.metrics(own)[0] | _figures(family, own) if own["count"] else {}
        shown = {name: figures[name] for name in _LOSSES if name in figures}
        by_fold.append({"rows": round(own["count"]), **shown})
    return Assessment(_figures(family, pooled), by_fold, totals.per_site["own"])


def tell_by_fold(family: Family, scores: Array, rows: Rows, folds: Array, count: int) -> Reply:
    sums = _sums(family, scores, rows, folds, count)
    return {"sums": np.column_stack([*sums.values()]), "own": OwnFigures()}


def tell_by_site(family: Family, scores: Array, rows: Rows, min_count: int) -> Reply:
    sums, own = _sums(family, scores, rows, np.zeros(len(rows), int), 1), {}
    counts = np.bincount(rows.targets) if family.labelled else np.zeros(0)
    if len(rows) and not ((counts > 0) & (counts < min_count)).any():
        own = _figures(family, {name: float(total[0]) for name, total in sums.items()})
        own |= calibrate_here(family, scores, rows)
    told = {name: float(f"{value:.8g}") for name, value in own.items()}
    return {"sums": np.column_stack([*sums.values()]), "own": OwnFigures({"figures": told})}


def _sums(family: Family, scores: Array, rows: Rows, folds: Array, count: int) -> dict[str, Array]:
    """A loss's slope is the prediction less the outcome."""
    losses, slopes = family.losses(scores.copy(), rows.targets)
    ones, summands = np.ones(len(rows)), family.summands(scores, rows.targets)
    values = [ones, losses, np.square(slopes).sum(axis=0), rows.targets, rows.targets + slopes[0]]
    weighted = map(rows.weigh, [*values, *(summands[name] for name in family.tallies)])
    named = zip((*_SUMS, *family.tallies), (ones, *weighted), strict=True)
    return {name: np.bincount(folds, own, count) for name, own in named}


def _figures(family: Family, sums: Mapping[str, float]) -> Metrics:
    figures = {"brier": sums["squared_slopes"] / sums["rows"]} if family.labelled else {}
    if family.schema.outputs == 1 and not family.quadratic and sums["expected"] > 0:
        figures["observed_over_expected"] = sums["observed"] / sums["expected"]
    return figures
