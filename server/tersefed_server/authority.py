"""The coordinator's own certificate authority, and the short-lived certificate that it serves."""

import ipaddress
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tersefed_core.errors import DamagedError
from tersefed_core.files import replacing
from tersefed_proto.service import SERVER_NAME

AUTHORITY_FILE = "authority.pem"
AUTHORITY_LIFE = timedelta(days=36500)
CERTIFICATE_LIFE = timedelta(days=90)
_CLOCK_SLACK = timedelta(days=2)
_PEM = serialization.Encoding.PEM


def _now() -> datetime:
    return datetime.now(UTC)


class Authority:
    """The key and certificate that every identity trusts, made at the first start."""

    def __init__(self, folder: Path, clock: Callable[[], datetime] = _now) -> None:
        self._clock = clock
        path = folder / AUTHORITY_FILE
        if not path.exists():
            key = ec.generate_private_key(ec.SECP256R1())
            name = _name(f"tersefed {x509.random_serial_number() % 16**8:08x}")
            builder = self._builder(name, name, key, AUTHORITY_LIFE).add_extension(
                x509.BasicConstraints(ca=True, path_length=0), critical=True
            )
            with replacing(path) as scratch:
                certificate = builder.sign(key, hashes.SHA256())
                scratch.write_bytes(_private_pem(key) + certificate.public_bytes(_PEM))
        try:
            loaded = serialization.load_pem_private_key(path.read_bytes(), None)
            self._certificate = x509.load_pem_x509_certificate(path.read_bytes())
            self._certificate.verify_directly_issued_by(self._certificate)
            if loaded.public_key() != self._certificate.public_key():
                raise ValueError
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
            raise DamagedError(f"{path} is damaged. Restore it from a backup.") from None
        assert isinstance(loaded, ec.EllipticCurvePrivateKey)
        self._key = loaded
        self.pem = self._certificate.public_bytes(_PEM).decode()

    def credentials(self, hosts: Iterable[str]) -> grpc.ServerCredentials:
        """Credentials that renew themselves. Callers trust the authority, so they never notice."""
        names = [_alternative(host) for host in dict.fromkeys([SERVER_NAME, "localhost", *hosts])]
        issued = self._clock()

        def renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal issued
            if abs(self._clock() - issued) < CERTIFICATE_LIFE / 3:
                return None
            issued = self._clock()
            return self._issue(names)

        return grpc.dynamic_ssl_server_credentials(self._issue(names), renewed)  # type: ignore[arg-type]

    def _issue(self, names: list[x509.GeneralName]) -> grpc.ServerCertificateConfiguration:
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            self._builder(_name(SERVER_NAME), self._certificate.subject, key, CERTIFICATE_LIFE)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        pair = (_private_pem(key), certificate.public_bytes(_PEM))
        return grpc.ssl_server_certificate_configuration([pair])

    def _builder(
        self,
        subject: x509.Name,
        issuer: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        life: timedelta,
    ) -> x509.CertificateBuilder:
        now, serial = self._clock(), x509.random_serial_number()
        return x509.CertificateBuilder(
            issuer, subject, key.public_key(), serial, now - _CLOCK_SLACK, now + life
        )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
