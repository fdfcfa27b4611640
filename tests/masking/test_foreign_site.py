"""A site that follows docs/contributor/masking-protocol.md, with only the product's messages."""

import hmac
import json
import struct
from base64 import b64decode, b64encode
from fractions import Fraction
from hashlib import blake2b, sha256, shake_128
from math import floor

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from scipy.linalg import hadamard

import tersefed
from bench import Bench, lasting_key
from tersefed_core.masking import spread
from tersefed_core.protocol.messages import Kind

SIZE, NAME, PARTNER, ROWS = 6, "s00", "s01", 5
STEP = np.arange(SIZE, dtype="<f4") - 2
FACTORS = (np.frombuffer(shake_128(b"tersefed checksum").digest(4 * SIZE), "<u4") >> 2).tolist()
LAYOUT = {"blocks": {"x": {"shape": [SIZE], "maximise": False, "within": None}}, "dtype": "float32"}
TASK = {"layout": LAYOUT, "version": "", "frozen": "", "has_loss": True, "trains": True}


def digest(*parts):
    return sha256(b"".join(struct.pack("<Q", len(part)) + bytes(part) for part in parts)).digest()


def document(fields):
    return [(255, json.dumps(fields).encode())]


def sketch(vector):
    def centred(seed, rows):
        drawn = shake_128(struct.pack("<QQ", seed, 0) + b"u").digest(12 * rows)
        return ((np.frombuffer(drawn, "<u2") >> 2) + 0.5).reshape(rows, 6) / 2**14 - 0.5

    u, [v] = centred(1, len(vector)), centred(2, 1)
    return vector @ u * 12**0.5 * 0.8 * (v + np.sign(v))


def windows(attempt):
    rest = attempt[1:]
    while rest:
        code, exponent = struct.unpack_from("<Bh", rest + b"\0\0")
        yield code and (code if code < 128 else 128 + 32 * (code - 128), Fraction(2) ** exponent)
        rest = rest[3 if code else 1 :]


def packed(codes, bits):
    if bits == 4:
        return bytes(a + 16 * b for a, b in zip(codes[:3], codes[3:], strict=True))
    planes = [code >> bit & 1 for bit in range(bits) for code in codes]
    return np.packbits(np.array(planes, np.uint8), bitorder="little").tobytes()


def masked(values, bits, step, draw):
    integers = [floor(Fraction(float(x)) / step + Fraction(draw(4), 2**32)) for x in values]
    if bits > 62 or len(values) == 1:
        width = -(-bits // 8)
        size = width * len(values)
        whole = sum(q * 256 ** (width * i) for i, q in enumerate(integers)) + draw(size)
        data = (whole % 256**size).to_bytes(size, "little")
    else:
        width = next(width for width in (1, 2, 4, 8) if 8 * width >= bits)
        words = [(q + draw(width)) % 2**bits for q in integers]
        data = bytes(word >> 8 * plane & 255 for plane in range(bits // 8) for word in words)
        data += packed([word >> bits // 8 * 8 for word in words], bits % 8)
    check = sum(f * q for f, q in zip(FACTORS, integers, strict=False)) + draw(8)
    return data + struct.pack("<I", check % (2**32 - 5))


class ForeignSite:
    """For `fedavg`, where it is never late. Each local step adds STEP."""

    def __init__(self, pinned):
        self.private = X25519PrivateKey.from_private_bytes(bytes(range(32)))
        self.public, self.pinned = self.private.public_key().public_bytes_raw(), pinned
        self.point, self.round, self.history = np.zeros(SIZE, "<f4"), 0, b""
        self.opened = 0

    def handle(self, message):
        told = dict(message.payloads)
        handler = getattr(self, message.kind.name.lower() + "_", lambda *_: None)
        payloads = handler(message, json.loads(told.get(255, "{}")), bytes(told.get(252, b"")))
        return payloads and message.reply(message.kind, 0, payloads)

    def open_(self, message, fields, data):
        job = {name: own for name, own in fields.items() if name not in ("uid", "name")}
        self.job = sha256(json.dumps(job, sort_keys=True).encode()).digest()
        card = {"key": b64encode(self.public).decode()}
        if self.pinned:
            theirs = lasting_key(PARTNER).public_key().public_bytes_raw()
            names = json.dumps(["tersefed voucher", NAME, PARTNER]).encode()
            voucher = lasting_key(NAME).sign(self.job + self.public + theirs + names)
            card["vouchers"] = {PARTNER: b64encode(voucher).decode()}
        first = blake2b(self.point.tobytes(), digest_size=12).hexdigest()
        task = TASK | {"batch": 1, "min_batch": 1}
        return document({"rows": ROWS, "first_point": first, "task": task, "card": card})

    def keys_(self, message, fields, data):
        self.size, self.pairs = fields["size"], {}
        partners = [b64decode(key) for _, key, _ in fields.get("partners", {}).values()]
        for at, place in enumerate(own for own in range(self.size) if own != fields["place"]):
            key = data[32 * at :][:32]
            purpose = b"partners" if key in partners else b"neighbours"
            info = b"".join(sorted([self.public, key])) + b"tersefed " + purpose
            shared = self.private.exchange(X25519PublicKey.from_public_bytes(key))
            secret = HKDF(SHA256(), 32, self.job, info).derive(shared)
            self.pairs[place] = 1 if self.public < key else -1, secret, key in partners

    def begin_(self, message, fields, data):
        self.rows = fields["rows"]
        numbers, rests = zip(*message.payloads, strict=True)
        self.terms = digest(bytes(numbers), *rests)

    def round_(self, message, fields, attempt):
        if message.round > self.round:
            for _, step in (own for own in message.payloads if own[0] == 0):
                self.point = self.point + np.frombuffer(step, "<f4")
            if message.silent:
                return None
            numbers = message.kind, message.epoch, message.round, message.action
            head = struct.pack(f"<4Q{len(message.scalars)}d", *numbers, *message.scalars)
            self.round, self.question = message.round, digest(self.terms, b"\0", head)
            named = json.dumps(["point", "float32", [SIZE]]).encode()
            replica = sha256(b"{}" + named + self.point.tobytes()).hexdigest().encode()
            self.history = digest(self.history, self.question, replica)
        parts = [[0.0]]
        if message.action == 0:
            change = ROWS * message.scalars[1] * STEP
            parts = [change, sketch(change), [0.0], [message.scalars[1] * self.rows], [0.0]]
        draw = self._masks(message.ticket, attempt)
        wanted = zip(parts, windows(attempt), strict=True)
        return [(252, b"".join(masked(part, *window, draw) for part, window in wanted if window))]

    def _masks(self, ticket, attempt):
        common = sha256(struct.pack("<QI", ticket, self.size) + self.question + attempt).digest()
        self.own, self.shared, keys = sha256(b"own" + common).digest()[:16], {}, []
        for place, (sign, secret, is_partner) in self.pairs.items():
            key = hmac.digest(secret, common + self.history * is_partner, "sha256")[:16]
            self.shared[place] = key
            keys.append((sign, key))
        keys += [(1, self.own)] * (attempt[0] & 1)
        streams = [
            (s, Cipher(algorithms.AES(k), modes.CTR(bytes(16))).encryptor()) for s, k in keys
        ]
        return lambda size: sum(
            sign * int.from_bytes(stream.update(bytes(size)), "little") for sign, stream in streams
        )

    def unmask_(self, message, fields, answered):
        absent = [key for place, key in self.shared.items() if not answered[0] >> 7 - place & 1]
        self.opened += len(absent)
        return [(252, b"".join([self.own, *absent]))]

    def report_(self, message, fields, data):
        return document({"metrics": {"withheld": []}})


class AddsOne(tersefed.Task):
    dtype = "float32"

    def __init__(self, site):
        self.blocks, self.rows = {"x": tersefed.Block(SIZE)}, 10

    def loss(self, z):
        return 0.0

    def train(self, z, period):
        return {"x": z["x"] + period.steps}, 0.0


@pytest.mark.parametrize("pinned", [False, True])
def test_it_trains_under_masks_beside_python_sites_one_of_which_is_late(pinned):
    method = {"name": "fedavg", "period": 2, "codec_up": "none", "codec_down": "none"}
    job = {"task": {"kind": "custom"}, "method": method, "stop": {"rounds": 4}}
    job["sites"] = {"quorum": 2, "deadline": 1}
    bench = Bench(job, 4, AddsOne, consent=False, partners=[[NAME, PARTNER]] * pinned)
    foreign = bench.sites[NAME] = ForeignSite(pinned)
    bench.connect()
    bench.play(until=lambda: any(own.kind == Kind.ROUND for own in bench.links["s03"][0]))
    bench.play(frozen={"s03"})
    bench.wait(60)
    bench.wait(1)  # it was hurried first
    bench.play(frozen={"s03"})
    assert bench.record["status"] == "finished", bench.record["message"]
    assert bench.record["privacy"]["secure_aggregation"] and foreign.opened == 1
    np.testing.assert_allclose(bench.point, 4 * 2 * (ROWS * STEP + 20) / 25, rtol=1e-5)


def test_the_manual_gives_the_sketch_and_the_rotation():
    def signs(tile, count):
        drawn = shake_128(struct.pack("<QQ", 0, tile) + b"s").digest(count)
        return 1 - 2.0 * (np.frombuffer(drawn, np.uint8) & 1)

    def short(rows):
        index = np.arange(count := rows.shape[-1])
        angles = 2 * np.pi * (np.outer(index, index) % count) / count
        return rows * signs(0, count) @ (np.cos(angles) + np.sin(angles)) / count**0.5

    long = np.random.default_rng(0).standard_normal(33_000)
    rows = np.pad(long, (0, -len(long) % 2048)).reshape(32, -1) * signs(1, 32)[:, None]
    wanted = short(hadamard(32) @ rows / 32**0.5).ravel()
    np.testing.assert_allclose(spread.rotate(long, "float64"), wanted, atol=1e-9)
    np.testing.assert_allclose(spread.rotate(long[:9], "float64"), short(long[:9]))
    np.testing.assert_allclose(spread.sketch(long[:9]), sketch(long[:9]))
