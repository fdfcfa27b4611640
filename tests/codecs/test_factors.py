import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codec_cases import DTYPES, KINDS, error, sample
from tersefed_core.codecs import Space
from tersefed_core.codecs.factors import Factors
from tersefed_core.errors import PacketError

SHAPES = (40, 300), (300,), (600, 280), (3, 5), (16, 4, 3, 3)


def within(codec, share, vector):
    payload = codec.encode_within(np.full(len(codec.space.shapes), share), vector)
    codec.check(payload, 0)
    return codec.decode(payload, 0), len(payload)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("share", [0.01, 0.1, 0.35])
def test_it_loses_about_the_share_that_is_allowed(share, dtype):
    codec = Factors(Space(SHAPES, dtype))
    vector = sample(codec)
    assert error(within(codec, share, vector)[0], vector) ** 0.5 == pytest.approx(share, rel=0.2)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e25])
def test_awkward_vectors_come_closer_than_zero_does(kind, scale):
    codec = Factors(Space(SHAPES, "float32"))
    vector = sample(codec, kind) * np.float32(scale)
    assert error(within(codec, 0.1, vector)[0], vector) < 0.25


def test_a_matrix_of_low_rank_costs_less_than_its_factors_in_bytes():
    rng, codec = np.random.default_rng(0), Factors(Space(((200, 800),), "float32"))
    matrix = (rng.standard_normal((200, 5)) @ rng.standard_normal((5, 800))).astype("f4").ravel()
    decoded, size = within(codec, 0.1, matrix)
    assert error(decoded, matrix) < 0.12**2
    assert size < 5 * (200 + 800)


def test_zero_is_exact():
    codec = Factors(Space(SHAPES, "float32"))
    assert not within(codec, 0.1, np.zeros(codec.space.size, "f4"))[0].any()


@settings(max_examples=150)
@given(st.data())
def test_a_changed_payload_is_refused_or_decodes_to_finite_values(data):
    rng, codec = np.random.default_rng(0), Factors(Space(((8, 30), (5,)), "float32"))
    vector = np.append(np.outer(rng.random(8), rng.random(30)), rng.random(5)).astype("f4")
    payload = bytearray(codec.encode(vector, 0))
    payload[data.draw(st.integers(0, len(payload) - 1))] = data.draw(st.integers(0, 255))
    payload = bytes(payload[: len(payload) - data.draw(st.integers(0, 1))])
    try:
        codec.check(payload, 0)
    except PacketError:
        return
    assert np.isfinite(codec.decode(payload, 0)).all()
