"""The grid: its bound on the error, its size against the entropy, and its format."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tersefed_core.codecs import grid
from tersefed_core.codecs.codec import Space
from tersefed_core.codecs.grid import DEAD_ZONE, Grid
from tersefed_core.errors import NonFiniteError, PacketError


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("scale", [1e-25, 1.0, 1e25])
@pytest.mark.parametrize("piece", [1 << 20, 50_000])
def test_every_value_is_within_its_tensors_spacing(dtype, scale, piece, monkeypatch):
    monkeypatch.setattr(grid, "PIECE", piece)
    codec = Grid(Space(((300, 20), (), (100_000,), (7,)), dtype))
    vector = (scale * np.random.default_rng(0).standard_normal(codec.space.size)).astype(dtype)
    vector[6001:-7] *= np.arange(100_000) > 90_000  # a long way with nothing to send
    wanted = scale * np.array([3.0, 0.1, 0.5, 0.001])
    payload = codec.encode_on(wanted, vector)
    codec.check(payload, 0)
    spacings = codec.spacings(payload)
    assert (wanted <= spacings).all()
    assert (spacings <= 1.125 * wanted).all()
    errors = abs(codec.decode(payload, 0) - vector) / spacings.repeat(codec.sizes)
    assert 0.5 < errors.max() <= DEAD_ZONE + 1e-3


def test_a_spacing_too_fine_for_a_value_is_widened_and_nothing_is_clipped():
    codec, vector = Grid(Space(((3,), (2,)))), np.array([1e9, -1.0, 5e8, 0.0, 0.0])
    decoded = codec.decode(codec.encode_on(np.zeros(2), vector), 0)
    np.testing.assert_allclose(decoded, vector, atol=1e9 / 2**15)


def test_vectors_on_one_grid_add_as_integers():
    codec, rng = Grid(Space(((500,),))), np.random.default_rng(0)
    payloads = [codec.encode_on(np.array([0.3]), rng.standard_normal(500)) for _ in range(5)]
    multiples = sum(codec.decode(payload, 0) for payload in payloads) / 0.3125
    assert np.array_equal(multiples, np.rint(multiples))


@pytest.mark.parametrize("deviation", [0.2, 0.5, 2.0, 100.0])
def test_the_size_is_within_a_tenth_of_the_entropy(deviation):
    integers = np.rint(np.random.default_rng(0).normal(0, deviation, 100_000))
    shares = np.unique(integers, return_counts=True)[1] / len(integers)
    payload = Grid(Space(((len(integers),),))).encode_on(np.ones(1), integers)
    assert 8 * len(payload) < 1.1 * len(integers) * -(shares * np.log2(shares)).sum()


def test_the_documented_format():
    # Rung −4 is 1.5 · 2⁻¹. Then +1 at a distance of 1, and −5 at a distance of 6.
    tokens = zlib.compress(bytes([0x01, 0x23]), wbits=-15)
    payload = (-4).to_bytes(2, "little", signed=True) + tokens + bytes([0b101_10_0])
    assert Grid(Space(((8,),))).decode(payload, 0).tolist() == [0.75, 0, 0, 0, 0, 0, -3.75, 0]


@pytest.mark.parametrize("value", [np.nan, np.inf, 3.4e38])
def test_a_value_that_cannot_be_sent_is_refused(value):
    with pytest.raises(NonFiniteError):
        Grid(Space(((2,),), "float32")).encode_on(np.ones(1), np.array([1, value], np.float32))


CODEC = Grid(Space(((40, 5), (9,)), "float32"))
GOOD = CODEC.encode(np.random.default_rng(0).standard_normal(209, np.float32), 0)


@pytest.mark.parametrize(
    "bad",
    [
        b"",
        GOOD[:-1],
        GOOD[:9],
        GOOD + b"\0",
        b"\xff\x7f" + GOOD[2:],
        GOOD[:4] + zlib.compress(bytes(1_000_000), wbits=-15),
        GOOD[:4] + zlib.compress(b"\xf1", wbits=-15) + bytes(2),
    ],
    ids=range(7),
)
def test_a_malformed_payload_is_refused(bad):
    with pytest.raises(PacketError):
        CODEC.check(bad, 0)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, len(GOOD) - 1), st.binary(min_size=1, max_size=3))
def test_a_damaged_payload_is_refused_or_decodes_to_finite_values(at, damage):
    payload = GOOD[:at] + damage + GOOD[at + len(damage) :]
    try:
        CODEC.check(payload, 0)
    except PacketError:
        return
    assert np.isfinite(CODEC.decode(payload, 0)).all()
