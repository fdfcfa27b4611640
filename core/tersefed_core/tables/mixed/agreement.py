"""The coordinator's half of a model with a random intercept.

The fit with no random intercept comes first. It finds the collinear and the separated terms, which
are the same with one, and the search then moves only in the directions that the rows determine.
"""

from dataclasses import replace
from math import isnan, log

import numpy as np

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Array, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.tables.agreement import Settlement, TableAgreement
from tersefed_core.tables.exhibits import joined
from tersefed_core.tables.inference.conclusion import Solution, finish_of, solve, why_no_inference
from tersefed_core.tables.inference.estimability import Fault
from tersefed_core.tables.inference.newton import HELD_BY_THE_RIDGE, Fit
from tersefed_core.tables.inference.summary import UNSETTLED, Conclusion, criteria, summarise
from tersefed_core.tables.inference.sums import IncompleteError
from tersefed_core.tables.mixed import variances
from tersefed_core.tables.mixed.groups import Census, take_census
from tersefed_core.tables.mixed.laplace import Laplace
from tersefed_core.tables.mixed.reml import Reml
from tersefed_core.tables.mixed.search import Estimate, minimise
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks.agreement import Findings, Finish

_MOST_ROUNDS = 50
_EXACT = 1e-24
"""A row's loss, where the terms give a standardised target but for rounding."""
_NO_VARIANCE = (
    "The variance between groups did not settle, so no coefficient is given. The target may not "
    "vary within groups, or the rounds ran out. Check task.random_intercept, or raise stop.rounds."
)
_FRACTIONS = (
    "The target '{}' is not always a whole number, so there is no likelihood and no AIC. For a "
    "rate, give the count as the target, and the log of the exposure as task.offset."
)


class MixedAgreement(TableAgreement):
    def __init__(self, settings: TableSettings, settlement: Settlement) -> None:
        super().__init__(settings, settlement)
        if self.schema.outputs > 1:
            raise InputError(
                f"A random intercept needs two classes, and '{self.schema.target.name}' has "
                f"{self.schema.outputs}. Name the event in task.positive."
            )
        if reason := why_no_inference(self.design, settings.objective):
            raise InputError(f"There can be no random intercept, as {reason}. Use fewer terms.")
        self.problem = replace(self.problem, finish_after=0)
        self._total = sum(self.problem.rows.values())

    def conclude(self, point: Vector, spare_rounds: int) -> Dialogue[Findings]:
        try:
            found = yield from self._fit(point, spare_rounds)
        except IncompleteError:
            found = self._unresolved(
                point, "A site did not send its sums, so there is no fit. Run the job again."
            )
        assert found.finish
        findings = yield from self.evaluate(found.finish.point)
        notes = [*findings.notes, *found.notes, variances.POPULATION]
        extras, metrics = joined(found.extras, findings.extras), findings.metrics | found.metrics
        return Findings(metrics, findings.site_metrics, notes, extras, found.finish)

    def _fit(self, point: Vector, rounds: int) -> Dialogue[Conclusion]:
        rows, family = self.problem.rows, self._family
        start = solve(self.design, family, self._settings, rows, point, rounds)
        solution, spent = yield from _counting_rounds(start)
        if not (fit := solution.fit) or not fit.settled:
            return self._unresolved(fit.point.ravel() if fit else point, UNSETTLED)
        origin, basis = fit.point.ravel(), fit.directions[:, fit.ridge_shares <= HELD_BY_THE_RIDGE]
        census = yield from take_census(origin, rows)
        if not basis.size:
            separated = summarise(self.design, fit, solution.found.faults, {})
            finish = finish_of(fit, self._total, separated.extras.arrays["faults"])
            return replace(separated, finish=finish)
        self._require_groups(census, fit)
        criterion = (Reml if family.quadratic else Laplace)(origin, basis, census, rows)
        plain = yield from criterion.evaluate(np.zeros(basis.shape[1]), 0.0)
        # As in lme4, the search starts at a variance of 1, or that of a typical row.
        first = self._total / census.weight if family.quadratic else 1.0
        left = min(rounds - spent - 1, _MOST_ROUNDS)
        best, settled = yield from minimise(criterion.evaluate, plain, census.noise, first, left)
        point = criterion.point(best.coefficients)
        if not settled:
            return self._unresolved(point, _NO_VARIANCE)
        return self._summarise(solution, point, basis, census, best, plain)

    def _require_groups(self, census: Census, fit: Fit) -> None:
        name, kind = self._settings.random_intercept, self._settings.kind
        if census.groups < 2:
            raise InputError(
                f'task.random_intercept = "{name}" puts all rows in one group, and a variance '
                "needs two or more. Name another column, or remove the key."
            )
        if census.groups == self._total and kind != "poisson":
            raise InputError(
                f"Every group by '{name}' has one row, so a {kind} model cannot tell the variance "
                "between groups from that within them. Name another task.random_intercept, or "
                "remove it."
            )
        if self._family.quadratic and fit.loss <= _EXACT * census.weight:
            raise InputError(
                "The terms predict the target exactly, so no variance is left for a random "
                "intercept. Remove the term that is made from the target, or "
                "task.random_intercept."
            )

    def _summarise(
        self,
        solution: Solution,
        point: Vector,
        basis: Array,
        census: Census,
        best: Estimate,
        plain: Estimate,
    ) -> Conclusion:
        fit, family, settings = solution.fit, self._family, self._settings
        assert fit
        endless = fit.ridge_shares > HELD_BY_THE_RIDGE
        directions = fit.directions.copy()
        directions[:, ~endless] = basis @ best.covariance_root()
        fit = replace(
            fit,
            point=point.reshape(fit.point.shape),
            directions=directions,
            ridge_shares=fit.ridge_shares * endless,
        )
        likelihood = solution.null.constant - best.value
        likelihood += self._own_units(basis) if family.quadratic else 0
        statistics = criteria(likelihood, len(endless) + 1 + family.quadratic, self._total)
        statistics["rows"] = self._total
        statistics |= variances.statistics(settings.kind, family.ratio, census, best, plain)
        found = summarise(self.design, fit, solution.found.faults, statistics)
        warnings = found.notes + variances.warnings(settings.kind, census, best)
        warnings += [_FRACTIONS.format(self.schema.target.name)] * isnan(likelihood)
        components = variances.components(settings, best, self.schema.target.scale)
        message = "Exact derivatives of the likelihood confirm the optimum."
        return Conclusion(
            [variances.describe_groups(settings.random_intercept, census), *warnings],
            joined(components, found.extras, Document({"warnings": warnings})),
            Finish(point, None, best.value / self._total, True, message),
            found.metrics | {"icc": statistics["icc"]},
        )

    def _own_units(self, basis: Array) -> float:
        """What the restricted log-likelihood gains as X and y go back to the data's own units."""
        kept, factors = basis.any(axis=1), np.ones(self.design.size)
        factors[: self.design.width] = self.design.standardisation[1]
        volume = np.linalg.slogdet(basis[kept] * factors[kept, None])[1]
        return float(volume - (self._total - basis.shape[1]) * log(self.schema.target.scale))

    def _unresolved(self, point: Vector, why: str) -> Conclusion:
        faults = np.full((self.design.size, 1), Fault.NOT_RESOLVED, np.uint8)
        extras = Document({"warnings": [why]}, {"faults": faults})
        return Conclusion([why], extras, Finish(point, None, None, False, why))


def _counting_rounds(dialogue: Dialogue[Solution]) -> Dialogue[tuple[Solution, int]]:
    rounds = 0
    try:
        query = next(dialogue)
        while True:
            rounds += query.is_round
            query = dialogue.send((yield query))
    except StopIteration as done:
        return done.value, rounds
