"""What a site's owner has decided about masks. No job can change any of it."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tersefed_core.masking.site_keys import own_key
from tersefed_core.tasks.task import Site


def from_system(site: Site) -> bytes:
    return secrets.token_bytes(32)


def from_seed(site: Site) -> bytes:
    """No secret at all. It lets a run repeat to the bit, where one person owns every site."""
    return sha256(f"{site.seed}/{site.name}".encode()).digest()


@dataclass(frozen=True)
class Rules:
    """The defaults are a daemon's."""

    allow_unmasked: bool = False
    partners: Mapping[str, bytes] = field(default_factory=dict)
    """The public keys of the sites that every masked sum must hold."""
    key: Ed25519PrivateKey | None = None
    """The site's own, if it has partners."""
    entropy: Callable[[Site], bytes] = from_system
    """Where a run's keys come from."""
    max_epsilon: float | None = None
    """The budget of differential privacy for the life of the site's data."""
    state: Path | None = None
    """The site's folder."""


ONE_OWNER = Rules(allow_unmasked=True, entropy=from_seed)
"""For the sites of `run`, `simulate` and `compare`."""


@dataclass(frozen=True)
class Choices:
    """A daemon's rules in a form that JSON holds, for the process that runs its jobs."""

    state: str
    """The site's folder."""
    allow_unmasked: bool
    partners: dict[str, str]
    """Their keys in hex."""
    max_epsilon: float | None

    def rules(self) -> Rules:
        partners = {name: bytes.fromhex(key) for name, key in self.partners.items()}
        state = Path(self.state)
        key = own_key(state) if partners else None
        return Rules(self.allow_unmasked, partners, key, max_epsilon=self.max_epsilon, state=state)
