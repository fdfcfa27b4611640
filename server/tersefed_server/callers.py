"""Who may call: invitations, enrolment and revocation. Only hashes of secrets are kept."""

import re
import sqlite3
import time
from dataclasses import dataclass
from typing import Any, get_args

from tersefed_core.errors import InputError, TersefedError, suggest
from tersefed_proto.identity import Role, hash_secret, new_secret

MAX_NAME_LENGTH = 200
OWN_OPERATOR, OWN_VIEWER = "(coordinator)", "(dashboard)"
"""The identities in the coordinator's own folder."""


class RefusedError(TersefedError):
    """A secret or a token that opens nothing."""


@dataclass(frozen=True)
class Caller:
    """Whoever made a call, as its secret shows."""

    name: str
    role: Role


class Callers:
    """The database's table of sites, operators and viewers."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def invite(self, name: str, role: str, valid_seconds: float) -> str:
        """A token's secret. An earlier identity of that name works until the token is used."""
        if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name != name.strip():
            raise InputError(
                f"A name needs 1 to {MAX_NAME_LENGTH} printable characters, with no outer spaces."
            )
        if name in (OWN_OPERATOR, OWN_VIEWER):
            raise InputError(f"The name {name} is the coordinator's own. Choose another.")
        if role not in get_args(Role):
            raise InputError(f"Unknown role '{role}'. {suggest(role, get_args(Role))}")
        if not valid_seconds > 0:
            raise InputError("A token must be valid for some time. Give a positive --expires.")
        known = self._find("name", name)
        if known and not known["revoked"] and known["role"] != role:
            raise InputError(
                f"{name} is already a {known['role']}. Revoke it, or use another name."
            )
        secret = new_secret()
        self._write(
            "INSERT INTO callers (name, role, token_hash, token_expires) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (name) DO UPDATE SET role = excluded.role, revoked = 0, token_used = 0, "
            "token_hash = excluded.token_hash, token_expires = excluded.token_expires, "
            "secret_hash = CASE WHEN revoked THEN NULL ELSE secret_hash END",
            (name, role, hash_secret(secret), time.time() + valid_seconds),
        )
        return secret

    def enrol(self, token_secret: str, secret_hash: str) -> str | None:
        """The name whose secret this replaced, or None if the call only repeats an earlier one."""
        row = self._find("token_hash", hash_secret(token_secret))
        if row is None or row["revoked"]:
            raise RefusedError("The join token is unknown, replaced or revoked. Ask for a new one.")
        if row["token_used"]:
            if row["secret_hash"] == secret_hash:
                return None
            raise RefusedError("The join token was already used. Ask for a new one.")
        if time.time() > row["token_expires"]:
            raise RefusedError("The join token has expired. Ask for a new one.")
        if not re.fullmatch("[0-9a-f]{64}", secret_hash) or self._find("secret_hash", secret_hash):
            raise InputError("Enrolment needs the SHA-256 of a new secret.")
        self._write(
            "UPDATE callers SET secret_hash = ?, token_used = 1 WHERE name = ?",
            (secret_hash, row["name"]),
        )
        return str(row["name"])

    def admit_own(self, name: str, role: Role, secret: str) -> None:
        self._write(
            "INSERT OR REPLACE INTO callers (name, role, secret_hash) VALUES (?, ?, ?)",
            (name, role, hash_secret(secret)),
        )

    def identify(self, secret: str) -> Caller:
        row = self._find("secret_hash", hash_secret(secret))
        if row is None:
            raise RefusedError("The coordinator does not know this identity. Ask for a new token.")
        if row["revoked"]:
            raise RefusedError("This identity was revoked. Ask the operator for a new token.")
        return Caller(row["name"], row["role"])

    def revoke(self, name: str) -> None:
        names = [caller["name"] for caller in self.everyone()]
        if name not in names:
            hint = suggest(name, names) if names else "Nobody is invited yet."
            raise InputError(f"Nobody is called '{name}'. {hint}")
        self._write("UPDATE callers SET revoked = 1 WHERE name = ?", (name,))

    def seen(self, name: str) -> None:
        self._write("UPDATE callers SET last_seen = ? WHERE name = ?", (time.time(), name))

    def sites(self) -> list[str]:
        """The sites that are invited and not revoked."""
        return [c["name"] for c in self.everyone() if c["role"] == "site" and not c["revoked"]]

    def everyone(self) -> list[dict[str, Any]]:
        rows = self._database.execute(
            "SELECT name, role, revoked, secret_hash IS NOT NULL AS enrolled, last_seen "
            "FROM callers WHERE name NOT IN (?, ?) ORDER BY name",
            (OWN_OPERATOR, OWN_VIEWER),
        )
        return [dict(row) for row in rows]

    def _find(self, column: str, value: str) -> Any:
        query = f"SELECT * FROM callers WHERE {column} = ?"
        return self._database.execute(query, (value,)).fetchone()

    def _write(self, statement: str, values: tuple[Any, ...]) -> None:
        with self._database:
            self._database.execute(statement, values)
