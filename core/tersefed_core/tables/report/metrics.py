"""A model's quality, from sums over rows. Both halves of the query are here."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query, Reply, Sum
from tersefed_core.arrays import Array, Tensors, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import listing
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.report.auc import auc, check_scores, count_scored, describe_scores
from tersefed_core.tasks.agreement import Findings, Metrics

METRICS = "metrics"
PARTS = ("train", "test")


def measure(family: Family, point: Vector) -> Dialogue[Findings]:
    """The coordinator's half. A site's own sums give its own metrics, and nothing pooled."""
    shape = len(PARTS), len(_names(family))
    own = PerSite(partial(_checked, shape))
    totals = yield Query(METRICS, {"sums": Sum(shape), "own": own}, point=point)
    reports: dict[str, Document] = totals.per_site["own"]
    pooled = _metrics(family, totals.sums["sums"], list(reports.values()))
    by_site = {site: _metrics(family, own.arrays["sums"], [own]) for site, own in reports.items()}
    return Findings(pooled, by_site, _remarks(family, reports))


def tell_metrics(family: Family, parts: Mapping[str, tuple[Array, Array]], min_count: int) -> Reply:
    """A site's half, from the scores and the targets of each part that it has."""
    names, schema = _names(family), family.schema
    sums, arrays = np.zeros((len(PARTS), len(names))), Tensors()
    for part, (scores, targets) in parts.items():
        own = {"rows": len(targets), "loss": family.loss(scores.copy(), targets)[0]}
        tallies = own | dict(family.tally(scores, targets, min_count))
        sums[PARTS.index(part)] = [tallies[name] for name in names]
        if len(schema.labels) == 2:
            told = describe_scores(scores[0], targets, min_count)
            arrays |= Document(arrays=told).nested_arrays(part)
    return {"sums": sums, "own": Document(arrays=arrays | {"sums": sums})}


def _names(family: Family) -> tuple[str, ...]:
    """The scores of the objective `auc` are no log-odds, so they have only an AUC."""
    return ("rows",) if family.schema.form == "auc" else ("rows", "loss", *family.tallies)


def _checked(shape: tuple[int, int], report: Document) -> Document:
    sums = report.arrays.get("sums")
    if sums is None or sums.shape != shape or (sums[:, 0] < 0).any():
        raise ValueError("its report lacks the sums for the metrics")
    if not all(np.isfinite(array).all() for array in report.arrays.values()):
        raise ValueError("its report is not finite")
    for part in PARTS:
        check_scores(report.arrays_under(part))
    return report


def _metrics(family: Family, sums: Array, reports: Sequence[Document]) -> Metrics:
    named: Metrics = {}
    for part, row in zip(PARTS, sums.tolist(), strict=True):
        if not (own := dict(zip(_names(family), row, strict=True)))["rows"]:
            continue
        metrics, baselines = family.metrics(own) if "loss" in own else ({}, {})
        if (area := auc([report.arrays_under(part) for report in reports])) is not None:
            metrics["auc"], baselines["auc"] = area, 0.5
        named |= {f"{part}_{name}": value for name, value in metrics.items()}
        named |= {f"baseline_{part}_{name}": value for name, value in baselines.items()}
    return named


def _remarks(family: Family, reports: Mapping[str, Document]) -> list[str]:
    """What the metrics do not say by themselves."""
    if len(labels := family.schema.labels) != 2:
        return []
    notes = [f"The positive class is '{labels[1]}'."]
    if short := [site for site, report in reports.items() if _lacks_a_class(report)]:
        notes.append(
            f"AUC and recall leave out a class of fewer than --min-count rows at {listing(short)}."
        )
    return notes


def _lacks_a_class(report: Document) -> bool:
    scored = [count_scored(report.arrays_under(part)) for part in PARTS]
    return bool((report.arrays["sums"][:, 0] > scored).any())
