"""What the rows' residuals say at the optimum: Pearson's χ², and the meat of a sandwich."""

from collections.abc import Collection, Iterator

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, Query, Reply, Sum
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.inference.likelihood import Likelihood
from tersefed_core.tables.inference.newton import Fit
from tersefed_core.tables.inference.sandwich import meat_fields, tell_meat
from tersefed_core.tables.inference.sums import SiteRows, whole

RESIDUALS = "residuals"
_OVERDISPERSED, _SURE = 1.2, 0.01


def sum_residuals(fit: Fit, robust: bool, trainers: Collection[str]) -> Dialogue[dict[str, Array]]:
    fields = {"pearson": Sum((1,))} | (meat_fields(fit.directions.shape[1]) if robust else {})
    given = Document(arrays={"basis": fit.directions} if robust else {})
    return whole(Query(RESIDUALS, fields, given, fit.point.ravel()), trainers)


def tell_residuals(site: SiteRows, family: Family, point: Array, given: Document) -> Reply:
    likelihood, basis = Likelihood(site, family), given.arrays.get("basis")
    point, pearson = point.reshape(site.design.size, -1), np.zeros(1)
    for rows, least in () if family.bound else likelihood.blocks():
        scores = likelihood.scores(rows, point)
        variances = family.variances(scores)[0, 0] + least
        pearson += rows.weigh(family.losses(scores, rows.targets)[1][0] ** 2 / variances).sum()
    if basis is None:
        return {"pearson": pearson}

    def gradients() -> Iterator[Array]:
        for rows, least in likelihood.blocks():
            moves = likelihood.moves(rows.dense(), basis)
            slopes = likelihood.loss(likelihood.scores(rows, point), rows, least)[1]
            yield np.einsum("kr,krd->rd", slopes[-len(moves) :], moves)

    meat = tell_meat(gradients(), site.rows.roles.get("cluster"), basis.shape[1])
    return {"pearson": pearson, **meat}


def overdispersion(pearson: float, freedom: int) -> list[str]:
    """A note, if the counts surely vary more than their model allows."""
    from scipy.special import chdtrc

    if not freedom or pearson < _OVERDISPERSED * freedom or chdtrc(freedom, pearson) > _SURE:
        return []
    return [
        f"Overdispersion: the counts vary {pearson / freedom:.3g} times as much as a Poisson model "
        'allows, so its standard errors are too small. Set task.errors = "robust".'
    ]
