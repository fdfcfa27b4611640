"""A site's lasting Ed25519 key, and the lines in which owners give each other its public half."""

import base64
import json
import re
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from filelock import FileLock

from tersefed_core.errors import InputError, too_new
from tersefed_core.files import replacing, writing_to

KEY_FILE, KEY_FORMAT = "site-key.json", 1
MAX_PARTNERS = 256
_MAX_FILE_BYTES = 1 << 20
_PREFIX = "tersefed-key1_"
_KEY = re.compile(r"""([A-Za-z0-9_-]{48})["']?\s*(#.*)?""")
_AROUND_NAME = " \t\u00a0\"'>,;:="
"""What spreadsheets, mail and web pages put there."""
_HOW = "Each line is what `tersefed site key` prints at one partner: its name, then its key."


def own_key(state: Path) -> Ed25519PrivateKey:
    """It is made when first needed, so a site that has already joined needs no new token."""
    path = state / KEY_FILE
    if not path.exists():
        with writing_to(state), FileLock(state / f".{KEY_FILE}.lock", mode=0o600):
            if not path.exists():
                secret = Ed25519PrivateKey.generate().private_bytes_raw().hex()
                with replacing(path) as scratch:
                    scratch.write_text(json.dumps({"format": KEY_FORMAT, "ed25519": secret}))
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > KEY_FORMAT:
            raise too_new(path)
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(fields["ed25519"]))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged. Restore it, or delete it and give your partners the new key."
        ) from None


def key_line(name: str, public: bytes) -> str:
    return f"{name} {_PREFIX}{base64.urlsafe_b64encode(public + _check(name, public)).decode()}"


def read_partners(path: Path, name: str, own: bytes) -> dict[str, bytes]:
    """Their public keys by name. The site's own line may be there, so that all share one file."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the partners in {path}: {error.strerror}.") from None
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over 1 MiB, so it is no list of partners. {_HOW}")
    is_wide = content.startswith((BOM_UTF16_LE, BOM_UTF16_BE))  # as from PowerShell's >
    if "\0" in (text := content.decode("utf-16" if is_wide else "utf-8-sig", "replace")):
        raise InputError(f"{path} is not plain text. Save it as that. {_HOW}")
    keys = {name: own}
    for number, line in _entries(text):
        if not (entry := _parse(line)):
            raise InputError(
                f"Line {number} of {path} is not a whole key after its site's exact name. {_HOW}"
            )
        partner, key = entry
        if keys.setdefault(partner, key) != key:
            whose = "this site's own" if partner == name else "that of an earlier line"
            raise InputError(
                f"Line {number} of {path} gives {partner} another key than {whose}. "
                "Keep the one that `tersefed site key` prints there now."
            )
    del keys[name]
    if not 1 <= len(keys) <= MAX_PARTNERS:
        raise InputError(
            f"{path} names {len(keys)} other sites, and may name 1 to {MAX_PARTNERS}. {_HOW}"
        )
    return keys


def _entries(text: str) -> list[tuple[int, str]]:
    """The lines with their numbers, less comments. Mail may have put a key on a line of its own."""
    entries: list[tuple[int, str]] = []
    for number, line in enumerate((line.strip()[:1000] for line in text.splitlines()), 1):
        if entries and line.lstrip(_AROUND_NAME).startswith(_PREFIX):
            entries[-1] = entries[-1][0], f"{entries[-1][1]} {line}"[:1000]
        elif line and (not line.startswith("#") or _parse(line)):
            entries.append((number, line))
    return entries


def _parse(line: str) -> tuple[str, bytes] | None:
    """A name may hold any printable character, so the key's check says where it ends."""
    before, _, after = line.partition(_PREFIX)
    code = base64.urlsafe_b64decode(match[1]) if (match := _KEY.fullmatch(after)) else b""
    for name in (before.strip(), before.strip(_AROUND_NAME)):
        if code[32:] == _check(name, code[:32]):
            return name, code[:32]
    return None


def _check(name: str, public: bytes) -> bytes:
    """Catches a slip in copying, and a key under another's name."""
    return zlib.crc32(public + name.encode()).to_bytes(4, "little")
