"""The coordinator's side of Cox's model: from the pooled times to the result."""

from dataclasses import replace

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Sum, count
from tersefed_core.arrays import Array, Vector, norm
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, listing
from tersefed_core.tables.design.terms import Category
from tersefed_core.tables.exhibits import joined, shown
from tersefed_core.tables.inference.conclusion import MAX_COEFFICIENTS
from tersefed_core.tables.inference.estimability import Fault
from tersefed_core.tables.inference.newton import Fit
from tersefed_core.tables.inference.sandwich import Sandwich, on_clusters
from tersefed_core.tables.inference.summary import CONFIRMED, criteria, summarise
from tersefed_core.tables.inference.sums import from_triangle
from tersefed_core.tables.settings import SITE
from tersefed_core.tables.survival.agreement import SurvivalAgreement
from tersefed_core.tables.survival.follow_up import MOVES, Move
from tersefed_core.tables.survival.newton import Maximum, maximise
from tersefed_core.tables.survival.risk_sets import EventTimes
from tersefed_core.tables.survival.sums import Sums
from tersefed_core.tasks.agreement import Findings, Finish

_MOST_VALUES = 25_000_000
"""Of the risk sets' means, which travel in one message."""
_LAST_TRIPS = 3
_UNSETTLED = (
    "Newton's steps did not settle, so no coefficient is given. A term may put the events in "
    "perfect order (monotone likelihood), a row may have an extreme value, or the rounds ran out. "
    "Leave such a term out, or raise stop.rounds."
)
_CONSTANT = (
    "The same for all who are at risk together: {}. These terms differ only between strata or "
    "over time, so their effects cannot be told from the baseline hazard. Leave them out."
)
_FAULTS = {
    Fault.NEVER_VARIES: "No effect can be estimated for what never varies among those at risk: {}.",
    Fault.COLLINEAR: "Collinear terms: {}. The data cannot tell their effects apart, so none of "
    "them can be estimated. Leave one of them out.",
    Fault.SEPARATION: "Monotone likelihood: {}. The likelihood rises without end along these, as "
    "it does for a level with no event, so they have no finite estimate. Merge rare levels, or "
    "leave the term out.",
}


class CoxAgreement(SurvivalAgreement):
    is_model = True

    @property
    def parameters(self) -> int:
        """The layout's intercept only centres the score, and is not fitted."""
        return self.design.width

    def further_totals(self) -> dict[str, Sum]:
        fields = {"weight": Sum(), "risk": Sum(), "fractional": count(most=len(self.rows))}
        return fields | {"features": Sum((self.design.width,))}

    def find_times(self) -> Dialogue[None]:
        if not 0 < (width := self.design.width) <= MAX_COEFFICIENTS:
            raise InputError(
                f"Cox's model needs from 1 to {MAX_COEFFICIENTS:,} terms, and has {width:,}. "
                'Change task.formula, or for no terms use kind = "kaplan-meier".'
            )
        yield from super().find_times()
        if self.keys.clock:
            self._require_full_intervals()
        if self.keys.pools_times and (times := len(self.tally)) * width > _MOST_VALUES:
            raise InputError(
                f"{times:,} event times and {width:,} terms make too large a sum. Round the times, "
                'or set task.clock = "auto" or task.strata = "site".'
            )

    def export(self, point: Vector) -> Document:
        """The intercept makes the score 0 at each number's mean and each category's reference."""
        tensors, means = self.design.layout.split(point.copy()), self.totals["features"].copy()
        for term, places in self.design.terms.items():
            means[places] *= not isinstance(term, Category)
        tensors["intercepts"][:] = -means @ tensors["weights"] / self.totals["weight"]
        return self.settlement.model_file(self.keys, self.design, tensors)

    def adopt(self, model: Document) -> Vector:
        raise InputError("A Cox model cannot start from an earlier one. Remove --init.")

    def conclude(self, point: Vector, spare_rounds: int) -> Dialogue[Findings]:
        keys, weight = self.keys, self.totals["weight"].item()
        times = EventTimes(self.tally.only(Move.EVENT)) if keys.pools_times else None
        sums = Sums(times, len(self.rows), self.totals["risk"].item(), bool(keys.weights))
        trips = spare_rounds - _LAST_TRIPS
        found = yield from maximise(sums, self.design.width, self.size, weight, trips)
        # As in R, weights that count no rows make the errors robust.
        sampled = keys.errors is None and not keys.cluster and bool(self.totals["fractional"])
        robust = sampled or keys.errors == "robust" or bool(keys.cluster)
        statistics, sandwich, last = dict[str, float](), None, found.last
        if found.settled:
            directions = found.directions if robust and found.directions.size else None
            closing = yield from sums.close(last, directions)
            statistics = self._statistics(found, closing)
            sandwich = self._sandwich(closing, sampled) if "meat" in closing else None
        findings = self._findings(found, statistics, sandwich)
        message = CONFIRMED if found.settled else _UNSETTLED
        if found.settled and findings.extras.arrays["faults"][:-1].all():
            message = "No coefficient has an estimate."
        residual, loss = norm(last.score) / weight, -last.value / weight
        finish = Finish(np.append(last.point, 0.0), residual, loss, found.settled, message)
        return replace(findings, finish=finish)

    def _findings(
        self, found: Maximum, statistics: dict[str, float], sandwich: Sandwich | None
    ) -> Findings:
        last, faults = found.last, found.faults.copy()
        constant = found.constant & (faults == Fault.COLLINEAR)
        if self.keys.strata == [SITE]:
            faults[constant] = Fault.CONFOUNDED_WITH_SITE
        point, gradient = (np.append(own, 0.0)[:, None] for own in (last.point, -last.score))
        directions = np.pad(found.directions, ((0, 1), (0, 0)))
        fit = Fit(point, -last.value, gradient, found.settled, directions, found.endless * 1.0)
        summary = summarise(
            self.design, fit, np.append(faults, 0), statistics, sandwich=sandwich, intercept=False
        )
        faults = summary.extras.arrays["faults"][:-1, 0]
        marked = {text: (faults == fault) & ~constant for fault, text in _FAULTS.items()}
        notes = [
            text.format(listing((self.design.names[n] for n in np.flatnonzero(own)), most=20))
            for text, own in (marked | {_CONSTANT: constant}).items()
            if own.any()
        ]
        notes += [_UNSETTLED] * (not found.settled) + (sandwich.notes if sandwich else [])
        extras = joined(
            shown(methods=[self._method(), *self.clock_methods()]),
            summary.extras,
            shown(*self.clock_exhibits()),
            Document({"warnings": notes}),
        )
        if "concordance_within_sites" in statistics:
            notes = [*notes, "The concordance counts only pairs of rows that lie at one site."]
        names = "log_likelihood", "aic", "concordance", "concordance_within_sites"
        metrics = {name: statistics[name] for name in names if name in statistics}
        return Findings(metrics, notes=notes, extras=extras)

    def _statistics(self, found: Maximum, closing: dict[str, Array]) -> dict[str, float]:
        from scipy.special import chdtrc

        events, rank = int(self.totals["events"].item()), found.directions.shape[1]
        ratio = max(2 * (found.last.value - found.first.value), 0.0)
        statistics = {"rows": self.size, "events": events} | criteria(
            found.last.value, rank, events
        )
        statistics |= {"null_log_likelihood": found.first.value, "likelihood_ratio": ratio}
        statistics["likelihood_ratio_p_value"] = float(chdtrc(rank, ratio)) if rank else np.nan
        pairs, concordant = closing["pairs"].tolist()
        if pairs > 0:
            whole = self.keys.within_sites or len(self.rows) == 1
            statistics["concordance" if whole else "concordance_within_sites"] = concordant / pairs
        if self.keys.cluster and "clusters" in closing:
            statistics["clusters"] = int(closing["clusters"])
        return statistics

    def _sandwich(self, closing: dict[str, Array], sampled: bool) -> Sandwich:
        """As R's coxph has it: with no factor for a small sample, and with tests by the normal."""
        cluster, groups = self.keys.cluster, int(closing["clusters"])
        method = "Standard errors were robust (sandwich, from the score residuals)"
        notes = [
            "The likelihood-ratio test takes the rows as independent; the standard errors do not."
        ]
        if not cluster:
            notes = [
                "Some weights are not whole numbers, so the standard errors are robust. If the "
                'weights count rows, set task.errors = "model".'
            ] * sampled
        else:
            method += f", clustered by {cluster} ({groups:,} clusters)"
            notes += on_clusters(cluster, groups)
        return Sandwich(from_triangle(closing["meat"]), None, notes, f"{method}.")

    def _method(self) -> str:
        keys = self.keys
        baseline = f"stratified by {' and '.join(keys.strata)}" if keys.strata else ""
        if not keys.within_sites:
            baseline += f"{' and ' * bool(baseline)}common to all sites"
        entry = f" Rows came under risk after '{keys.entry}' (delayed entry)." * bool(keys.entry)
        return (
            f"The time to the event was '{keys.time}'. Ties were handled by Efron's method, and "
            f"the baseline hazard was {baseline}.{entry}"
        )

    def _require_full_intervals(self) -> None:
        rows, (cells, moves) = self.timing.arrays["rows"], np.divmod(self.clock.series, MOVES)
        if len(thin := np.flatnonzero(self.clock.thin(rows, self.floor, self.is_model))):
            what = "censored rows" if moves[thin[0]] == Move.CENSORED else "events"
            where = f" with {self.cell_names()[cells[thin[0]]]}" * bool(self.levels)
            raise InputError(
                f"No clock can hide the {what}{where}, as there are fewer than {self.floor} "
                f"(--min-count). {'Merge strata, use' if self.levels else 'Use'} task.strata = "
                '"site" in place of task.clock, or remove task.clock with the owners\' consent.'
            )
