"""Makes the keys and certificates that the coordinator and the dashboard serve."""

import ipaddress
from collections.abc import Iterable
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PEM = serialization.Encoding.PEM
_CLOCK_SLACK = timedelta(days=2)
Signer = tuple[ec.EllipticCurvePrivateKey, x509.Certificate]


def issue(
    name: str, hosts: Iterable[str] | None, now: datetime, life: timedelta, by: Signer | None = None
) -> tuple[bytes, bytes]:
    """A new key and its certificate, as PEM. With no `hosts` it is an authority's."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer, issuer = (by[0], by[1].subject) if by else (key, subject)
    serial, span = x509.random_serial_number(), (now - _CLOCK_SLACK, now + life)
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), serial, *span)
    if hosts is None:
        builder = builder.add_extension(x509.BasicConstraints(True, path_length=0), critical=True)
    else:
        names = x509.SubjectAlternativeName([*map(host_name, dict.fromkeys(hosts))])
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        builder = builder.add_extension(names, critical=False).add_extension(usage, critical=False)
    secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret, builder.sign(signer, hashes.SHA256()).public_bytes(PEM)


def host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
