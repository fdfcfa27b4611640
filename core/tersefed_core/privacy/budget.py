"""What a site has spent of its privacy, run by run. It is on disk before anything is sent."""

import json
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from hashlib import sha256
from math import fsum
from pathlib import Path

from filelock import FileLock

from tersefed_core.errors import DamagedError, InputError, too_new
from tersefed_core.files import replacing
from tersefed_core.privacy.accountant import Mechanism

FILE, FORMAT = "budget.json", 1
MAX_DELTA = 1e-5
"""The δ that goes with every budget. Without a limit, a job could trade its ε for a large δ."""
_ROUNDING = 1 + 1e-9


@dataclass
class _Account:
    """One allowance of one run. All of its ε counts from its first sum on."""

    run: str
    allowance: str
    epsilon: float
    delta: float
    used: float = 0.0


class Budget:
    """The ε's of a site's runs add up, and so do their δ's.

    Args:
        state: The site's folder. With none, the accounts last only as long as this object.
        max_epsilon: The owner's limit. With none, each run is still held to its own ε.
    """

    def __init__(self, state: Path | None, max_epsilon: float | None = None) -> None:
        self._path, self.max_epsilon = state and state / FILE, max_epsilon
        self._held: list[_Account] = []

    def spent(self) -> float:
        """The ε of all runs so far. Raises a DamagedError if that cannot be known."""
        return _cost(self._read())[0]

    def left(self) -> float | None:
        """None where the owner has set no limit."""
        if self.max_epsilon is None:
            return None
        return max(round(self.max_epsilon - self.spent(), 12), 0.0)

    def require_room(self, run: str, promise: tuple[float, float]) -> None:
        """Raises an InputError unless all of the run's ε and δ fit beside the other runs'."""
        self._require_room(self._read(), run, promise)

    def charge(self, run: str, promise: tuple[float, float], mechanism: Mechanism) -> float | None:
        """Saves one sum's cost, and returns the ε that is newly spent, or None if the run may not.

        Raises OSError if it cannot be saved.
        """
        lock = self._path and FileLock(self._path.with_suffix(".lock"), mode=0o600)
        with lock or nullcontext():
            accounts = self._read()
            self._require_room(accounts, run, promise)
            own = {account.allowance: account for account in accounts if account.run == run}
            opens = mechanism.allowance not in own
            new = _Account(run, mechanism.allowance, mechanism.epsilon, mechanism.delta)
            account = own.setdefault(mechanism.allowance, new)
            used = account.used + mechanism.share
            if used > _ROUNDING or not _within(_cost([*own.values()]), promise):
                return None
            account.used = used
            self._write([*accounts, new] if opens else accounts)
            return account.epsilon if opens else 0.0

    def _require_room(
        self, accounts: list[_Account], run: str, promise: tuple[float, float]
    ) -> None:
        if self.max_epsilon is None:
            return
        spent = _cost([account for account in accounts if account.run != run])
        limits = self.max_epsilon, MAX_DELTA
        for key, used, asked, limit in zip(
            ("epsilon", "delta"), spent, promise, limits, strict=True
        ):
            if used + asked > limit * _ROUNDING:
                left = max(float(f"{limit - used:.9g}"), 0) * (used < limit / _ROUNDING)
                remedy = f"Lower privacy.{key}, or leave" if left else "Leave"
                raise InputError(
                    f"The job asks for {key} = {asked:g}, and the site's privacy budget has "
                    f"{left:g} of {limit:g} left. {remedy} the site out with sites.names."
                )

    def _read(self) -> list[_Account]:
        if self._path is None:
            return self._held
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["format"] > FORMAT:
                raise too_new(f"the site's {FILE}")
            if stored["checksum"] != _checksum(stored["accounts"]):
                raise ValueError
            return [_Account(**own) for own in stored["accounts"]]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, KeyError, TypeError):
            raise DamagedError(
                f"The site's {FILE} is damaged or unreadable, so what it has spent is unknown. Its "
                "owner should put the latest copy back into the state folder."
            ) from None

    def _write(self, accounts: list[_Account]) -> None:
        self._held = accounts
        if self._path:
            plain = [asdict(account) for account in accounts]
            stored = {"format": FORMAT, "accounts": plain, "checksum": _checksum(plain)}
            with replacing(self._path) as scratch:
                scratch.write_text(json.dumps(stored, indent=1))


def _cost(accounts: list[_Account]) -> tuple[float, float]:
    return fsum(own.epsilon for own in accounts), fsum(own.delta for own in accounts)


def _within(cost: tuple[float, float], limit: tuple[float, float]) -> bool:
    return all(own <= most * _ROUNDING for own, most in zip(cost, limit, strict=True))


def _checksum(accounts: object) -> str:
    return sha256(json.dumps(accounts).encode()).hexdigest()
