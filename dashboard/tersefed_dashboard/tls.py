"""The certificate that the dashboard serves: the user's own, or a self-signed one that it keeps."""

import ipaddress
import logging
import ssl
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tersefed_core.errors import InputError
from tersefed_core.files import private_folder, replacing

log = logging.getLogger("tersefed.dashboard")

LIFE = timedelta(days=820)
"""Apple's systems refuse more than 825."""
_PEM = serialization.Encoding.PEM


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
    names = [_name(host) for host in dict.fromkeys(["localhost", "127.0.0.1", *hosts])]
    certificate = _still_good(files, names) or _issue(files, names)
    fingerprint = certificate.fingerprint(hashes.SHA256()).hex(":").upper()
    log.info("The certificate in %s is self-signed. Its SHA-256 is %s.", files.chain, fingerprint)
    return files


def _still_good(files: Certificate, names: list[x509.GeneralName]) -> x509.Certificate | None:
    with suppress(InputError):
        files.check()
        certificate = x509.load_pem_x509_certificate(files.chain.read_bytes())
        held = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        fresh = datetime.now(UTC) < certificate.not_valid_after_utc - LIFE / 2
        return certificate if fresh and set(names) <= set(held) else None
    return None


def _issue(files: Certificate, names: list[x509.GeneralName]) -> x509.Certificate:
    key, start = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC) - timedelta(days=2)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "tersefed dashboard")])
    serial = x509.random_serial_number()
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial, start, start + LIFE)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    private_folder(files.key.parent)
    for path, content in ((files.key, secret), (files.chain, certificate.public_bytes(_PEM))):
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    return certificate


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
