"""ROC and calibration curves, from the bins of scores that the pooled AUC has counted anyway.

Neighbouring bins are joined until a curve shows no count under the floor. The groups of a
calibration curve are whole steps of the ROC curve, so the two together show none either.
"""

from collections.abc import Mapping

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.exhibits import Exhibit, shown
from tersefed_core.tables.report.auc import Ranking

_GROUPS = 10
Curve = dict[str, Array]


def curves(ranked: Mapping[str, Ranking], floor: int, chances: bool = True) -> Document:
    """`chances` says whether the scores are log-odds."""
    rocs, calibrations = {}, {}
    for part, own in ranked.items():
        steps, rows = join_bins(own.counts, floor), own.counts.sum(axis=0)
        rocs[part] = roc_curve(np.add.reduceat(own.counts, steps, axis=1))
        expected = rows * np.exp(-np.logaddexp(0, -own.scores))
        sums = np.add.reduceat(np.vstack([rows, rows, expected, own.counts[1]]), steps, axis=1)
        calibrations[part] = calibration_curve(sums)
    return show_curves(rocs, calibrations if chances else {})


def show_curves(rocs: Mapping[str, Curve], calibrations: Mapping[str, Curve]) -> Document:
    roc = "Each step joins rows with similar scores, so its area is a little under the AUC."
    calibration = "The mean outcome against the mean prediction, in groups of similar predictions."
    return shown(
        *_by_part("roc", "ROC curve", rocs, roc),
        *_by_part("calibration", "Calibration", calibrations, calibration),
    )


def join_bins(counts: Array, floor: int) -> Array:
    """The first bin of each group, in which each row of `counts` sums to 0 or reaches `floor`."""

    def keeps_floor(group: Array) -> bool:
        sums = group.sum(axis=1)
        return bool(sums.any() and ((sums == 0) | (sums >= floor)).all())

    starts = [0]
    for end in range(1, counts.shape[1]):
        if keeps_floor(counts[:, starts[-1] : end]):
            starts.append(end)
    while len(starts) > 1 and not keeps_floor(counts[:, starts[-1] :]):
        starts.pop()
    return np.array(starts)


def roc_curve(classes: Array) -> Curve:
    """From the negatives and the positives in each step, the lowest scores first."""
    above = np.pad(classes[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0)))
    rates = above / above[:, -1:]
    return {"false_positive_rate": rates[0], "true_positive_rate": rates[1]}


def tenths(rows: Array) -> Array:
    """The first step of each of about ten groups of equally many rows."""
    middles = (np.cumsum(rows) - rows / 2) / rows.sum()
    firsts: Array = np.unique((middles * _GROUPS).astype(int), return_index=True)[1]
    return firsts


def calibration_curve(sums: Array) -> Curve:
    """From each step's rows, their weight, and their sums of predictions and of outcomes."""
    rows, weight, expected, observed = np.add.reduceat(sums, tenths(sums[0]), axis=1)
    counted = rows.round().astype(int)
    return {"predicted": expected / weight, "observed": observed / weight, "rows": counted}


def _by_part(name: str, title: str, parts: Mapping[str, Curve], caption: str) -> list[Exhibit]:
    columns: dict[str, list[object]] = {}
    for part, curve in parts.items():
        length = len(next(iter(curve.values())))
        for head, values in {"part": np.full(length, part), **curve}.items():
            columns.setdefault(head, []).extend(values.tolist())
    cells = {head: np.array(own, object) for head, own in columns.items()}
    return [Exhibit.of(name, title, cells, caption)] if parts else []
