"""Whether the groups differ: R's default tests, and standardised mean differences (SMD).

Groups and levels with no values take no part. The SMD of several groups is the mean over all pairs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr

from tersefed_core.arrays import Array
from tersefed_core.tables.describe import fisher
from tersefed_core.tables.describe.withholding import Ranges

WELCH, WELCH_ANOVA = "Welch's t", "Welch's ANOVA"
CHI_SQUARED, YATES = "chi-squared", "chi-squared, Yates"
FISHER, SIMULATED = "Fisher's exact", "Fisher's, simulated"
_EXPECTED = 5
_MOST_TABLES, _MOST_TRIED = 256, 20_000
"""Of the tables that fit some ranges: those that are tested, and those that are looked at."""


@dataclass(frozen=True)
class Comparison:
    test: str = ""
    p_value: float | None = None
    smd: float | None = None
    statistic: float | None = None
    df: float | None = None
    denominator_df: float | None = None


def compare_means(sizes: Array, means: Array, deviations: Array) -> Comparison:
    """As `t.test` and `oneway.test`, which assume no equal variances."""
    sizes, means, variances = (own[sizes > 0] for own in (sizes, means, deviations**2))
    if (groups := len(sizes)) < 2 or sizes.min() < 2:
        return Comparison()
    one, other = np.triu_indices(groups, 1)
    if not (pooled := (variances[one] + variances[other]) / 2).all():
        return Comparison()
    smd, errors = (
        float(np.mean(abs(means[one] - means[other]) / np.sqrt(pooled))),
        variances / sizes,
    )
    if groups == 2:
        t = (means[0] - means[1]) / sqrt(errors.sum())
        df = 1 / ((errors / errors.sum()) ** 2 / (sizes - 1)).sum()
        return Comparison(WELCH, 2 * stdtr(df, -abs(t)), smd, t, df)
    if not errors.all():
        return Comparison(smd=smd)
    shares = 1 / errors / (1 / errors).sum()
    spread = ((1 - shares) ** 2 / (sizes - 1)).sum() / (groups**2 - 1)
    between = ((means - shares @ means) ** 2 / errors).sum() / (groups - 1)
    f, df = between / (1 + 2 * (groups - 2) * spread), 1 / (3 * spread)
    return Comparison(WELCH_ANOVA, fdtrc(groups - 1, df, f), smd, f, groups - 1, df)


def compare_counts(table: Array, among: int = 1) -> Comparison:
    """Of levels by groups: as `chisq.test`, or as `fisher.test` where that would warn.

    A table that is one `among` several gets its share of the work, and no simulated test.
    """
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2:
        return Comparison()
    smd = _smd(table / table.sum(axis=0))
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    if expected.min() < _EXPECTED:
        p_value = fisher.exact(table, fisher.ROOM // among)
        if p_value is None and among == 1:
            return Comparison(SIMULATED, fisher.simulated(table), smd)
        return Comparison(FISHER, p_value, smd)
    gaps, df = abs(table - expected), (len(table) - 1) * (table.shape[1] - 1)
    statistic = float((np.maximum(gaps - 0.5 * (df == 1), 0) ** 2 / expected).sum())
    return Comparison(YATES if df == 1 else CHI_SQUARED, chdtrc(df, statistic), smd, statistic, df)


def compare_ranges(ranges: Ranges, sizes: Array, levels: int) -> Sequence[Comparison]:
    """For every table that fits what is shown, on its first `levels`. None if they are too many.

    The true table's own p-value would give its withheld cells back. These rest on no such cell.
    """
    tables = _tables_within(ranges, sizes)
    if tables is None or len(tables) > _MOST_TABLES:
        return []
    found = []
    for table in tables:
        found.append(compare_counts(table[:levels], len(tables)))
        if found[-1].p_value is None:
            return []
    return found


def _smd(shares: Array) -> float | None:
    """The Mahalanobis distance between two groups' shares of the levels."""
    own = shares[1:].T
    covariances = own[:, :, None] * (np.eye(own.shape[1]) - own[:, None, :])
    one, other = np.triu_indices(len(own), 1)
    gaps, pooled = (own[one] - own[other])[:, :, None], (covariances[one] + covariances[other]) / 2
    solved = np.linalg.pinv(pooled, 1e-12, hermitian=True) @ gaps
    if not np.allclose(pooled @ solved, gaps):  # two groups have no level in common
        return None
    return float(np.sqrt(np.maximum((gaps * solved).sum(axis=(1, 2)), 0)).mean())


def _tables_within(ranges: Ranges, sizes: Array) -> Array | None:
    """`ranges` ends with the overall column, and `sizes` are the groups' rows."""
    low, high, overall = ranges.low[:, :-1], ranges.high[:, :-1], ranges[:, -1]
    tables, room = low[None].copy(), high - low
    for group, level in np.argwhere(room.T):
        spare, room[level, group] = room[level, group], 0
        in_group = sizes[group] - tables[:, :, group].sum(axis=1)
        in_level = tables[:, level].sum(axis=1)
        least = np.maximum(
            np.maximum(in_group - room[:, group].sum(), 0),
            overall.low[level] - in_level - room[level].sum(),
        )
        most = np.minimum(np.minimum(in_group, spare), overall.high[level] - in_level)
        choices = np.maximum(most - least + 1, 0)
        if choices.sum() > min(_MOST_TRIED, 2**22 // low.size):
            return None
        parents, added = fisher.branch(least, choices)
        tables = tables[parents]
        tables[:, level, group] += added
    return tables
