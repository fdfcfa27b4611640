"""The coordinator's half of the queries of Cox's model.

Stratified by site, a point takes one trip. With one baseline it takes two: the sites sum the risk
sets, and with those totals each works out its own part of the derivatives.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import frexp

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Sum, count
from tersefed_core.arrays import Array, Tensors
from tersefed_core.documents import Document
from tersefed_core.errors import TersefedError
from tersefed_core.masking.windows import NARROW_BITS, guard_bits
from tersefed_core.tables.inference.sandwich import meat_fields
from tersefed_core.tables.inference.sums import from_triangle, symmetric
from tersefed_core.tables.survival.cox_site import CLOSING, DERIVATIVES, RISKS
from tersefed_core.tables.survival.efron import Blocks
from tersefed_core.tables.survival.risk_sets import EventTimes
from tersefed_core.tasks.agreement import Reached, Step

_BLOCKS = 2048
"""With more event times, the steps take the information from so many blocks of them."""
_HEADROOM, _LEAST_DIGITS, _MOST_TRIES = 14, 22, 30
"""In octaves: how far a risk set's sum may grow in a step, and what must be left if it shrinks."""


@dataclass(frozen=True)
class Evaluation:
    point: Array
    value: float
    score: Array
    information: Array
    squares: Array
    """The diagonal of the information's first sum, which its rounding follows."""
    is_cut: bool
    is_exact: bool
    pooled: Tensors
    """What the sites need to be told again about this point."""


class Sums:
    def __init__(self, times: EventTimes | None, sites: int, risk: float, weighted: bool) -> None:
        """No `times` are pooled where the strata lie within sites. `risk` is all rows' at 0."""
        self._times, self._sites, self._weighted = times, sites, weighted
        self._weights: Tensors = {}
        self._octaves = np.full(len(times or ()), frexp(risk)[1] - _HEADROOM + 1, np.int16)
        self.trips, self.reached = 0, Reached(np.zeros(0), None, None)

    def evaluate(self, point: Array) -> Dialogue[Evaluation]:
        if not (times := self._times):
            return (yield from self._derivatives(point, {}, 1))
        stride = 1 if len(times) <= _BLOCKS else int(times.counts.sum()) // _BLOCKS + 1
        return (yield from self._derivatives(point, (yield from self._risks(times, point)), stride))

    def exactly(self, found: Evaluation) -> Dialogue[Evaluation]:
        if found.is_exact:
            return found
        return (yield from self._derivatives(found.point, found.pooled, 1))

    def close(self, found: Evaluation, directions: Array | None) -> Dialogue[dict[str, Array]]:
        """The pairs of the concordance, and with `directions` the sandwich's meat in them."""
        fields, given = {"pairs": Sum((2,))}, Document()
        if directions is not None:
            fields |= meat_fields(directions.shape[1])
            given = Document(arrays=found.pooled | {"directions": directions})
        return self._ask(CLOSING, fields, given, found.point)

    def _risks(self, times: EventTimes, point: Array) -> Dialogue[Tensors]:
        """A masked sum has a fixed point, so each time's goes in units of its last one."""
        tied = times.counts > 1
        within = self._narrow(_HEADROOM) if len(times) > _BLOCKS else (2.0**-120, 2.0**60)
        for _ in range(_MOST_TRIES):
            fields = {"at_risk": Sum((len(times),), within)}
            fields |= {"failing": Sum((int(tied.sum()),), within)} if tied.any() else {}
            if weigh := self._weighted and not self._weights:
                fields["weights"] = Sum((len(times),))
            octaves = self._octaves
            given = Document({"weigh": weigh}, {"octaves": octaves})
            sums = yield from self._ask(RISKS, fields, given, point)
            self._weights = {"weights": sums["weights"]} if weigh else self._weights
            at_risk = np.maximum(sums["at_risk"], within[0])
            self._octaves = (octaves + np.frexp(at_risk)[1]).astype(np.int16)
            if at_risk.min() >= within[0] * 2**_LEAST_DIGITS:
                failing = np.ldexp(sums.get("failing", np.zeros(0)), octaves[tied])
                return {"at_risk": np.ldexp(at_risk, octaves), "failing": failing} | self._weights
        raise TersefedError("The risk sets do not add up. Look for an extreme weight or offset.")

    def _derivatives(self, point: Array, pooled: Tensors, stride: int) -> Dialogue[Evaluation]:
        width, blocks = len(point), None
        fields = {"value": Sum((1,)), "score": Sum((width,)), "squares": Sum((width,))}
        fields |= {"information": symmetric(width), "cut": count(most=self._sites)}
        if times := self._times:
            blocks = Blocks(times, pooled.get("weights", times.counts.astype(float)), stride)
            lengths = {"means": len(blocks.starts), "spreads": int(blocks.heavy.sum())}
            fields |= {name: Sum((width, n), self._narrow(10)) for name, n in lengths.items() if n}
        sums = yield from self._ask(
            DERIVATIVES, fields, Document({"stride": stride}, pooled), point
        )
        information = from_triangle(sums["information"])
        if blocks:
            parts = {name: sums.get(name, np.zeros((width, 0))) for name in ("means", "spreads")}
            information -= blocks.products(**parts)
            pooled = pooled | parts if blocks.is_exact else pooled
        found = float(sums["value"][0]), sums["score"], information, sums["squares"]
        return Evaluation(point, *found, bool(sums["cut"]), stride == 1, pooled)

    def _narrow(self, octave: int) -> tuple[float, float]:
        """The finest step with which a sum of up to 2^octave is masked at full speed."""
        return 2.0 ** (octave + 1 + guard_bits(self._sites) - NARROW_BITS), 2.0**octave - 1

    def _ask(
        self, topic: str, fields: Mapping[str, Sum], given: Document, point: Array
    ) -> Dialogue[dict[str, Array]]:
        self.trips += 1
        last = self.reached
        reached = replace(last, point=np.append(last.point, 0.0)) if len(last.point) else None
        step = Step(topic, fields, given, np.append(point, 0.0), True, True, reached=reached)
        return (yield step).sums
