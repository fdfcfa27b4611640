"""Masked sums against exact fractions, with true keys and masks and no run around them."""

import itertools
from fractions import Fraction
from functools import cache
from math import floor, hypot, ldexp

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.sparse.csgraph import connected_components

from tersefed_core.aggregation.fields import Coded, Extreme, Forecast, Norm, Rounded, Sum, count
from tersefed_core.aggregation.gauge import Gauge, Scale
from tersefed_core.aggregation.masked_sum import MaskedSum
from tersefed_core.aggregation.terms import Attempt, seal, terms_of
from tersefed_core.codecs import make_codec
from tersefed_core.codecs.codec import Space
from tersefed_core.coordinator.cards import Roster
from tersefed_core.coordinator.collectors import Opening
from tersefed_core.errors import NonFiniteError
from tersefed_core.masking import spread
from tersefed_core.masking.cohort import is_connected, neighbours
from tersefed_core.masking.keyring import Keyring
from tersefed_core.masking.masks import Masks
from tersefed_core.masking.windows import TILE, Window, guard_bits
from tersefed_core.protocol.keys import Card
from tersefed_core.protocol.messages import MASKING, Kind, Message
from tersefed_core.protocol.packets import Packet
from tersefed_core.site.masker import Context, Masker
from tersefed_core.site.rules import Rules

SITES = [2, 3, 7, 8, 32, 33, 100]
SCALES = [1e-300, 1e-150, 1e-40, 1e-12, 1.0, 1e12, 1e40, 1e150, 1e300]


@cache
def cohort(size):
    """The roster, and each site's masker in the order of places."""
    rings = [Keyring(str(index), b"job", b"%d" % index) for index in range(size)]
    maskers = [Masker(ring, Rules()) for ring in sorted(rings, key=lambda ring: ring.public)]
    cards = [Card(masker.keyring.public) for masker in maskers]
    roster = Roster(0, range(size), {place: place for place in range(size)}, cards)
    for place, masker in enumerate(maskers):
        masker.join(roster.seen_by(place))
    return roster, maskers


class Sites:
    """Trips to a cohort. Each test numbers them alike, so that it repeats on its own too."""

    def __init__(self, size, absent=()):
        self.roster, self.maskers = cohort(size)
        self.answering = [place for place in range(size) if place not in absent]
        self.trips, self.gauge = 0, Gauge()

    def trip(self, terms, values, weights, windows):
        self.trips += 1
        told = Attempt(windows, len(self.answering) < len(self.maskers)).to_bytes()
        attempt, total = Attempt.from_bytes(told), MaskedSum(terms, windows)
        for place, value, weight in zip(self.answering, values, weights, strict=True):
            self.maskers[place].ticket = self.trips
            masks = self.maskers[place].masks(attempt, told, Context(b"question"))
            total.add(seal(terms, {"x": value}, weight, attempt.windows, masks))
        return total.open(self._opened() if attempt.own_masks else Masks([], []))

    def _opened(self):
        request = Message(Kind.UNMASK, 1)
        opening = Opening(request, self.roster, self.answering, lambda message: message)
        for place in self.answering:
            keys = self.maskers[place].open(request.payload(MASKING))
            opening.add(place, request.reply(Kind.UNMASK, payloads=[(MASKING, keys)]))
        return opening.close()[0]["masks"]

    def add(self, values, window):
        terms = terms_of({"x": Sum((len(values[0]),))})
        return self.trip(terms, values, [1.0] * len(values), [window])[0]

    @np.errstate(all="ignore")  # as in a run
    def fit(self, field, values, weights=None, forecast=None):
        """The total and its stated error, in whatever windows the gauge asks for."""
        terms, weights = terms_of({"x": field}), weights or [1.0] * len(values)
        fitting = self.gauge.fit("", terms, {"x": forecast}, Scale(len(values)))
        try:
            windows = next(fitting)
            while True:
                windows = fitting.send(self.trip(terms, values, weights, windows))
        except StopIteration as done:
            totals, errors = done.value
        return totals["x"], errors.get("x")


def draw_sites(rng):
    size = int(rng.choice(SITES, p=[0.3, 0.3, 0.15, 0.15, 0.03, 0.05, 0.02]))
    absent = rng.choice(size, rng.integers(min(size - 1, 8)), replace=False)
    return Sites(size, absent if rng.random() < 0.5 else ())


def exact_sum(values, weights=None):
    weights = weights or [1] * len(values)
    return [
        sum(Fraction(float(x)) * Fraction(weight) for x, weight in zip(own, weights, strict=True))
        for own in np.transpose(values)
    ]


def errors(found, truth):
    return [abs(Fraction(float(own)) - true) for own, true in zip(found, truth, strict=True)]


# One window.


@pytest.mark.parametrize("snapped", [False, True])
def test_a_sum_that_fits_is_within_its_bound_however_large_its_parts(snapped):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        sites = draw_sites(rng)
        many, bits = len(sites.answering), int(rng.integers(12, 53))
        exponent, size = int(rng.integers(-1000, 940)), int(rng.integers(2, 20))
        values = np.ldexp(rng.uniform(-1, 1, (many, size)) / many, exponent + bits - 2)
        # Two sites' values, which cancel, wrap the window up to 2²⁰⁰⁰ times.
        huge = np.ldexp(rng.uniform(-1, 1, size), rng.integers(exponent, 1020, size))
        values[0] += huge
        values[1] -= huge
        found = sites.add(values, Window(exponent, bits, snapped=snapped))
        steps = Fraction(many + snapped * (1 + 2 ** guard_bits(many)), 2) + Fraction(1, 2)
        assert max(errors(found, exact_sum(values))) <= steps * Fraction(2) ** exponent, seed


@pytest.mark.parametrize("bits", [9, 16, 31, 62, 63, 72, 127, 128, 2112])
def test_whole_numbers_come_out_exact_in_any_width(bits):
    for seed in range(8):
        rng = np.random.default_rng([bits, seed])
        sites = draw_sites(rng) if bits > 16 else Sites(3)
        many = len(sites.answering)
        most = 2 ** min(bits - guard_bits(many) - 2, 52) // many
        values = rng.integers(-most, most + 1, (many, rng.choice([1, 5]))).astype(float)
        assert np.array_equal(sites.add(values, Window(-guard_bits(many), bits)), values.sum(0))


def test_a_wide_sum_is_the_nearest_float_to_the_true_one():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        sites = draw_sites(rng)
        many = len(sites.answering)
        values = rng.standard_normal((many, 3)) * 10.0 ** rng.integers(-300, 300, (many, 3))
        found = sites.add(values, Window(-1074 - guard_bits(many), 2144))
        assert found.tolist() == [float(true) for true in exact_sum(values)]


@pytest.mark.parametrize("bits", [4, 8, 13, 32, 62, 64, 160])
def test_a_wrap_is_always_seen(bits):
    """Also where two wraps cancel in a plain sum, or one is a multiple of any power of two."""
    sites, whole = Sites(2), 2.0**bits
    patterns = [[1, 0, 0], [0, 0, -1], [1, -1, 0], [1, -2, 1], [2.0**32, 0, 0], [0, 2.0**700, 0]]
    for pattern, exponent in itertools.product(patterns, [-900, 0, 30]):
        window, values = Window(exponent, bits), np.zeros((2, 3))
        assert sites.add(values, window) is not None
        values[1] = np.ldexp(np.multiply(pattern, whole), exponent)
        assert sites.add(values, window) is None, (pattern, exponent)


def test_wraps_in_the_same_place_of_two_tiles_do_not_cancel():
    sites, values = Sites(3, absent=[1]), np.zeros((2, 2 * TILE + 3))
    values[0, [5, TILE + 6, -1]] = 96, -96, 8
    assert np.array_equal(sites.add(values, Window(0, 11)), values[0])
    values[1, [7, TILE + 7]] = 2**11, -(2**11)
    assert sites.add(values, Window(0, 11)) is None


def test_near_the_edge_of_a_window_a_sum_is_either_right_or_seen_to_wrap():
    sites, rng, seen = Sites(3), np.random.default_rng(0), set()
    for edge in np.r_[120:136:0.25, -136:-120:0.25]:
        values = np.r_[parts := rng.uniform(-1e6, 1e6, (2, 2)), [[edge, 0] - parts.sum(axis=0)]]
        found = sites.add(values, Window(0, 8, snapped=False))
        assert found is None or abs(found[0] - edge) <= 1.5
        assert abs(abs(edge) - 128) < 2.5 or (found is None) == (abs(edge) > 128)
        seen.add(found is None)
    assert seen == {True, False}


@pytest.mark.parametrize(("size", "absent"), [(2, ()), (7, ()), (7, (1, 4)), (40, (0, 9))])
def test_the_rounding_has_no_bias_and_the_stated_variance(size, absent):
    sites, rng = Sites(size, absent), np.random.default_rng(size)
    many = len(sites.answering)
    values = rng.uniform(-3, 3, (many, 20_000))
    error = sites.add(values, Window(0, 12, snapped=False)) - values.sum(axis=0)
    assert abs(error.mean()) < 4 * (many / 12 / 20_000) ** 0.5
    assert error.var() == pytest.approx(many / 12, rel=0.05)


def test_a_site_sends_the_integers_that_the_manual_gives():
    """docs/contributor/masking-protocol.md, for one site and one neighbour."""
    key, values, step = bytes(range(16)), np.array([0.3, -7.9, 123456.789]), 0.25
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    dithers, masks = (np.frombuffer(stream.update(bytes(3 * n)), f"<u{n}") for n in (4, 2))
    wanted = [
        (floor(Fraction(x) / Fraction(step) - Fraction(int(dither), 2**32)) - int(mask)) % 2**16
        for x, dither, mask in zip(values, dithers, masks, strict=True)
    ]
    terms = terms_of({"x": Sum((3,))})
    sent = seal(terms, {"x": values}, 1.0, [Window(-2, 16)], Masks([], [key]))
    assert list(sent[:6]) == [q % 256 for q in wanted] + [q // 256 for q in wanted]


# The ring.


def test_masks_are_opened_exactly_when_they_still_tie_all_that_answered_together():
    rng, verdicts = np.random.default_rng(0), set()
    for size in [2, 3, 32, 33, 40, 100] * 40:
        answered = np.flatnonzero(rng.random(size) < rng.uniform(0.05, 0.6)).tolist()
        ties = [[other in neighbours(size, own) for other in answered] for own in answered]
        truth = len(answered) > 1 and connected_components(np.array(ties))[0] == 1
        assert is_connected(size, answered) == truth
        verdicts.add((size > 32, truth))
    assert len(verdicts) == 4


# The rotation and the sketch.


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [1, 2, 124, 2**15, 2**15 + 1])
def test_the_rotation_keeps_lengths_and_is_undone(size, dtype):
    vector = np.random.default_rng(size).standard_normal(size).astype(dtype)
    rotated, digits = spread.rotate(vector, dtype), 50 * float(np.finfo(dtype).eps)
    assert len(rotated) == spread.rotated_size(size, dtype)
    assert np.linalg.norm(rotated) == pytest.approx(np.linalg.norm(vector), rel=digits)
    assert np.linalg.norm(spread.rotate_back(rotated, size, dtype) - vector) < digits * size**0.5


def test_a_sketch_seldom_shows_less_than_a_quarter_of_a_norm():
    rng = np.random.default_rng(0)
    vectors = [*rng.standard_normal((1000, 50)), *np.eye(500), np.ones(10_000)]
    shown = [np.linalg.norm(spread.sketch(v)) / np.linalg.norm(v) for v in vectors]
    shown = np.array(shown) / spread.SKETCH**0.5
    assert np.mean(shown < 0.25) < 0.004
    assert np.mean(shown**2) == pytest.approx(1, rel=0.2)


# The gauge, which has to find the windows.


def test_a_number_keeps_ten_digits_however_its_size_jumps():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        sites = draw_sites(rng)
        last = None
        for scale in rng.choice([0.0, *SCALES], 8):
            values = scale * rng.standard_normal(len(sites.answering))
            found, _ = sites.fit(Sum(), values)
            true = sum(map(Fraction, values))
            # Only a fall from a usual size, or from zero, to below 1e-50 is taken for zero.
            vanishes = abs(true) < 1e-50 and last is not None and not 0 < last < 1e-20
            assert abs(Fraction(found) - true) <= abs(true) / 10**10 or (vanishes and not found)
            last = abs(found)


def test_an_array_is_exact_to_its_stated_step_at_any_size():
    for seed, scale in enumerate(SCALES * 2):
        rng = np.random.default_rng(seed)
        sites = draw_sites(rng)
        values = scale * rng.standard_normal((len(sites.answering), 4))
        for field, step in [(Sum((4,)), 1e-26), (Sum((4,), (1e-6, 10)), 1e-6)]:
            truth = exact_sum(values)
            allowed = Fraction(step) + max(map(abs, truth)) / 2**52
            assert max(errors(sites.fit(field, values)[0], truth)) <= allowed


def test_counts_are_exact_even_beyond_what_was_expected():
    sites, values = Sites(3), np.array([[0, 1, 2**40], [0, 0, 2**50], [0, 5, 1]], float)
    assert np.array_equal(sites.fit(count((3,), most=100), values)[0], values.sum(axis=0))


@pytest.mark.parametrize("scale", [0.0, *SCALES])
def test_extremes_and_norms_keep_their_bounds(scale):
    sites, values = Sites(3), scale * np.random.default_rng(0).uniform(1, 9, 3)
    assert max(values) <= sites.fit(Extreme(), values)[0] <= 1.25 * max(values)
    assert min(values) / 1.25 <= sites.fit(Extreme(least=True), values)[0] <= min(values)
    if scale < 1e154:  # beyond that a square is no float
        norms, _ = sites.fit(Norm(), values)
        assert norms.bound == pytest.approx(values.sum(), rel=1e-9, abs=0)
        assert norms.likely == pytest.approx(hypot(*values), rel=1e-9, abs=1e-160)


def draw_vectors(rng, sites, scale, size):
    """Dense or with one large value, and at times mostly cancelling."""
    values = rng.standard_normal((len(sites.answering), size))
    values[:, 0] *= rng.choice([1, 1e4])
    if rng.random() < 0.3:
        values[0] -= values.sum(axis=0) * (1 - 1e-6)
    return scale * values


def assert_within(found, error, values, weights, digits):
    """`digits` allows for the arithmetic at each site, such as the rotation."""
    unit = float(np.abs(values).max()) or 1.0
    missed = hypot(
        *(float(own / Fraction(unit)) for own in errors(found, exact_sum(values, weights)))
    )
    own = np.linalg.norm(values / unit, axis=1) @ weights
    assert missed <= error.bound / unit + digits * own


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_packets_sum_is_as_good_as_lossless_however_its_size_jumps(dtype):
    scales = [0.0, *(scale for scale in SCALES if dtype == "float64" or 1e-30 < scale < 1e30)]
    for seed in range(10):
        rng = np.random.default_rng(seed)
        sites, space = draw_sites(rng), Space(((int(rng.choice([1, 9, 40])),),), dtype)
        codec = make_codec("none:64" if dtype == "float64" else "none", space, "contractive")
        weights = rng.integers(1, 100, len(sites.answering)).tolist()
        for scale in sorted(rng.choice(scales, 6), key=lambda own: own == 0):
            values = draw_vectors(rng, sites, scale, space.size).astype(dtype)
            packets = [Packet(codec, codec.encode(own, 0), 0) for own in values]
            found, error = sites.fit(Coded(space), packets, weights)
            digits = float(np.finfo(dtype).eps)
            assert_within(found, error, values.astype(float), weights, digits)
            largest = float(np.abs(values).max()) * sum(weights) * space.size**0.5
            assert error.bound <= 2**13 * digits * largest, (seed, scale)


def test_a_rounded_sum_is_within_its_bound_however_wrong_the_forecast():
    for seed in range(80):
        rng = np.random.default_rng(seed)
        sites, size, scale = draw_sites(rng), int(rng.choice([1, 9, 40])), rng.choice(SCALES)
        values = draw_vectors(rng, sites, scale, size)
        weights = [1.0] * len(values)
        around = rng.choice([0, 1, 1 + 1e-9, -3]) * values.sum(axis=0)
        guess = rng.choice([None, 0.0, *(scale * own for own in (1e-7, 1e-2, 1.0, 1e3))])
        forecast = Forecast(guess, 2.0**-8, 2.0, around, rng.choice([None, None, 6]))
        found, error = sites.fit(Rounded(Space(((size,),), "float64")), values, weights, forecast)
        assert_within(found, error, values, weights, 1e-14)


def test_a_good_forecast_takes_one_trip_and_gives_the_precision_asked_for():
    sites, values = Sites(8), np.random.default_rng(0).standard_normal((8, 2000))
    values[0] += 1e6
    values[1] -= 1e6
    truth, space = values.sum(axis=0), Space(((2000,),), "float64")
    size = np.linalg.norm(truth)
    found, error = sites.fit(Rounded(space), values, forecast=Forecast(size, 2.0**-6))
    assert sites.trips == 1
    assert np.linalg.norm(found - truth) == pytest.approx(error.likely, rel=0.1)
    assert 2**-6.5 <= error.likely / size <= 2**-5.5


@pytest.mark.parametrize("value", [np.nan, np.inf, ldexp(1.0, 1023)])
def test_what_is_no_number_or_adds_up_to_none_is_an_error(value):
    for field in [Sum(), Sum((2,)), Rounded(Space(((2,),), "float64"))]:
        with pytest.raises(NonFiniteError):
            Sites(2).fit(field, np.full((2, 2) if field != Sum() else 2, value))
