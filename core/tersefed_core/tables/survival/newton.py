"""Newton's steps from 0 to the maximum of the partial likelihood, and the terms that have none.

All is measured in a basis in which the information at 0 is the identity. A direction with no
information at 0 has none anywhere, and is left out. One whose information and score both fade is
endless: the likelihood rises along it for ever.
"""

from dataclasses import dataclass

import numpy as np

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.arrays import Array, norm
from tersefed_core.tables.inference.estimability import Fault
from tersefed_core.tables.survival.sums import Evaluation, Sums
from tersefed_core.tasks.agreement import Reached

_ROUNDING = 1e-11
"""Information that is so small a share of the sums it is the difference of is none."""
_FADED, _INVOLVED = 1e-8, 1e-6
_SETTLED, _STALLED = 1e-18, 1e-13
"""In squared standard errors, the most that a last step may promise, or each of the last two."""
_LONGEST, _ALIKE, _HASTE = 5.0, 0.2, 8.0
_MOST_TRIPS = 120


@dataclass(frozen=True)
class Maximum:
    first: Evaluation
    last: Evaluation
    settled: bool
    directions: Array
    """D, with DDᵀ the inverse information."""
    endless: Array
    """For each of them, whether it is."""
    faults: Array
    """But for those of the endless directions."""
    constant: Array
    """Whether a term is the same throughout each risk set."""


def maximise(sums: Sums, width: int, rows: int, weight: float, trips: int) -> Dialogue[Maximum]:
    """`weight` is that of all the `rows`."""
    first = best = yield from sums.evaluate(np.zeros(width))
    basis, faults, constant = _determined(first)
    basis, unit = basis * (weight / rows) ** 0.5, weight / rows
    last_step, last_promise, length = np.zeros(basis.shape[1]), np.inf, 1.0
    while True:
        sums.reached = Reached(best.point, norm(best.score) / weight, -best.value / weight)
        values, vectors, slopes, endless = _decompose(best, basis, unit)
        along = np.where(endless, 0, slopes / np.maximum(values, _FADED))
        step, promise = vectors @ along, float(slopes @ along)
        settled = promise <= _SETTLED or max(promise, last_promise) <= _STALLED
        if settled or sums.trips >= min(trips, _MOST_TRIPS):
            break
        # Along an endless direction every step is the same, and it would take twenty.
        alike = norm(step - last_step) < _ALIKE * norm(step)
        length = min(2 * length, _HASTE) if alike else 1.0
        change = length * basis @ step
        change *= min((_LONGEST + abs(best.point).max()) / abs(change).max(), 1)
        while sums.trips < min(trips, _MOST_TRIPS):
            trial = yield from sums.evaluate(best.point + change)
            if trial.value >= best.value - 1e-10 * (abs(best.value) + unit):
                best = trial
                break
            change, length = change / 2, 1.0
        last_step, last_promise = step, promise
        if best.is_cut:
            break
    best = yield from sums.exactly(best)
    values, vectors, _, endless = _decompose(best, basis, unit)
    directions = basis @ vectors / np.sqrt(unit * np.maximum(values, _FADED))
    return Maximum(first, best, settled and not best.is_cut, directions, endless, faults, constant)


def _determined(first: Evaluation) -> tuple[Array, Array, Array]:
    """A basis of the directions that have information, and the terms that the others involve."""
    roots = np.sqrt(np.where(first.squares > 0, first.squares, 1))
    scaled = first.information / roots / roots[:, None]
    values, vectors = np.linalg.eigh(scaled)
    flat = values < _ROUNDING
    faults = (np.linalg.norm(vectors[:, flat], axis=1) > _INVOLVED) * Fault.COLLINEAR
    faults[first.squares <= 0] = Fault.NEVER_VARIES
    basis = vectors[:, ~flat] / np.sqrt(values[~flat]) / roots[:, None]
    return basis, faults, scaled.diagonal() < _ROUNDING


def _decompose(found: Evaluation, basis: Array, unit: float) -> tuple[Array, Array, Array, Array]:
    """The information's eigenvalues and vectors, the score along them, and which are endless."""
    values, vectors = np.linalg.eigh(basis.T @ found.information @ basis / unit)
    slopes = found.score @ basis @ vectors / unit
    return values, vectors, slopes, (values < _FADED) & (abs(slopes) < 1000 * _FADED)
