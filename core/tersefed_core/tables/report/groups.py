"""Curves where counts of rows do not give them: with weights, or a target of numbers.

Both halves are here. The sites count their rows in the AUC's bins, and only then add up predictions
and outcomes, in groups of bins whose pooled counts reach the floor.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Sum, count
from tersefed_core.arrays import Array, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.floor import Floor
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.report.auc import SCORE_SUMS, grid_for, place_scores, sum_scores
from tersefed_core.tables.report.curves import (
    calibration_curve,
    join_bins,
    roc_curve,
    show_curves,
    tenths,
)

GROUP_TOPICS = _SPREAD, _COUNTS, _SUMS = "spread of scores", "rows in bins", "sums in groups"


def grouped_curves(
    family: Family, parts: Sequence[str], floor: int, point: Vector
) -> Dialogue[Document]:
    """The coordinator's half. `floor` is the highest --min-count, or for numbers --min-rows."""
    names, classes = ("rows", *SCORE_SUMS), 1 + family.labelled
    fields = dict.fromkeys(parts, Sum((len(names),)))
    found = (yield Query(_SPREAD, fields, Document(dict.fromkeys(parts)), point)).sums
    spreads = {part: dict(zip(names, own, strict=True)) for part, own in found.items()}
    grids = {part: grid_for(spreads[part], floor) for part in parts if spreads[part]["rows"]}
    if not grids:
        return Document()
    fields = {part: count((classes, own[0]), spreads[part]["rows"]) for part, own in grids.items()}
    first = yield Query(_COUNTS, fields, Document(grids), point)
    counts, starts = first.sums, {}
    for part in [part for part in grids if counts[part].sum(axis=1).min() >= max(floor, 1)]:
        steps = join_bins(counts[part], floor)
        rows = np.add.reduceat(counts[part].sum(axis=0), steps)
        starts[part] = steps if family.labelled else steps[tenths(rows)]
    if not starts:
        return Document()
    asked = {part: [grids[part], own.tolist()] for part, own in starts.items()}
    given = Document(asked, {part: counts[part].astype(np.int64) for part in starts})
    fields = {part: Sum((3, len(own))) for part, own in starts.items()}
    second = yield Query(_SUMS, fields, given, point)
    if second.sites != first.sites:
        return Document()
    rocs, calibrations = {}, {}
    for part, own in starts.items():
        weight, _, observed = sums = second.sums[part]
        if family.labelled:
            rocs[part] = roc_curve(np.array([np.maximum(weight - observed, 0), observed]))
        rows = np.add.reduceat(counts[part].sum(axis=0), own)
        calibrations[part] = calibration_curve(np.vstack([rows, sums]))
    return show_curves(rocs, calibrations)


def tell_groups(
    family: Family,
    parts: Mapping[str, tuple[Array, Rows]],
    topic: str,
    given: Document,
    floor: Floor,
) -> Reply:
    """A site's half. `parts` have their scores."""
    reply = {}
    for part, asked in given.fields.items():
        scores, rows = parts[part]
        if topic == _SPREAD:
            reply[part] = np.array([len(rows), *sum_scores(scores).values()])
        elif topic == _COUNTS:
            bins, size = place_scores(scores, *asked)[0], asked[0]
            cells = bins + size * rows.targets if family.labelled else bins
            reply[part] = np.bincount(cells, None, size << family.labelled).reshape(-1, size)
        else:
            grid, starts = asked
            pooled = np.add.reduceat(given.arrays[part].sum(axis=0), starts)
            least = floor.min_count if family.labelled else floor.min_rows
            if (
                starts[0]
                or min(np.diff(starts), default=1) < 1
                or pooled.min() < least * bool(rows)
            ):
                raise PacketError("it asks for sums over fewer rows than the site's floor")
            groups = np.searchsorted(starts, place_scores(scores, *grid)[0], "right") - 1
            reply[part] = _sum_groups(family, scores, rows, groups, len(starts))
    return reply


def _sum_groups(family: Family, scores: Array, rows: Rows, groups: Array, size: int) -> Array:
    """The weights, predictions and outcomes, in the data's own units."""
    # A loss's slope is the prediction less the outcome.
    values = rows.targets + np.array([[1], [0]]) * family.losses(scores.copy(), rows.targets)[1]
    if family.standardised:
        values = values * family.schema.target.scale + family.schema.target.origin
    return np.array(
        [np.bincount(groups, rows.weigh(v), size) for v in (np.ones(len(rows)), *values)]
    )
