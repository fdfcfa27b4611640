"""Who a caller is: join tokens, and the identity that a state folder keeps."""

import base64
import hashlib
import json
import secrets
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from tersefed_core.errors import InputError, too_new
from tersefed_core.files import replacing

Role = Literal["site", "operator", "viewer"]
IDENTITY_FILE, VIEWER_FILE = "identity.json", "viewer.json"
IDENTITY_FORMAT = 1
DEFAULT_PORT = 7433
_TOKEN_PREFIX = "tersefed1_"
_MAX_TOKEN_BYTES = 1 << 14


def new_secret() -> str:
    return secrets.token_urlsafe(32)


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def split_address(address: str, default_port: int = DEFAULT_PORT) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address.strip()}")
        if parts.hostname and not parts.hostname.isdecimal() and not parts.path:
            return parts.hostname, default_port if parts.port is None else parts.port
    except ValueError:
        pass
    raise InputError(f"'{address}' is no address. Write HOST:PORT, as in 127.0.0.1:{default_port}.")


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class Identity:
    """A join token is one of these too, with a secret that serves only to enrol."""

    name: str
    role: Role
    address: str
    authority: str
    """The certificate of the coordinator's authority, in PEM."""
    secret: str = field(repr=False)
    token_hash: str = ""
    """The hash of the join token that made this identity."""

    def save(self, path: Path) -> None:
        with replacing(path) as scratch:
            scratch.write_text(json.dumps({"format": IDENTITY_FORMAT, **asdict(self)}), "utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_text("utf-8"))
            if fields.pop("format") > IDENTITY_FORMAT:
                raise too_new(path)
            return cls(**fields)
        except FileNotFoundError:
            raise InputError(
                f"{path.parent} holds no identity. Give the folder of `tersefed serve`, or join "
                "with a token from `tersefed invite`."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{path} is damaged. Delete it and join with a new token.") from None

    def as_token(self) -> str:
        fields = [self.name, self.role, self.address, self.authority, self.secret]
        packed = zlib.compress(json.dumps(fields).encode(), 9)
        return _TOKEN_PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def from_token(cls, token: str) -> Self:
        text = "".join(token.split()).strip("\"'")  # mail programs wrap long lines
        try:
            packed = base64.urlsafe_b64decode(text.removeprefix(_TOKEN_PREFIX) + "==")
            unpacker = zlib.decompressobj()
            name, role, address, authority, secret = json.loads(
                unpacker.decompress(packed, _MAX_TOKEN_BYTES)
            )
            if unpacker.eof:
                return cls(name, role, address, authority, secret)
        except (ValueError, TypeError, zlib.error):
            pass
        raise InputError("That is not a whole join token. Copy all that `tersefed invite` printed.")
