"""A model's quality. Both halves of the query are here.

The pooled metrics come from sums. A site works out its own, and sends those that keep its floor.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from tersefed_core.aggregation.fields import Dialogue, OwnFigures, PerSite, Query, Reply, Sum
from tersefed_core.arrays import Array, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import listing
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.report.auc import (
    SCORE_SUMS,
    Scored,
    ordered_pairs,
    pooled_ranking,
    sum_scores,
)
from tersefed_core.tables.report.curves import curves
from tersefed_core.tables.report.groups import grouped_curves
from tersefed_core.tables.schema.schema import Fields
from tersefed_core.tasks.agreement import Findings
from tersefed_core.tasks.metrics import Metrics

METRICS = "metrics"
PARTS = ("train", "test")
Figures = dict[
    Annotated[str, Field(pattern="^[a-z0-9_]{1,20}$")],
    Annotated[list[float], Field(min_length=1, max_length=2)],
]
"""Each metric of the model, and then of the baseline."""
_OF_CLASSES = 2.0**-36, 2.0**36
"""The precision and the size of sums over rows that have labels."""


class Own(Fields):
    parts: dict[Annotated[str, Field(pattern="^(train|test|cv)$")], Figures] = Field(
        default_factory=dict
    )
    short: bool = False
    """Whether a class under the floor keeps some metrics back."""


def measure(
    family: Family,
    point: Vector,
    floor: int,
    roles: Collection[str],
    parts: Sequence[str] = PARTS,
) -> Dialogue[Findings]:
    """The coordinator's half. `floor` is the highest --min-count, and `roles` the `quantities`."""
    names, labels = _names(family), family.schema.labels
    field = Sum((len(parts), len(names)), _OF_CLASSES if labels and not roles else None)
    told = PerSite(lambda own: Own.model_validate(own.fields))
    totals = yield Query(METRICS, {"sums": field, "own": told}, point=point)
    rows = zip(parts, totals.sums["sums"].tolist(), strict=True)
    sums = {part: dict(zip(names, row, strict=True)) for part, row in rows if row[0]}
    pooled = {part: _figures(family, own, roles) for part, own in sums.items()}
    sites: dict[str, Own] = totals.per_site["own"]
    notes, extras = [], Document()
    if len(labels) == 2:
        notes.append(f"The positive class is '{labels[1]}'.")
    if "weights" in roles:
        notes.append(f"The metrics are weighted{', so there is no AUC' * (len(labels) == 2)}.")
        for figures in pooled.values():
            figures.pop("recall", None)  # weights hide how few rows a class has
        if len(labels) == 2:
            extras = yield from grouped_curves(family, [*sums], floor, point)
    elif len(labels) == 2:
        for part, own in list(sums.items()):
            if min(own["positives"], own["rows"] - own["positives"]) < max(floor, 1):
                notes.append(
                    f"There is no {part} AUC or recall: a class has fewer than --min-count rows."
                )
                del sums[part]
                pooled[part].pop("recall", None)
        ranked = yield from pooled_ranking(sums, floor, point)
        extras = curves(ranked, floor, chances=family.schema.form != "auc")
        for name, ranking in ranked.items():
            pooled[name]["auc"] = [ranking.area, 0.5]
    if short := [site for site, own in sites.items() if own.short]:
        notes.append(
            f"A class has fewer than --min-count rows at {listing(short)}, so some of the "
            "metrics by site are withheld. The pooled metrics count every row."
        )
    by_site = {site: _named(own.parts) for site, own in sites.items()}
    return Findings(_named(pooled), by_site, notes, extras)


def tell_metrics(
    family: Family,
    parts: Scored,
    min_count: int,
    roles: Collection[str] = (),
    prior_weights: Mapping[str, Array | None] | None = None,
) -> Reply:
    """A site's half. The prior weights go by part."""
    names, classes = _names(family), len(family.schema.labels)
    sums, told, short = np.zeros((len(parts), len(names))), {}, False
    for place, (part, (scores, targets)) in enumerate(parts.items()):
        if not len(targets):
            continue
        prior = prior_weights[part] if prior_weights else None
        own = {"rows": len(targets) if prior is None else float(prior.sum())}
        own["loss"] = family.loss(scores.copy(), targets, prior)[0]
        own |= family.tally(scores, targets, prior) | (sum_scores(scores) if classes == 2 else {})
        sums[place], figures = [own[name] for name in names], _figures(family, own, roles)
        counts: Array = np.bincount(targets, minlength=classes) if classes else np.zeros(0)
        if ((counts > 0) & (counts < min_count)).any():
            # A baseline counts the classes' rows. Of two classes, the accuracy can as well.
            short, figures = True, {n: pair[:1] for n, pair in figures.items() if classes > 2}
        elif classes == 2 and counts.all() and prior is None:
            figures["auc"] = [ordered_pairs(scores, targets) / counts.prod(), 0.5]
        told[part] = {name: [float(f"{x:.8g}") for x in pair] for name, pair in figures.items()}
    return {"sums": sums, "own": OwnFigures({"parts": told} | ({"short": True} if short else {}))}


def _names(family: Family) -> tuple[str, ...]:
    """The scores of the objective `auc` are no log-odds, so they have only an AUC."""
    if family.schema.form == "auc":
        return "rows", "positives", *SCORE_SUMS
    return "rows", "loss", *family.tallies, *SCORE_SUMS * (len(family.schema.labels) == 2)


def _figures(family: Family, sums: Mapping[str, float], roles: Collection[str]) -> Figures:
    """The baseline knows no weights and no offset, so with those it would flatter the model."""
    model, baseline = ({}, {}) if family.schema.form == "auc" else family.metrics(sums)
    return {name: [own] if roles else [own, baseline[name]] for name, own in model.items()}


def _named(parts: Mapping[str, Figures]) -> Metrics:
    return {
        f"{prefix}{part}_{name}": pair[place]
        for part, figures in parts.items()
        for place, prefix in enumerate(("", "baseline_"))
        for name, pair in figures.items()
        if place < len(pair)
    }
