"""The coordinator's own certificate authority, and the short-lived certificate that it serves."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tersefed_core.errors import DamagedError
from tersefed_core.files import replacing
from tersefed_proto.certificates import PEM, issue
from tersefed_proto.service import SERVER_NAME

AUTHORITY_FILE = "authority.pem"
AUTHORITY_LIFE = timedelta(days=36500)
CERTIFICATE_LIFE = timedelta(days=90)


def _now() -> datetime:
    return datetime.now(UTC)


class Authority:
    """The key and certificate that every identity trusts, made at the first start."""

    def __init__(self, folder: Path, clock: Callable[[], datetime] = _now) -> None:
        self._clock = clock
        path = folder / AUTHORITY_FILE
        if not path.exists():
            name = f"tersefed {x509.random_serial_number() % 16**8:08x}"
            with replacing(path) as scratch:
                scratch.write_bytes(b"".join(issue(name, None, clock(), AUTHORITY_LIFE)))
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
        self.pem = self._certificate.public_bytes(PEM).decode()

    def credentials(self, hosts: Iterable[str]) -> grpc.ServerCredentials:
        """Credentials that renew themselves. Callers trust the authority, so they never notice."""
        names = [SERVER_NAME, "localhost", *hosts]
        issued = self._clock()

        def renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal issued
            if abs(self._clock() - issued) < CERTIFICATE_LIFE / 3:
                return None
            issued = self._clock()
            return self._issue(names)

        return grpc.dynamic_ssl_server_credentials(self._issue(names), renewed)  # type: ignore[arg-type]

    def _issue(self, hosts: list[str]) -> grpc.ServerCertificateConfiguration:
        signer = self._key, self._certificate
        pair = issue(SERVER_NAME, hosts, self._clock(), CERTIFICATE_LIFE, signer)
        return grpc.ssl_server_certificate_configuration([pair])
