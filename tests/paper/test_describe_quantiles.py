"""Pooled quantiles: their values, their trips, and what their queries show."""

import numpy as np
import pytest

from tersefed_core.aggregation.fields import Totals
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError
from tersefed_core.tables.schema.quantiles import (
    QUANTILES,
    pooled_quantiles,
    sorted_keys,
    tell_quantiles,
)

QUARTILES = [0.25, 0.5, 0.75]
TYPICAL = {
    "age": lambda r, n: r.normal(62, 11, n).round(),
    "bmi": lambda r, n: r.lognormal(3.2, 0.2, n).round(1),
    "flag": lambda r, n: 1.0 * (r.random(n) < 0.3),
    "mostly zero": lambda r, n: r.poisson(0.7, n) * 1.0,
    "log of ties": lambda r, n: np.log(r.integers(1, 200, n)),
    "year": lambda r, n: r.integers(1995, 2020, n) * 1.0,
}
SMOOTH = {
    "normal": lambda r, n: r.normal(size=n),
    "skewed": lambda r, n: r.lognormal(0, 2, n),
    "tiny": lambda r, n: r.gamma(2, 1e-200, n),
    "huge": lambda r, n: -r.gamma(2, 1e200, n),
    "clock": lambda r, n: 1.7e9 + r.random(n),
    "cauchy": lambda r, n: r.standard_cauchy(n),
}
HARD = {
    "outliers": lambda r, n: np.append(r.normal(5, 1, n - 2), [1e300, -1e300]),
    "any bits": lambda r, n: r.choice([-1, 1], n) * 10 ** r.uniform(-320, 308, n),
    "neighbours": lambda r, n: 1 + r.integers(0, 7, n) * 2.0**-52,
    "two heaps": lambda r, n: r.choice([1e-9, 1e9], n) * (1 + 1e-9 * r.random(n)),
    "signs": lambda r, n: r.choice([-2.0, -0.0, 0.0, 2.0], n),
}


def pool(samples, wanted, sites=3):
    """The quantiles, and each query with its sums. Site m has every third row from the mth."""
    dialogue, totals, heard = pooled_quantiles(wanted), None, []
    try:
        while True:
            query = dialogue.send(totals)
            replies = [
                tell_quantiles(lambda n, m=m: sorted_keys(samples[n][m::sites]), query.given)
                for m in range(sites)
            ]
            sums = {name: sum(1.0 * own[name] for own in replies) for name in query.fields}
            for name, field in query.fields.items():
                assert sums[name].shape == field.shape and sums[name].max() <= field.within[1]
            heard.append((query, sums))
            totals = Totals(sums, {}, [])
    except StopIteration as done:
        return done.value, heard


def type_7(values, chance):
    ordered, index = np.sort(values), 1 + (len(values) - 1) * chance
    lower, upper = ordered[int(np.floor(index)) - 1], ordered[int(np.ceil(index)) - 1]
    return lower if lower == upper else (1 - index % 1) * lower + index % 1 * upper


@pytest.mark.parametrize("rows", [2, 3, 11, 228, 5000])
def test_every_bit_is_right_on_any_values(rows):
    random, chances = np.random.default_rng(rows), [0, 0.01, 0.25, 1 / 3, 0.5, 0.75, 0.95, 1]
    samples = [make(random, rows) for make in (TYPICAL | SMOOTH | HARD).values()]
    found, heard = pool(samples, [chances] * len(samples))
    assert [own.tolist() for own in found] == [[type_7(x, p) for p in chances] for x in samples]
    assert len(heard) <= 18


@pytest.mark.slow
def test_they_are_those_of_r(r):
    lung = r.frame("survival::lung")[["time", "age", "meal.cal", "wt.loss"]]
    theirs = r(
        'unname(lapply(survival::lung[c("time", "age", "meal.cal", "wt.loss")], '
        "quantile, 0:7 / 7, na.rm = TRUE, names = FALSE))"
    )
    found, _ = pool(list(lung.to_numpy(float).T), [np.arange(8) / 7] * 4)
    assert np.array(found) == pytest.approx(np.array(theirs), rel=1e-14)


def test_empty_single_and_infinite_samples():
    samples = [np.array([np.nan]), np.array([-4.5]), np.array([-np.inf, 1, 2, np.inf, np.inf])]
    found, _ = pool(samples, [[0, 0.5, 1]] * 3)
    np.testing.assert_equal(found, [[np.nan] * 3, [-4.5] * 3, [-np.inf, 2, np.inf]])
    assert pool([], []) == ([], [])


@pytest.mark.parametrize("rows", [300, 100_000])
@pytest.mark.parametrize(("kinds", "trips"), [(TYPICAL, 4), (SMOOTH, 6)])
def test_few_trips(rows, kinds, trips):
    samples = [make(np.random.default_rng(1), rows) for make in kinds.values()]
    assert len(pool(samples, [[0, *QUARTILES, 1]] * len(samples))[1]) <= trips


@pytest.mark.parametrize("chances", [QUARTILES, [0, 1]])
def test_the_counts_do_not_change_with_the_shape_of_a_tail(chances):
    """Twenty rows below the sites' largest move, and keep the sums of keys and of squared keys."""
    values = np.sort(np.random.default_rng(0).uniform(64, 128, 3000) ** 0.2 * 28)
    values[-23:-3], values[-3:] = 100, [125, 126, 127]
    heard = []
    for shifts in ([0, 12, 15], [3, 6, 18]):  # equal sums, and equal sums of squares
        values[-23:-5] = 100 + np.repeat(shifts, 6)
        heard.append([(query.given.arrays, sums) for query, sums in pool([values], [chances])[1]])
    np.testing.assert_equal(*heard)


def test_a_site_refuses_a_fine_histogram():
    probe = np.array([[0, 0, 0, 1 << 62, 16, 0, 1 << 62, 5000]])
    with pytest.raises(PacketError, match="too many cuts"):
        tell_quantiles(lambda _: sorted_keys([1.0]), Document({}, {QUANTILES: probe}))


def test_rows_that_change_midway_stop_the_search():
    dialogue, values = pooled_quantiles([[0.5]]), np.arange(100.0)
    query = next(dialogue)
    query = dialogue.send(
        Totals(tell_quantiles(lambda _: sorted_keys(values), query.given), {}, [])
    )
    with pytest.raises(InputError, match="rows changed"):
        dialogue.send(
            Totals(tell_quantiles(lambda _: sorted_keys(values[:90]), query.given), {}, [])
        )
