"""Each site's own fit. It leaves by name, so only a job that has its owner's consent may ask.

A site holds the pooled fit's dialogue with itself, and sends what rests on enough of its rows.
"""

from dataclasses import replace

import numpy as np

from tersefed_core.aggregation.fields import Query, Reply
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import PacketError
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.conclusion import answer, count_coefficients, infer, solve
from tersefed_core.tables.inference.likelihood import Likelihood, count_contrasts
from tersefed_core.tables.inference.newton import MOST_ROUNDS, Fit
from tersefed_core.tables.inference.summary import contrasts
from tersefed_core.tables.inference.sums import ALONE, SiteRows, alone
from tersefed_core.tables.settings import SITE, TableSettings

SITE_ESTIMATES = "site estimates"
MAX_ESTIMATES = 200
_ROWS_PER_COEFFICIENT = 3
"""A model with fewer rows than this for each comes close to repeating them."""


def tell_site_estimates(
    pooled: Design, family: Family, settings: TableSettings, rows: Rows, floor: int
) -> Reply:
    """Coefficients and errors, by feature and contrast. An error of 0 stands for no estimate."""
    design = Design(pooled.schema.model_copy(update={"site_intercepts": False}))
    if not settings.site_estimates or count_coefficients(design) > MAX_ESTIMATES:
        raise PacketError("it asks for the site's own estimates, which the job does not")
    if settings.cluster == SITE:
        settings = settings.model_copy(update={"cluster": None, "errors": "robust"})
        rows = replace(rows, roles={n: own for n, own in rows.roles.items() if n != "cluster"})
    figures = np.zeros((2, design.width, count_contrasts(design.schema.outputs)))
    if _is_enough(design, family, rows, floor):
        figures = _estimate(SiteRows(design, rows, ALONE), family, settings, floor)
    return {"own": Document(arrays={"figures": figures})}


def _is_enough(design: Design, family: Family, rows: Rows, floor: int) -> bool:
    if family.labelled:
        counts = np.bincount(rows.targets, minlength=len(design.schema.labels))
    else:
        counts = np.array([len(rows) if family.quadratic else np.count_nonzero(rows.targets)])
    clusters = rows.roles.get("cluster")
    return (
        counts.min() >= max(floor, 1)
        and len(rows) >= _ROWS_PER_COEFFICIENT * count_coefficients(design)
        and (clusters is None or len(np.unique(clusters)) > 1)
    )


def _estimate(site: SiteRows, family: Family, settings: TableSettings, floor: int) -> Array:
    design, rows = site.design, {ALONE: len(site.rows)}
    start = design.layout.zeros()

    def reply(query: Query) -> Reply:
        point = start if query.point is None else query.point
        return answer(site, family, point, query.topic, query.given)

    solution = alone(solve(design, family, settings, rows, start, MOST_ROUNDS), reply)
    errors = alone(infer(design, family, settings, rows, solution), reply).extras.arrays
    assert solution.fit
    values = contrasts(design.to_units(solution.fit.point))
    figures = np.array([values, errors["standard_errors"]])[:, : design.width]
    shown = np.isfinite(figures).all(axis=0) & ~_is_rare(design, site.rows, floor)[:, None]
    shown &= _effective_rows(site, family, solution.fit) >= floor - 1e-6
    return np.where(shown, figures, 0)


def _is_rare(design: Design, rows: Rows, floor: int) -> Array:
    """The features that set fewer than `floor` rows apart, or whose reference level does."""
    usual = np.median(rows[: 2 * floor + 1].dense()[:, :-1], axis=0)
    unusual, references = np.zeros(design.width), np.zeros(design.width)
    for block in rows.blocks:
        x = block.dense()[:, :-1]
        unusual += (x != usual).sum(axis=0)
        for places in (own for own in design.terms.values() if own.stop - own.start > 1):
            references[places] += (~x[:, places].any(axis=1)).sum()
    return np.asarray((unusual < floor) | ((references > 0) & (references < floor)))


def _effective_rows(site: SiteRows, family: Family, fit: Fit) -> Array:
    """Kish's (Σa²)²/Σa⁴, where a is how far a row's residual moves a coefficient.

    That finds the few rows behind a cell of an interaction, or behind a far value.
    """
    design, likelihood = site.design, Likelihood(site, family)
    count = count_contrasts(design.schema.outputs)
    loadings = fit.directions.reshape(count, design.size, -1)[:, : design.width]
    loadings = loadings / np.maximum(np.linalg.norm(loadings, axis=2, keepdims=True), 1e-300)
    squares, fourths = np.zeros((2, count, design.width))
    for rows, _ in likelihood.blocks():
        variances = rows.weigh(family.variances(likelihood.scores(rows, fit.point)).diagonal().T)
        pulls = likelihood.moves(rows.dense(), fit.directions) @ loadings.swapaxes(1, 2)
        shares = pulls**2 * variances[-count:, :, None]
        squares += shares.sum(axis=1)
        fourths += np.square(shares).sum(axis=1)
    return np.asarray(squares**2 / np.maximum(fourths, 1e-300)).T


def read_figures(document: Document, shape: tuple[int, int]) -> Array:
    """At the coordinator, with NaN for no estimate."""
    figures = document.arrays.get("figures")
    if figures is None or figures.shape != (2, *shape) or not np.isfinite(figures).all():
        raise ValueError("its estimates do not fit the model")
    return np.where(figures[1] > 0, figures, np.nan)
