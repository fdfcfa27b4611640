"""What every codec promises, whatever its input."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codec_cases import CASES, DTYPES, KINDS, LONG, UNBIASED, build, error, round_trip, sample
from tersefed_core.codecs import Space, make_codec
from tersefed_core.codecs.parts import thread_pool
from tersefed_core.errors import NonFiniteError

every_codec = pytest.mark.parametrize(("spec", "form"), CASES)
every_dtype = pytest.mark.parametrize("dtype", DTYPES)
MAGNITUDES = {"float32": [1e-35, 1e-12, 1, 1e12, 1e30], "float64": [1e-300, 1e-42, 1, 1e42, 1e300]}
FLOAT32_ROUNDING = 1e-13


def assert_within_bound(codec, vector, trials):
    """The mean error over seeds, allowing four standard errors of that mean."""
    errors = [error(round_trip(codec, vector, seed), vector) for seed in range(trials)]
    bound = codec.q - 1 if codec.form == "unbiased" else 1 - 1 / codec.delta
    assert np.mean(errors) - 4 * np.std(errors) / trials**0.5 <= bound + FLOAT32_ROUNDING


@pytest.mark.parametrize(("spec", "form"), [case for case in CASES if case[0] != "randk:0.3"])
@settings(max_examples=25)
@given(
    shapes=st.sampled_from(
        [1, 2, 3, 14, 33, 124, 161, 301, 1025, ((), (17, 9), (0, 3), (9, 4, 5))]
    ),
    kind=st.sampled_from(list(KINDS)),
    dtype=st.sampled_from(DTYPES),
    magnitude=st.integers(0, 4),
)
def test_the_error_stays_within_q_or_delta(spec, form, shapes, kind, dtype, magnitude):
    codec = build(spec, form, shapes, dtype)
    assert_within_bound(codec, sample(codec, kind) * MAGNITUDES[dtype][magnitude], trials=20)


@pytest.mark.parametrize("length", [1, 7, 33])
@pytest.mark.parametrize(("kind", "magnitude"), [("spike", 1e-300), ("ties", 1), ("heavy", 1e300)])
@pytest.mark.parametrize("form", ["unbiased", "contractive"])
def test_randk_stays_within_its_bound_which_it_meets_exactly(form, kind, magnitude, length):
    codec = build("randk:0.3", form, length)
    assert_within_bound(codec, sample(codec, kind) * magnitude, trials=150)


@every_codec
@pytest.mark.parametrize(
    ("kind", "dtype", "magnitude"),
    [("gaussian", "float32", 1), ("ties", "float64", 1e300), ("graded", "float64", 1e-290)],
)
def test_long_vectors_stay_within_the_bound(spec, form, kind, dtype, magnitude):
    codec = build(spec, form, LONG, dtype)
    vector = sample(codec, kind) * magnitude
    bound = codec.q - 1 if form == "unbiased" else 1 - 1 / codec.delta
    sampling = 1.05 if spec.startswith("randk") else 1
    assert error(round_trip(codec, vector), vector) <= bound * sampling + FLOAT32_ROUNDING


@pytest.mark.parametrize(
    ("spec", "length", "trials"),
    [(spec, 13, 500) for spec in UNBIASED] + [("rotate:2", 33_000, 100), ("rotate:4", 33_000, 100)],
)
def test_the_unbiased_form_averages_to_the_vector(spec, length, trials):
    codec = build(spec, "unbiased", length)
    vector = sample(codec, "heavy")
    decodes = [round_trip(codec, vector, seed) for seed in range(trials)]
    variance = np.mean([error(decoded, vector) for decoded in decodes])
    assert error(np.mean(decodes, axis=0), vector) <= 4 * variance / trials + FLOAT32_ROUNDING


@every_codec
@pytest.mark.parametrize("shapes", [0, 1, 301, LONG])
def test_zeros_stay_zeros_and_cost_nothing(spec, form, shapes):
    codec = build(spec, form, shapes)
    zeros = np.zeros(codec.space.size)
    assert np.array_equal(round_trip(codec, zeros), zeros)
    assert len(codec.encode(zeros, 0)) == (4 * len(zeros) if spec == "none" else 0)
    assert codec.ratio > 0


@every_codec
def test_long_runs_of_zeros_stay_zeros(spec, form):
    codec = build(spec, form, ((300_000,),), "float32")
    vector = sample(codec)
    vector[:280_000] = 0
    decoded = round_trip(codec, vector)
    assert not decoded[:279_000].any()
    assert decoded[280_000:].any()


@every_codec
@every_dtype
@pytest.mark.parametrize("shapes", [1, ((20, 15), (3,)), 33_000])
def test_a_value_that_is_not_finite_is_refused(spec, form, dtype, shapes):
    codec = build(spec, form, shapes, dtype)
    for place, value in [(0, np.nan), (-1, np.inf), (codec.space.size // 2, -np.inf)]:
        vector = np.ones(codec.space.size, dtype)
        vector[place] = value
        with pytest.raises(NonFiniteError):
            codec.encode(vector, 0)


@every_codec
@every_dtype
def test_at_the_limits_of_the_dtype_a_vector_is_refused_or_decodes_finite(spec, form, dtype):
    codec, limits = build(spec, form, ((20, 15), (3,)), dtype), np.finfo(dtype)
    assert np.isfinite(round_trip(codec, sample(codec) * limits.smallest_subnormal)).all()
    refused = []
    for octaves in range(0, 26, 2):
        try:
            decoded = round_trip(codec, np.ldexp(sample(codec, "ties") * limits.max, -octaves))
        except NonFiniteError:
            refused.append(octaves)
        else:
            assert np.isfinite(decoded).all()
    assert 24 not in refused


@every_codec
@every_dtype
def test_add_agrees_with_decode_and_nothing_is_aliased(spec, form, dtype):
    codec = build(spec, form, ((40, 30), (7,)), dtype)
    vector, start = sample(codec), sample(codec, seed=1)
    payload = codec.encode(vector, 5)
    assert np.array_equal(vector, sample(codec))
    sent = bytes(payload)
    assert bytes(codec.encode(np.repeat(vector, 2)[::2], 5)) == sent

    decoded = codec.decode(payload, 5)
    assert decoded.dtype == dtype
    total = start.copy()
    codec.add(memoryview(b"?" + sent)[1:], 5, 1.0, total)
    assert np.array_equal(total, start + decoded)
    codec.add(bytearray(sent), 5, -0.3, total)
    np.testing.assert_allclose(total, start + 0.7 * decoded, atol=1e-5)

    vector[:] = decoded[:] = 0
    assert bytes(payload) == sent


@every_codec
@pytest.mark.parametrize("shapes", [((40, 30), (7,)), LONG])
def test_the_ratio_is_that_of_a_real_payload(spec, form, shapes):
    codec = build(spec, form, shapes)
    size = len(codec.encode(sample(codec), 0))
    assert 4 * codec.space.size / codec.ratio == pytest.approx(size, rel=0.01, abs=3)


@pytest.mark.parametrize("spec", ["rotate:4", "int8", "randk:0.05", "topk:0.05", "sparse:0.05"])
def test_no_temporary_is_as_long_as_the_vector(spec):
    length = 8_000_000 if spec == "rotate:4" else 4_000_000  # its tiles are the longest
    codec = build(spec, "contractive", length, "float32")
    vector = np.random.default_rng(0).random(codec.space.size, np.float32)
    tracemalloc.start()
    payload = codec.encode(vector, 0)
    codec.check(payload, 0)
    codec.add(payload, 0, 0.5, vector)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - len(payload) < vector.nbytes / 4


@pytest.mark.parametrize("spec", ["rotate:4", "int8", "sparse:0.1"])
def test_coding_tiles_on_several_threads_changes_no_bit(spec, monkeypatch):
    monkeypatch.setattr(thread_pool, "_WORTH_THREADS", 2)
    vector = np.random.default_rng(0).standard_normal(600_000, np.float32)
    codec = make_codec(spec, Space((vector.shape,), "float32"), "contractive")
    payload = codec.encode(vector, 7)
    decoded = codec.decode(payload, 7)
    with thread_pool.thread_pool(3):
        assert codec.encode(vector, 7) == payload
        assert np.array_equal(codec.decode(payload, 7), decoded)
        vector[-1] = np.nan
        with pytest.raises(NonFiniteError):
            codec.encode(vector, 7)
