"""The coordinator's half of a job with folds or the lasso."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query
from tersefed_core.arrays import Vector, norm
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.tables.agreement import SMALL_MODEL, Settlement, TableAgreement
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.exhibits import joined
from tersefed_core.tables.inference.sums import IncompleteError
from tersefed_core.tables.report.groups import grouped_curves
from tersefed_core.tables.report.metrics import PARTS, measure
from tersefed_core.tables.schema.together import TOGETHER, together
from tersefed_core.tables.settings import SITE, TableSettings
from tersefed_core.tables.validation import wording
from tersefed_core.tables.validation.assessment import assess
from tersefed_core.tables.validation.calibration import calibrate
from tersefed_core.tables.validation.folds import MOST_FOLDS, NO_FOLD, deal_folds
from tersefed_core.tables.validation.keys import CV
from tersefed_core.tables.validation.models import MOST_TERMS, Models
from tersefed_core.tables.validation.moments import pool_moments
from tersefed_core.tables.validation.newton import Fit
from tersefed_core.tables.validation.oracle import Oracle, OutOfRoundsError, payload
from tersefed_core.tables.validation.path import fit_lasso
from tersefed_core.tasks.agreement import Findings, Finish
from tersefed_core.tasks.metrics import Metrics

MOST_FEATURES = 50_000
"""Of a lasso."""
_FIRST_ROUNDS = 2
"""For the blocks and the moments."""


class ValidationAgreement(TableAgreement):
    _models: Models | None = None

    def __init__(self, settings: TableSettings, settlement: Settlement) -> None:
        if settings.l1:
            outline = settlement.outline.model_copy(update={"l2": settings.l2 or 0.0})
            settlement = settlement.model_copy(update={"outline": outline})
        super().__init__(settings, settlement)
        _check(settings, self.design, len(self.problem.rows))
        if settings.l1:
            self.problem = replace(self.problem, finish_after=0, prefers_direct=False)
        elif self.schema.outputs == 1 and self.design.size <= SMALL_MODEL:
            # The folds need Hessians anyway, so a ridge model too takes Newton's steps.
            self.problem = replace(self.problem, prefers_direct=True)

    def conclude(self, point: Vector, spare_rounds: int) -> Dialogue[Findings]:
        if self._settings.l1:
            return (yield from self._conclude_lasso(point, spare_rounds))
        self._models = None
        with suppress(IncompleteError):
            self._models = yield from self._prepare(is_round=False)
        return (yield from super().conclude(point, spare_rounds))

    def _last_report(self, point: Vector) -> Dialogue[Findings]:
        """The folds start from the fit to all rows."""
        if models := self._models:
            start = point.reshape(self.design.size, -1)
            if self.schema.outputs > 1:
                start = start - start.mean(axis=1, keepdims=True)
            with suppress(IncompleteError):
                objectives = [*map(models.plain, models.folds)]
                fits = yield from models.finish(objectives, [start] * len(objectives))
                return (yield from self._validate(models, point, fits))
        findings = yield from self.evaluate(point)
        return replace(findings, notes=[*findings.notes, wording.INCOMPLETE])

    def _prepare(self, is_round: bool) -> Dialogue[Models]:
        settings, trainers = self._settings, self.problem.rows
        dealing = yield from deal_folds(settings, trainers, is_round)
        moments = yield from pool_moments(dealing, self.design.width, trainers, is_round)
        oracle = Oracle(self.design, self._family, trainers, dealing, moments)
        models = Models(oracle, settings)
        names = wording.fold_names(models, settings)
        for fold, name in [(NO_FOLD, ""), *enumerate(names)]:
            if not moments.target_deviation(fold):
                raise InputError(wording.one_value(settings, self.schema.target.name, name))
        return models

    def _conclude_lasso(self, point: Vector, spare_rounds: int) -> Dialogue[Findings]:
        try:
            if spare_rounds <= _FIRST_ROUNDS:
                raise OutOfRoundsError
            models = yield from self._prepare(is_round=True)
            models.oracle.rounds = spare_rounds - _FIRST_ROUNDS
            l1, path, (fit, *folds) = yield from fit_lasso(models, self._settings.l1)
        except OutOfRoundsError:
            return Findings(finish=Finish(point, None, None, False, wording.OUT_OF_ROUNDS))
        # Not the step beyond it: the optimality conditions were checked at exactly this point.
        at, objective = fit.best, fit.objective
        point, settled = at.point.ravel(), fit.settled and (not path or path.settled)
        message = wording.CONFIRMED if settled else wording.UNSETTLED
        finish = Finish(
            point, norm(objective.violations(at)), objective.value(at), settled, message
        )
        found = yield from self._validate(models, point, folds) if folds else self.evaluate(point)
        said = wording.on_lasso(models, l1, at.point, path)
        notes, extras = said.notes + found.notes, joined(said.extras, found.extras)
        return Findings(found.metrics | said.metrics, found.site_metrics, notes, extras, finish)

    def _validate(self, models: Models, point: Vector, fits: Sequence[Fit]) -> Dialogue[Findings]:
        """The last report, with each row also predicted by the fit that left it out."""
        if not all(fit.settled for fit in fits):
            findings = yield from self.evaluate(point)
            return replace(findings, notes=[*findings.notes, wording.FOLDS_UNSETTLED])
        family, settings, oracle = self._family, self._settings, models.oracle
        floors = self._settlement
        dialogues: list[Dialogue[Any]] = [
            measure(family, point, floors.min_count, settings.quantities, (*PARTS, CV)),
            assess(family, 1 if settings.folds == SITE else len(fits)),
            calibrate(family),
        ]
        if not family.labelled:
            dialogues.append(grouped_curves(family, [CV], floors.min_batch, point))
        points = np.array([oracle.completed(fold, fit.point) for fold, fit in enumerate(fits)])
        shared = Document({"dealing": oracle.dealing.dump()}, payload(points))
        like = Query(TOGETHER, {}, shared, point)
        found, assessed, lines, *curves = yield from together(*dialogues, like=like)
        metrics = found.metrics | _in_part(assessed.pooled | lines)
        sites = {
            s: own | _in_part(assessed.sites.get(s, {})) for s, own in found.site_metrics.items()
        }
        said = wording.on_folds(models, settings, fits, Findings(metrics, sites), assessed.folds)
        extras = joined(said.extras, found.extras, *curves)
        return Findings(metrics, sites, found.notes + said.notes, extras)


def _in_part(figures: Metrics) -> Metrics:
    return {f"{CV}_{name}": value for name, value in figures.items()}


def _check(settings: TableSettings, design: Design, sites: int) -> None:
    schema, size = design.schema, design.layout.size
    if settings.folds == SITE and not 2 <= sites <= MOST_FOLDS:
        raise InputError(
            f'folds = "site" needs 2 to {MOST_FOLDS} training sites, and the job has {sites}. Use '
            "a number of folds, such as task.folds = 10."
        )
    if not settings.l1 and size > MOST_TERMS:
        raise InputError(
            f"A model of {size:,} coefficients is too wide for task.folds, which takes up to "
            f'{MOST_TERMS:,}. Use task.holdout, or have the lasso pick terms with task.l1 = "auto".'
        )
    if settings.l1 and schema.outputs > 1:
        raise InputError(
            f"l1 needs two classes, and '{schema.target.name}' has {schema.outputs}. Name "
            "task.positive, or use task.l2 in place of task.l1."
        )
    if settings.l1 and not 0 < design.width <= MOST_FEATURES:
        raise InputError(
            f"The lasso takes 1 to {MOST_FEATURES:,} terms, and the model has {design.width:,}. "
            "Change the features, or remove task.l1."
        )
