"""The calibration slope and intercept of held-out scores s. Both halves are here.

The slope is the b of the model's own family, fitted to offset + a + b (s − offset). The intercept
is the a with b held at 1, also called calibration in the large. Both come from Newton steps, with
several lengths of each tried in one trip.
"""

from math import inf

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Sum
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.sums import alone
from tersefed_core.tasks.metrics import Metrics

CALIBRATION = "calibration"
_LENGTHS = np.array([1, 1 / 3, 1 / 10])
_MOST_STEPS, _SUMS = 12, 6
_CLOSE = 1e-4
"""After a step so short, what is left is about its square."""
_NAMES = "calibration_intercept", "calibration_slope"


def tell_calibration(family: Family, scores: Array, rows: Rows, given: Document) -> Reply:
    if len(lines := given.arrays["lines"]) > len(_NAMES) * len(_LENGTHS):
        raise PacketError("it asks for too many calibration lines")
    return {"sums": _sums(family, scores, rows, lines)}


def calibrate_here(family: Family, scores: Array, rows: Rows) -> Metrics:
    """On one site's rows alone."""
    return alone(
        calibrate(family), lambda query: tell_calibration(family, scores, rows, query.given)
    )


def calibrate(family: Family) -> Dialogue[Metrics]:
    """The coordinator's half. A figure that has no finite estimate is left out."""
    if family.schema.outputs > 1:  # many classes have no one score
        return {}
    found: Metrics = {}
    tries = {name: np.array([[0.0, 1.0]]) for name in _NAMES}
    losses, units = dict.fromkeys(_NAMES, inf), (family.schema.target.scale, 1.0)
    for _ in range(_MOST_STEPS):
        asked = np.vstack([*tries.values()])
        fields, given = {"sums": Sum((len(asked), _SUMS))}, Document(arrays={"lines": asked})
        sums = (yield Query(CALIBRATION, fields, given)).sums["sums"]
        for name, lines in list(tries.items()):
            own, sums, size = sums[: len(lines)], sums[len(lines) :], 1 + _NAMES.index(name)
            best, _ = own[:, 0].argmin(), tries.pop(name)
            loss, g0, g1, h00, h01, h11 = own[best]
            if loss > losses[name] * (1 + 1e-12):
                # All were too long. The first two give the step, and so where it began.
                step = (lines[0] - lines[1]) / (_LENGTHS[0] - _LENGTHS[1])
                tries[name] = lines[0] - step + np.outer(_LENGTHS, step / 30)
                continue
            hessian, step = np.array([[h00, h01], [h01, h11]])[:size, :size], np.zeros(2)
            if np.linalg.det(hessian) <= 1e-12 * hessian.diagonal().prod():
                continue
            step[:size], losses[name] = -np.linalg.solve(hessian, [g0, g1][:size]), loss
            if family.quadratic or abs(step).max() <= _CLOSE:
                found[name] = float((lines[best] + step)[size - 1]) * units[size - 1]
            else:
                tries[name] = lines[best] + np.outer(_LENGTHS, step)
        if not tries:
            break
    return {name: found[name] for name in _NAMES if name in found}


def _sums(family: Family, scores: Array, rows: Rows, lines: Array) -> Array:
    """For each line, the loss and its first and second derivatives in a and b."""
    offsets = family.shift(rows.roles["offset"]) if "offset" in rows.roles else 0.0
    x, sums = scores[0] - offsets, np.zeros((len(lines), _SUMS))
    for own, (a, b) in zip(sums, lines, strict=True):
        line = (offsets + a + b * x)[None]
        variances = rows.weigh(family.variances(line)[0, 0])
        loss, (slopes,) = family.loss(line, rows.targets, rows.prior_weights)
        own[:] = loss, slopes.sum(), slopes @ x, variances.sum(), variances @ x, variances @ x**2
    return sums
