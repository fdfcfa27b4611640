"""What a result says of the random intercept: its variance, its test, notes and methods."""

from math import erfc, exp, log1p, pi, sqrt

from numpy.typing import ArrayLike

from tersefed_core.documents import Document
from tersefed_core.tables.exhibits import Exhibit, shown
from tersefed_core.tables.mixed.groups import Census
from tersefed_core.tables.mixed.search import Estimate
from tersefed_core.tables.settings import SITE, TableSettings

FEW_GROUPS = 10
_VAST_VARIANCE = 25.0
_QUARTILE = 0.6744897501960817
"""Of the standard normal distribution."""
_SINGULAR = (
    "Singular fit: the variance between groups is estimated as 0. The groups differ no more than "
    "chance makes them, and the coefficients and standard errors are those with no random "
    "intercept."
)
_FEW = (
    "With {} groups the variance between them is poorly known. Intervals are then too narrow for "
    "the intercept and for terms that differ mostly between groups."
)
_VAST = (
    "The groups' intercepts have a standard deviation of over 5, so most groups are nearly all of "
    "one class. Laplace's approximation is poor there: do not rely on the variance or the "
    "standard errors."
)
POPULATION = "The metrics and predictions are at the population level: each group's intercept is 0."


def statistics(
    kind: str, ratio: str | None, census: Census, best: Estimate, plain: Estimate
) -> dict[str, float]:
    """Further rows of the exhibit `fit`."""
    v, test = best.variance, max(2 * (plain.value - best.value), 0.0)
    # A row's own variance on the scale of the link (Nakagawa, Johnson and Schielzeth, 2017).
    own = {"linear": 1.0, "logistic": pi**2 / 3}.get(kind) or log1p(census.weight / census.targets)
    rows = {"groups": census.groups, "icc": v / (v + own)}
    if ratio:
        rows[f"median_{ratio}"] = exp(min(_QUARTILE * sqrt(2 * v), 700))
    # Half of χ²₁'s tail, as 0 is the variance's bound.
    p_value = erfc(sqrt(test / 2)) / 2 if v else 1.0
    return rows | {"random_intercept_chi_squared": test, "random_intercept_p_value": p_value}


def components(settings: TableSettings, best: Estimate, scale: float) -> Document:
    """The exhibit `random_effects` and the methods. `scale` is that of a linear model's target."""
    linear, name = settings.kind == "linear", str(settings.random_intercept)
    residual = best.dispersion * scale**2
    variances = [best.variance * residual, *[residual] * linear]
    columns: dict[str, ArrayLike] = {
        "component": [name, *["(residual)"] * linear],
        "variance": variances,
        "standard_deviation": [*map(sqrt, variances)],
    }
    caption = "The variance of the groups' intercepts" + (
        ", and the residual variance within groups." if linear else ", on the scale of the link."
    )
    groups = "site" if name == SITE else f"value of {name} within a site"
    how = "restricted maximum likelihood" if linear else "maximum likelihood"
    methods = [
        f"The model had a normally distributed random intercept for each {groups}, and was fitted "
        f"by {how}{'' if linear else ' with the Laplace approximation'}.",
        "Each site integrated out the intercepts of its own groups.",
    ]
    if not best.variance:
        methods.append("The variance of the intercepts was estimated as zero (a singular fit).")
    return shown(Exhibit.of("random_effects", "Random effects", columns, caption), methods=methods)


def describe_groups(name: str | None, census: Census) -> str:
    if name == SITE:
        return f"Each of the {census.groups:,} sites that train has a random intercept."
    singles = f", {census.singles:,} of them with one row" * bool(census.singles)
    return (
        f"The random intercept has {census.groups:,} groups by '{name}'{singles}. Groups are taken "
        "to lie within sites: a value that two sites have makes two groups."
    )


def warnings(kind: str, census: Census, best: Estimate) -> list[str]:
    few = [_FEW.format(census.groups)] * (census.groups < FEW_GROUPS)
    vast = [_VAST] * (kind == "logistic" and best.variance > _VAST_VARIANCE)
    return [_SINGULAR] * (not best.variance) + few + vast
