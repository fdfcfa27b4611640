"""A site's X25519 key for one run in one process, and every secret that follows from it."""

import hmac
import json
from collections.abc import Sequence
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap, aes_key_wrap

from tersefed_core.errors import PacketError

PUBLIC_BYTES, VOUCHER_BYTES, MASK_KEY_BYTES, SEALED_BYTES = 32, 64, 16, 24
_REMEMBERED_PAIRS = 4096


def mask_key(secret: bytes, context: bytes) -> bytes:
    return hmac.digest(secret, context, "sha256")[:MASK_KEY_BYTES]


class Keyring:
    """`job` is the job's hash. All that is private derives from `entropy`."""

    def __init__(self, name: str, job: bytes, entropy: bytes) -> None:
        self._name, self._job, self._entropy = name, job, entropy
        self._private = X25519PrivateKey.from_private_bytes(self.private(b"exchange"))
        self.public = self._private.public_key().public_bytes_raw()
        self.pair_secret = lru_cache(_REMEMBERED_PAIRS)(self._pair_secret)

    def private(self, purpose: bytes) -> bytes:
        """A secret that no other site shares."""
        return hmac.digest(self._entropy, purpose, "sha256")

    def _pair_secret(self, public: bytes, purpose: str) -> bytes:
        try:
            shared = self._private.exchange(X25519PublicKey.from_public_bytes(public))
        except ValueError:
            raise PacketError("it holds a key that is not valid") from None
        keys = b"".join(sorted([self.public, public]))
        info = keys + f"tersefed {purpose}".encode()
        return HKDF(SHA256(), 32, self._job, info).derive(shared)

    def vouch(self, signer: Ed25519PrivateKey, partner: str, pinned: bytes) -> bytes:
        """Says to one partner that this run's key is the site's, and that the site pins it."""
        return signer.sign(self._statement(self._name, self.public, partner, pinned))

    def is_vouched(
        self, own: Ed25519PrivateKey, partner: str, pinned: bytes, public: bytes, voucher: bytes
    ) -> bool:
        statement = self._statement(
            partner, public, self._name, own.public_key().public_bytes_raw()
        )
        try:
            Ed25519PublicKey.from_public_bytes(pinned).verify(voucher, statement)
        except InvalidSignature:
            return False
        return True

    def _statement(self, signer: str, public: bytes, reader: str, pinned: bytes) -> bytes:
        names = json.dumps(["tersefed voucher", signer, reader]).encode()
        return self._job + public + pinned + names

    def deal(self, publics: Sequence[bytes]) -> list[bytes]:
        """One new secret, sealed for each of these keys."""
        secret = self.private(b"deal" + b"".join(publics))[:MASK_KEY_BYTES]
        return [aes_key_wrap(self.pair_secret(public, "seal"), secret) for public in publics]

    def unseal(self, dealer: bytes, sealed: bytes) -> bytes:
        try:
            return aes_key_unwrap(self.pair_secret(dealer, "seal"), sealed)
        except InvalidUnwrap:
            raise PacketError("its secret was not sealed for this site") from None
