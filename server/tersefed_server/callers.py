"""Who may call: invitations, enrolment and revocation. Only hashes of secrets are kept."""

import re
import sqlite3
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from tersefed_core.errors import InputError, TersefedError, suggest
from tersefed_proto.identity import Role, hash_secret, new_secret
from tersefed_server import audit
from tersefed_server.database import damaged, is_sound

MAX_NAME_LENGTH = 200
OWN_OPERATOR, OWN_VIEWER = "(coordinator)", "(dashboard)"
"""The identities in the coordinator's own folder."""
REVOKED = "This identity was revoked. Ask the operator for a new token."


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
        self._unsaved: dict[str, str] = {}
        """Who revoked whom while the disk was full. These are in force all the same."""

    def invite(self, name: str, role: str, valid_seconds: float, who: str) -> str:
        """A token's secret. An earlier identity of that name works until the token is used."""
        if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name != name.strip():
            raise InputError(
                f"A name needs 1 to {MAX_NAME_LENGTH} printable characters, with no space at "
                "either end."
            )
        if name in (OWN_OPERATOR, OWN_VIEWER):
            raise InputError(
                f"The name {name} is reserved for the coordinator's own use. Choose another."
            )
        if role not in get_args(Role):
            raise InputError(
                f"Unknown role '{role}'. {suggest(role, get_args(Role))} "
                "A person who submits jobs needs the role operator."
            )
        if not valid_seconds > 0:
            raise InputError("A token must be valid for some time. Give a positive --expires.")
        self.save_revocations()
        known = self._find("name", name)
        if known and not known["revoked"] and known["role"] != role:
            raise InputError(
                f"{name} is already a {known['role']}. Revoke it, or use another name."
            )
        secret = new_secret()
        with self._database as database:
            database.execute(
                "INSERT INTO callers (name, role, token_hash, token_expires, invited_by) "
                "VALUES (?,?,?,?,?) ON CONFLICT (name) DO UPDATE SET role = excluded.role, "
                "revoked = 0, token_used = 0, invited_by = excluded.invited_by, "
                "token_hash = excluded.token_hash, token_expires = excluded.token_expires, "
                "secret_hash = CASE WHEN revoked THEN NULL ELSE secret_hash END",
                (name, role, hash_secret(secret), time.time() + valid_seconds, who),
            )
            audit.record(database, who, "invite", name, role)
        return secret

    def enrol(self, token_secret: str, secret_hash: str) -> str | None:
        """The name whose secret this replaced, or None if the call only repeats an earlier one."""
        self.save_revocations()
        row = self._find("token_hash", hash_secret(token_secret))
        if row is None or row["revoked"]:
            raise RefusedError(
                "The join token is unknown, replaced or revoked. Ask the operator for a new one."
            )
        if row["token_used"]:
            if row["secret_hash"] == secret_hash:
                return None
            raise RefusedError("The join token was already used. Ask the operator for a new one.")
        if time.time() > row["token_expires"]:
            raise RefusedError("The join token has expired. Ask the operator for a new one.")
        if not re.fullmatch("[0-9a-f]{64}", secret_hash) or self._find("secret_hash", secret_hash):
            raise InputError("Enrolment needs the SHA-256 of a new secret.")
        with self._database as database:
            database.execute(
                "UPDATE callers SET secret_hash = ?, token_used = 1 WHERE name = ?",
                (secret_hash, row["name"]),
            )
            inviter = f", invited by {row['invited_by']}" if row["invited_by"] else ""
            audit.record(database, row["name"], "join", "", row["role"] + inviter)
        return str(row["name"])

    def admit_own(self, name: str, role: Role, secret: str) -> None:
        """Writes nothing if nothing is new, so that a coordinator can start on a full disk."""
        if self._find("secret_hash", hash_secret(secret)) is None:
            with self._database:
                self._database.execute(
                    "INSERT OR REPLACE INTO callers (name, role, secret_hash) VALUES (?, ?, ?)",
                    (name, role, hash_secret(secret)),
                )

    def identify(self, secret: str) -> Caller:
        row = self._find("secret_hash", hash_secret(secret))
        if row is None:
            raise RefusedError(
                "The coordinator does not know this identity. Ask the operator for a new token."
            )
        if row["revoked"] or row["name"] in self._unsaved:
            raise RefusedError(REVOKED)
        return Caller(row["name"], row["role"])

    def revoke(self, name: str, who: str) -> None:
        """It is in force at once, and lasts beyond a restart after `save_revocations`."""
        names = [caller["name"] for caller in self.everyone()]
        if name not in names:
            hint = suggest(name, names) if names else "Nobody is invited yet."
            raise InputError(f"Nobody is called '{name}'. {hint}")
        self._unsaved[name] = who

    def save_revocations(self) -> list[str]:
        """Voids the unused invitations of those revoked, and returns whom they were for."""
        voided: list[str] = []
        with self._database as database:
            for name, who in self._unsaved.items():
                database.execute("UPDATE callers SET revoked = 1 WHERE name = ?", (name,))
                own = self._void_invitations(name)
                detail = f"voids the invitations of {', '.join(own)}" if own else ""
                audit.record(database, who, "revoke", name, detail)
                voided += own
        self._unsaved = {}
        return voided

    def _void_invitations(self, inviter: str) -> list[str]:
        """An invitation from before the audit trail names no inviter, so may be any operator's."""
        unused = (
            "token_hash IS NOT NULL AND NOT token_used AND NOT revoked AND "
            "(invited_by = ?1 OR invited_by IS NULL AND ?2 = 'operator')"
        )
        values = inviter, self._find("name", inviter)["role"]
        rows = self._database.execute(f"SELECT name FROM callers WHERE {unused}", values)
        names = sorted(name for [name] in rows)
        void = "UPDATE callers SET token_hash = NULL, token_expires = 0"
        self._database.execute(f"{void} WHERE {unused}", values)
        return names

    def seen(self, times: Mapping[str, float]) -> None:
        with self._database:
            statement = "UPDATE callers SET last_seen = ?2 WHERE name = ?1"
            self._database.executemany(statement, times.items())

    def sites(self, state: str | None = None) -> list[str]:
        """Those in one state, or else all that are not revoked."""
        sites = [caller for caller in self.everyone() if caller["role"] == "site"]
        states = (state,) if state else ("invited", "expired", "enrolled")
        return [site["name"] for site in sites if site["state"] in states]

    def everyone(self) -> list[dict[str, Any]]:
        """Each one's state is invited, expired, enrolled or revoked."""
        rows = self._database.execute(
            "SELECT name, role, CASE WHEN revoked THEN 'revoked' "
            "WHEN secret_hash IS NOT NULL THEN 'enrolled' "
            "WHEN token_expires < ? THEN 'expired' ELSE 'invited' END AS state, "
            "invited_by, last_seen FROM callers WHERE name NOT IN (?, ?) ORDER BY name",
            (time.time(), OWN_OPERATOR, OWN_VIEWER),
        )
        revoked = {"state": "revoked"}
        return [dict(row) | (revoked if row["name"] in self._unsaved else {}) for row in rows]

    def verify(self) -> None:
        query = f"SELECT count(*) FROM callers WHERE NOT {is_sound('callers')}"
        if self._database.execute(query).fetchone()[0]:
            raise damaged("The list of sites and people")

    def _find(self, column: str, value: str) -> Any:
        query = f"SELECT * FROM callers WHERE {column} = ?"
        return self._database.execute(query, (value,)).fetchone()
