"""The lasso's path, in every fold, and the penalty with the least held-out loss.

The penalties are glmnet's: 100, evenly on a log scale, down from the least that keeps no term. At
every ninth a fit leads: it gets Hessians of its own. The fits between start from their two leads,
and borrow those Hessians. A narrow model takes all leads at once. A wide one takes them in turn, as
each tells which terms the next will need.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Array, norm
from tersefed_core.errors import InputError
from tersefed_core.tables.validation.folds import NO_FOLD
from tersefed_core.tables.validation.models import Models
from tersefed_core.tables.validation.newton import Fit, Goal, TooWideError, solve
from tersefed_core.tables.validation.oracle import Evaluation
from tersefed_core.tasks.agreement import Reached

_PENALTIES, _SPACING = 100, 9
_NO_TERMS = 1e100
_ROUGH, _NEAR = 1e-4, 1e-10
"""The decrements at which a lead can lend, and at which a fit's held-out loss is taken."""
_FLAT = 1e-5
"""Of the first loss. Where the rest of the path gains less, the penalty no longer matters."""

Row = dict[int, Fit]
"""The fits at one penalty, by the fold that they leave out."""


@dataclass
class Path:
    penalties: Array
    losses: list[float] = field(default_factory=list)
    """The mean held-out deviance at each penalty that it reached."""
    errors: list[float] = field(default_factory=list)
    terms: list[int] = field(default_factory=list)
    best: Row = field(default_factory=dict)
    settled: bool = True
    too_wide: bool = False
    """Whether it ended because the models had too many terms."""

    @property
    def chosen(self) -> int:
        return int(np.argmin(self.losses))

    @property
    def sparsest(self) -> int:
        """The largest penalty within one standard error of the best."""
        bound = self.losses[self.chosen] + self.errors[self.chosen]
        return int(np.argmax(np.array(self.losses) <= bound))


def fit_lasso(
    models: Models, l1: float | str | None
) -> Dialogue[tuple[float, Path | None, list[Fit]]]:
    """The penalty, any path that chose it, and the fits to all rows and without each fold."""
    folds = [NO_FOLD, *models.folds]
    try:
        if isinstance(l1, float):
            objectives = [models.lasso(fold, l1) for fold in folds]
            starts = [*map(models.without_features, folds)]
            return l1, None, (yield from models.finish(objectives, starts))
        path = yield from _trace(models)
        near, *others = (path.best[fold] for fold in folds)
        exact = yield from models.finish([near.objective], [near.point])
        return float(path.penalties[path.chosen]), path, exact + others
    except TooWideError:
        raise InputError(
            f"The penalty keeps over {models.most_terms:,} terms, which is the most that this "
            "lasso can fit. Set a larger task.l1, or use fewer features or folds."
        ) from None


def _trace(models: Models) -> Dialogue[Path]:
    oracle, unit, start = models.oracle, models.oracle.unit, (yield from _without_terms(models))
    null = start[NO_FOLD].best
    if not (largest := models.largest_penalty(null.gradient)):
        raise InputError("No feature varies with the target, so there is no penalty to choose.")
    oracle.reached = Reached(null.point.ravel(), norm(null.gradient), null.loss)
    least = 1e-4 if models.rows >= oracle.design.width else 1e-2
    # A little more, so that rounding lets no term in at the first.
    path = Path(largest * (1 + 1e-6) * np.geomspace(1, least, _PENALTIES))
    marks = [*range(0, _PENALTIES, _SPACING)]
    waves = [marks[:2], *([mark] for mark in marks[2:])] if models.wide else [marks]
    leads: dict[int, Row] = {}
    try:
        for wave in waves:
            for mark in wave:
                leads[mark] = {
                    f: _lead(models, path.penalties[mark], own) for f, own in start.items()
                }
            rough = Goal(_ROUGH * unit, renew_above=0)
            yield from solve(oracle, [own for mark in wave for own in leads[mark].values()], rough)
            end, start = _end(models, leads), leads[wave[-1]]
            rows = dict(_between(models, path, leads, end))
            fits = [fit for row in rows.values() for fit in row.values()]
            yield from solve(oracle, fits, Goal(_NEAR * unit), Fit.forget)
            for row in rows.values():
                _record(models, path, row)
            if end < wave[-1]:
                break
    except TooWideError:
        if not path.losses:
            raise
        path.too_wide = True
    return path


def _without_terms(models: Models) -> Dialogue[Row]:
    folds = [NO_FOLD, *([] if models.tall else models.folds)]
    row = {f: Fit(models.lasso(f, _NO_TERMS), models.without_features(f)) for f in folds}
    goal = Goal(1e-16 * models.oracle.unit, fine=True)
    yield from solve(models.oracle, [*row.values()], goal)
    return row


def _lead(models: Models, penalty: float, before: Fit) -> Fit:
    lent = () if models.wide else before.lent
    fit = Fit(models.lasso(before.objective.left_out, penalty), before.point, lent)
    fit.foresee(before.best, models.oracle.family, renew=True)
    return fit


def _between(
    models: Models, path: Path, leads: dict[int, Row], end: int
) -> Iterator[tuple[int, Row]]:
    """The fits at each penalty that the path still lacks, as far as `end`."""
    for upper, lower in pairwise(leads):
        for place in range(max(upper + (upper > 0), len(path.losses)), min(lower, end) + 1):
            high, penalty, low = path.penalties[[upper, place, lower]]
            row = {}
            for fold in (NO_FOLD, *models.folds):
                source = fold if fold in leads[lower] else NO_FOLD
                pair = leads[upper][source], leads[lower][source]
                row[fold] = _follow(models, fold, penalty, pair, (high - penalty) / (high - low))
            yield place, row
    for row in leads.values():
        for fit in row.values():
            fit.forget()


def _follow(models: Models, fold: int, penalty: float, leads: Sequence[Fit], way: float) -> Fit:
    """It lies that share of the `way` from the first of its leads to the second."""
    scale = models.share(fold) / models.share(leads[0].objective.left_out)
    (upper, lower), shares = (own.best for own in leads), (1 - way, way)
    point = shares[0] * upper.point + shares[1] * lower.point
    gradient = scale * (shares[0] * upper.gradient + shares[1] * lower.gradient)
    lent = [(scale, leads[1].hessian)]
    if not models.wide:
        lent = [(scale * share, own.hessian) for share, own in zip(shares, leads, strict=True)]
    fit = Fit(models.lasso(fold, penalty), point, lent)
    fit.foresee(Evaluation(point, np.nan, gradient, np.nan), models.oracle.family, renew=False)
    return fit


def _end(models: Models, leads: dict[int, Row]) -> int:
    """The lead beyond which the penalties are of no use, or else the last.

    That is where the loss has stopped falling, or the held-out loss is clearly past its least.
    """
    marks, losses = [*leads], np.array([row[NO_FOLD].best.loss for row in leads.values()])
    done = losses - losses[-1] < _FLAT * losses[0]
    if not models.tall:
        means, errors = np.array([_held_out(models, row) for row in leads.values()]).T
        best = means.argmin()
        done[best:] |= means[best:] > means[best] + 2 * errors[best]
    done[0], done[-1] = False, True
    return marks[int(done.argmax())]


def _record(models: Models, path: Path, row: Row) -> None:
    loss, error = _held_out(models, row)
    if loss < min(path.losses, default=np.inf):
        path.best = row
    path.losses.append(loss)
    path.errors.append(error)
    path.terms.append(int(np.count_nonzero(row[NO_FOLD].point[: models.oracle.design.width])))
    path.settled &= all(fit.settled for fit in row.values())


def _held_out(models: Models, row: Row) -> tuple[float, float]:
    """The mean deviance, and its standard error from the spread of the folds' means."""
    shares = 1 - np.array([*map(models.share, models.folds)])
    scale = 2 * models.oracle.design.schema.target.scale**2
    means = scale * np.array([row[fold].best.held_out for fold in models.folds]) / shares
    mean = float(shares @ means)
    return mean, float(np.sqrt(shares @ (means - mean) ** 2 / (len(means) - 1)))
