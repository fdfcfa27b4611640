"""A site's half of Cox's model. Each query holds all that its answer needs."""

import numpy as np

from tersefed_core.aggregation.fields import Reply
from tersefed_core.arrays import Array, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.inference.sandwich import tell_meat
from tersefed_core.tables.inference.sums import to_triangle
from tersefed_core.tables.survival.concordance import count_pairs
from tersefed_core.tables.survival.efron import Blocks, Likelihood, Pooled, Steps
from tersefed_core.tables.survival.follow_up import FollowUp, Move, Tally
from tersefed_core.tables.survival.keys import SurvivalKeys
from tersefed_core.tables.survival.risk_sets import EventTimes, RiskSets
from tersefed_core.tables.survival.site import SurvivalTask
from tersefed_core.tasks.task import Site

RISKS, DERIVATIVES, CLOSING = "risk sets", "partial likelihood", "pairs and residuals"


class CoxTask(SurvivalTask):
    is_model = True

    def __init__(self, design: Design, keys: SurvivalKeys, site: Site, rows: Rows) -> None:
        super().__init__(design, keys, site, rows)
        site.require_memory(24 * design.width * (len(rows) + design.width), "Cox's model")
        x = rows.features
        self._x = np.asfortranarray(x) if isinstance(x, np.ndarray) else x.toarray("F")
        self._weights = rows.roles.get("weights", np.ones(len(rows)))
        self._offsets = rows.roles.get("offset", np.zeros(len(rows)))

    def totals(self) -> Reply:
        weights = self._weights
        with np.errstate(over="ignore"):
            risk = weights @ np.exp(self._offsets.clip(-300, 300))
        return {
            **super().totals(),
            "weight": weights.sum(),
            "risk": risk,
            "fractional": bool((weights % 1).any()),
            "features": weights @ self._x,
        }

    def begin(self, timing: Document) -> None:
        rows = self.exact
        if self.keys.within_sites:
            rows = FollowUp(self.own_strata(), rows.times, rows.events, rows.entries)
            events = rows.tally(events_only=True)
        elif self.keys.clock:
            clock = self.checked_clock(timing)
            rows, events = clock.coarsen(rows), clock.tally(timing.arrays["rows"])
        else:
            events = Tally(**timing.arrays)
        events = events.only(Move.EVENT)
        size = 16 * self.design.width * len(events) + 50 * float(abs(events.rows).sum())
        self.site.require_memory(size, "The sums over risk sets")
        self._rows, self._sets = rows, RiskSets(EventTimes(events), rows)
        found = np.append(events.times, np.nan)[self._sets.at]
        if not np.array_equal(found, rows.times[rows.events]):
            raise PacketError("its list of event times lacks some of this site's")

    def report(self, point: Vector, topic: str, given: Document) -> Reply:
        scores = self._offsets.copy()
        # Column by column, as a matrix product may round equal rows apart, and so break a tie.
        for column, coefficient in zip(self._x.T, point, strict=False):
            scores += coefficient * column
        likelihood = Likelihood(self._sets, self._x, self._weights, scores)
        if topic == RISKS and self.keys.pools_times:
            return self._risks(likelihood.sums, given)
        if topic == DERIVATIVES:
            return self._derivatives(likelihood, given)
        if topic == CLOSING:
            return {"pairs": self._pairs(scores), **self._meat(likelihood, given)}
        raise PacketError("it is no query that this job has")

    def _risks(self, own: Pooled, given: Document) -> Reply:
        octaves = -given.arrays["octaves"].astype(int)
        told = {"at_risk": np.ldexp(own.at_risk, octaves)}
        if len(own.failing):
            told["failing"] = np.ldexp(own.failing, octaves[self._sets.times.counts > 1])
        return told | ({"weights": own.weights} if given.fields["weigh"] else {})

    def _steps(self, likelihood: Likelihood, given: Document) -> Steps:
        counts, arrays = self._sets.times.counts, given.arrays
        if self.keys.within_sites:
            return Steps(counts, likelihood.sums)
        weights = arrays.get("weights", counts.astype(float))
        return Steps(counts, Pooled(weights, arrays["at_risk"], arrays["failing"]))

    def _derivatives(self, likelihood: Likelihood, given: Document) -> Reply:
        steps = self._steps(likelihood, given)
        blocks = Blocks(self._sets.times, steps.weights, max(int(given.fields["stride"]), 1))
        value, score, information = likelihood.over_rows(steps)
        means, spreads = likelihood.over_times(steps, blocks)
        told = {"value": np.array([value]), "score": score, "cut": np.array(likelihood.is_cut)}
        told["squares"] = information.diagonal().copy()
        if self.keys.within_sites:
            information -= blocks.products(means, spreads)
        else:
            told |= {"means": means} | ({"spreads": spreads} if spreads.size else {})
        return told | {"information": to_triangle(information)}

    def _pairs(self, scores: Array) -> Array:
        rows, sets = self._rows, self._sets
        if not self.keys.within_sites:
            sets = RiskSets(EventTimes(rows.tally(events_only=True)), rows)
        return count_pairs(sets, rows, scores, self._weights)

    def _meat(self, likelihood: Likelihood, given: Document) -> Reply:
        if (directions := given.arrays.get("directions")) is None:
            return {}
        steps = self._steps(likelihood, given)
        if self.keys.within_sites:
            means, spreads = likelihood.over_times(
                steps, Blocks(self._sets.times, steps.weights, 1)
            )
        else:
            means, spreads = given.arrays["means"], given.arrays["spreads"]
        scores = np.array([*likelihood.score_residuals(steps, means, spreads)]).T @ directions
        return tell_meat([scores], self.data.roles.get("cluster"), directions.shape[1])
