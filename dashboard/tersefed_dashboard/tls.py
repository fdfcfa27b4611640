"""The certificate that the dashboard serves: the user's own, or a self-signed one that it keeps."""

import logging
import ssl
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from tersefed_core.errors import InputError
from tersefed_core.files import private_folder, replacing
from tersefed_proto.certificates import host_name, issue

log = logging.getLogger("tersefed.dashboard")

LIFE = timedelta(days=820)
"""Apple's systems refuse more than 825."""


class Certificate(NamedTuple):
    """The PEM files of a certificate chain and its key."""

    chain: Path
    key: Path

    def check(self) -> None:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*self, password=b"")
        except OSError:
            raise InputError(
                f"Cannot serve TLS with {self.chain} and {self.key}. Both must be readable PEM "
                "files, and the key must be the certificate's own, with no passphrase."
            ) from None


def self_signed(state: Path, hosts: Iterable[str]) -> Certificate:
    """Kept, so that a browser's exception lasts, until it is half spent or lacks a host."""
    files = Certificate(state / "dashboard.crt", state / "dashboard.key")
    names = ["localhost", "127.0.0.1", *hosts]
    certificate = _still_good(files, names) or _issue(files, names)
    fingerprint = certificate.fingerprint(hashes.SHA256()).hex(":").upper()
    log.info("The certificate in %s is self-signed. Its SHA-256 is %s.", files.chain, fingerprint)
    return files


def _still_good(files: Certificate, hosts: list[str]) -> x509.Certificate | None:
    with suppress(InputError):
        files.check()
        certificate = x509.load_pem_x509_certificate(files.chain.read_bytes())
        held = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        fresh = datetime.now(UTC) < certificate.not_valid_after_utc - LIFE / 2
        return certificate if fresh and set(map(host_name, hosts)) <= set(held) else None
    return None


def _issue(files: Certificate, hosts: list[str]) -> x509.Certificate:
    key, chain = issue("tersefed dashboard", hosts, datetime.now(UTC), LIFE)
    private_folder(files.key.parent)
    for path, content in ((files.key, key), (files.chain, chain)):
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    return x509.load_pem_x509_certificate(chain)
