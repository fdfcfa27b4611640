"""The sites' own estimates side by side, and how far they differ beyond chance."""

from collections.abc import Collection
from functools import partial

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query
from tersefed_core.arrays import Array
from tersefed_core.errors import listing
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.exhibits import Exhibit, shown
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.likelihood import count_contrasts
from tersefed_core.tables.inference.site_estimates import SITE_ESTIMATES, read_figures
from tersefed_core.tables.inference.summary import Conclusion, listed
from tersefed_core.tables.inference.wald import wald_table

_METHOD = (
    "The model was also fitted at each site alone. Heterogeneity between the sites' estimates was "
    "measured by Cochran's Q, I² and DerSimonian and Laird's τ²."
)


def compare_sites(
    design: Design, family: Family, faults: Array, trainers: Collection[str]
) -> Dialogue[Conclusion]:
    """`faults` are the pooled fit's."""
    shape = design.width, count_contrasts(design.schema.outputs)
    if not (order := listed(design, faults, intercepts=False)):
        return Conclusion(["There are no estimates by site, as the model has only an intercept."])
    totals = yield Query(SITE_ESTIMATES, {"own": PerSite(partial(read_figures, shape=shape))})
    told = {site: own for site, own in totals.per_site["own"].items() if site in trainers}
    sites, silent = list(trainers), np.full((2, *shape), np.nan)
    figures = np.array([told.get(site, silent) for site in sites])[:, :, order]
    values, errors = figures.transpose(1, 0, 3, 2).reshape(2, len(sites), -1)
    heads = {"term": np.tile(np.array(design.names, object)[order], shape[1])}
    if design.schema.outputs > 1:
        heads = {"label": np.array(design.schema.labels[1:], object).repeat(len(order))} | heads
    columns = {"site": np.array(sites, object)[:, None]} | heads
    columns |= wald_table(values, errors, None, family.ratio)
    estimates = Exhibit.of(
        "site_estimates",
        "Each site's own estimates",
        {name: np.broadcast_to(own, values.shape).T.ravel() for name, own in columns.items()},
        "A site gives no figure for a term that it cannot estimate, or that rests on too few rows.",
    )
    spread = Exhibit.of(
        "heterogeneity",
        "Heterogeneity between sites",
        heads | heterogeneity(values, errors),
        "I² is the share of the estimates' variance, from 0 to 1, that chance does not explain.",
    )
    notes = ["With the owners' consent, the coordinator saw each site's own estimates."]
    if gaps := [
        f"{site} ({count})"
        for site, count in zip(sites, np.isnan(values).sum(axis=1), strict=True)
        if count
    ]:
        notes.append(
            f"Some sites could not estimate, or withheld, some of their {values.shape[1]} "
            f"coefficients: {listing(gaps, most=20)}. The pooled fit has all of their rows."
        )
    return Conclusion(notes, shown(estimates, spread, methods=[_METHOD]))


def heterogeneity(values: Array, errors: Array) -> dict[str, Array]:
    """Of estimates by site and term, with NaN for none (DerSimonian and Laird, 1986)."""
    from scipy.special import chdtrc

    known = np.isfinite(values)
    with np.errstate(all="ignore"):
        weights, values = np.where(known, errors**-2.0, 0), np.where(known, values, 0)
        total, sites = weights.sum(axis=0), known.sum(axis=0)
        mean = (weights * values).sum(axis=0) / total
        q = np.where(sites > 1, (weights * (values - mean) ** 2).sum(axis=0), np.nan)
        excess = np.maximum(q - (sites - 1), 0)
        return {
            "sites": sites,
            "q": q,
            "p_value": chdtrc(sites - 1, q),
            "i_squared": excess / np.maximum(q, 1),
            "tau_squared": excess / (total - (weights**2).sum(axis=0) / total),
        }
