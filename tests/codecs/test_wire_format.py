"""The bytes are pinned, and mean what docs/researcher/codecs.md says."""

from fractions import Fraction
from hashlib import blake2b, shake_128
from math import cos, pi, sin
from statistics import NormalDist

import numpy as np
import pytest

from codec_cases import build, sample
from tersefed_core.codecs import self_test

SEED = 2**63 + 12345
SHAPES = ((8, 6), (3,))
VECTOR = np.array([(i * i * 37 % 101 - 50) / (3 + i % 7) for i in range(51)])
GOLDEN = [
    ("rotate:1", "contractive", "faff93f757e7725c01", "e0cf27635582ddec"),
    (
        "rotate:4",
        "contractive",
        "fcffb86f76d4d8b465db3d79ca97ca79787d8a8d8b67a835db556e0b",
        "ca2d6090c5a5ede1",
    ),
    (
        "rotate:6",
        "contractive",
        "f5ffa3eb28f328e4324550f89c8cad3a472064f6985d7f17f25d876394e8feb73df2c9fbab7339ae00",
        "39536511fb01f854",
    ),
    ("rotate:3", "unbiased", "f7ff46cce1da1837774b12cd79b8f5e4edd7b93c5200", "21f147157261a046"),
    (
        "int8",
        "unbiased",
        "d1ff83e7fce728e0e673f71b12ed18234df32c3015e9030fdc2ec3320edbb7b31fc8d82aff4335033ee0de1b"
        "b9e6d72adce7d91442",
        "6af8b1b0cc538303",
    ),
    ("randk:0.1", "unbiased", "9224a940c7715cc055557541c7719cc000001041", "01987310c3995365"),
    (
        "topk:0.1",
        "contractive",
        "05c83837555585c15555754155552541abaa1ac1000024c1",
        "67174ce30f4450e4",
    ),
    ("sparse:0.25", "contractive", "0d881d116177113400e908", "45d3f94eba317012"),
    (
        "sparse:0.25:3",
        "contractive",
        "0d881d116177113400e039153b093c663ee968a09f01",
        "8f459ec404322b6f",
    ),
    (
        "lowrank:1",
        "contractive",
        "060000001b00a9bca2cb05000000b5ff6338071d00770d",
        "038f8d3e853d1c8f",
    ),
]


def digest(data):
    return blake2b(data, digest_size=8).hexdigest()


@pytest.mark.parametrize(("spec", "form", "payload", "decoded"), GOLDEN)
def test_golden_payloads(spec, form, payload, decoded):
    codec = build(spec, form, SHAPES)
    assert digest(codec.decode(bytes.fromhex(payload), SEED).astype("<f8").tobytes()) == decoded
    if not spec.startswith("lowrank"):  # its start and its QR are the sender's own affair
        assert bytes(codec.encode(VECTOR, SEED)).hex() == payload


def test_the_handshake_digest():
    assert self_test() == "c9642bea9e413abd"


def stream(purpose, count, start=0):
    key = SEED.to_bytes(8, "little") + start.to_bytes(8, "little") + purpose
    return shake_128(key).digest(count)


def code(data, index, count, bits):
    if bits == 8:
        return data[index]
    if bits == 4:
        half = (count + 1) // 2
        return data[index] & 15 if index < half else data[index - half] >> 4
    places = [plane * count + index for plane in range(bits)]
    return sum((data[place // 8] >> place % 8 & 1) << plane for plane, place in enumerate(places))


def exact_rotate_block(payload, index, length, block, bits, form, start=0):
    """One block, decoded as the manual says, in exact arithmetic."""
    blocks, count, long = -(-length // block), 2**bits, start + length > 32_768
    rung = int.from_bytes(payload[:2], "little", signed=True)
    rung -= payload[2 + index] if blocks > 1 else 0
    scale = Fraction(16 + rung % 16, 16) * Fraction(2) ** (rung // 16)
    packed = payload[2 + blocks * (blocks > 1) :]

    def level(j):
        c = code(packed, j * blocks + index, blocks * block, bits)
        if form == "unbiased":
            return c - count / 2 + 1 - (stream(b"u", 2 * block, start)[2 * j + 1] // 16 + 0.5) / 16
        if long and bits >= 4:
            return c - (count - 1) / 2
        return round(512 * 3**0.5 * NormalDist().inv_cdf((c + 0.9) / (count + 0.8))) / 512

    def entry(i, j):
        if long:
            return (-1) ** (i & j).bit_count() * 2**24
        angle = 2 * pi * (i * j % block) / block
        return round((cos(angle) + sin(angle)) * 2**24)

    levels = [int(level(j) * 512) for j in range(block)]
    return [
        (-1) ** byte * scale * sum(entry(i, j) * levels[j] for j in range(block)) / 2**33
        for i, byte in enumerate(stream(b"s", block, start))
    ]


@pytest.mark.parametrize("form", ["unbiased", "contractive"])
@pytest.mark.parametrize(
    ("length", "bits", "block"),
    [
        (13, 4, 13),
        (160, 8, 160),
        (301, 6, 151),
        (40_000, 3, 128),
        (41_120, 4, 32),
        (41_120, 5, 32),
        (41_120, 8, 32),
    ],
)
def test_rotate_decodes_with_no_rounding_so_alike_on_any_cpu(form, length, bits, block):
    codec = build(f"rotate:{bits}", form, length)
    payload = codec.encode(sample(codec, "heavy") * 1e-7, SEED)
    decoded, last = codec.decode(payload, SEED), (length - 1) // block
    for index in {0, last}:
        values = decoded[index * block : (index + 1) * block]
        if block == 32:
            values = decoded.reshape(-1, 32, 257)[index // 257, :, index % 257]
        found = [Fraction(value) for value in values]
        assert found == exact_rotate_block(payload, index, length, block, bits, form)[: len(found)]


@pytest.mark.parametrize("form", ["unbiased", "contractive"])
@pytest.mark.parametrize("bits", [4, 8])
def test_what_follows_the_last_whole_group_decodes_with_no_rounding(form, bits):
    start, length, blocks = 4 * 32 * 257, 7_100, 222
    codec = build(f"rotate:{bits}", form, start + length)
    payload = codec.encode(sample(codec, "heavy") * 1e-7, SEED)
    piece = payload[4 + int.from_bytes(payload[:4], "little") :]
    decoded = codec.decode(payload, SEED)[start:]
    for index in (0, blocks - 1):
        found = [Fraction(value) for value in decoded[index::blocks]]
        exact = exact_rotate_block(piece, index, length, 32, bits, form, start)
        assert found == exact[: len(found)]


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("byte", [0, 255, 15])
def test_the_extreme_codes_do_not_overflow_the_integer_sums(bits, byte):
    length, blocks = 41_120, 1285
    payload = bytes(2 + blocks) + bytes([byte]) * (length * bits // 8)
    decoded = build(f"rotate:{bits}", "contractive", length).decode(payload, SEED)
    expected = exact_rotate_block(payload, 0, length, 32, bits, "contractive")
    assert decoded[: 32 * 257 : 257].tolist() == expected
