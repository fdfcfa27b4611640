"""A site's noise for one private run: its part of it, each draw's single use, and the cost."""

import json
import logging
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.privacy.budget import Budget
from tersefed_core.privacy.clipped import NOISY, TALLY, Clipped
from tersefed_core.privacy.errors import discreetly
from tersefed_core.privacy.settings import Privacy
from tersefed_core.protocol.keys import Cohort
from tersefed_core.site.rules import Rules

log = logging.getLogger("tersefed.site")


@dataclass(frozen=True)
class Draw:
    """One noisy answer. It is sent again only among the very same sites and keys."""

    of: Clipped
    cohort: Cohort | None
    ticket: int
    """The first that it answered. Partners' masks cancel only if they drew for the same one, or a
    coordinator could hold one site's noise still and average its partners' away."""
    values: dict[str, Array]


class Curator:
    """Raises an InputError at once if the site's budget cannot bear the job."""

    def __init__(self, opening: Document, privacy: Privacy, rules: Rules, budget: Budget) -> None:
        told = {name: opening.fields.get(name) for name in ("uid", "task", "privacy")}
        self._run = sha256(json.dumps(told, sort_keys=True).encode()).hexdigest()[:32]
        self.privacy, self._rules, self._budget = privacy, rules, budget
        self._last: Draw | None = None
        self._unreported = 0.0
        budget.require_room(self._run, privacy.promise)

    def draw(self, clipped: Clipped, cohort: Cohort | None, ticket: int) -> Draw:
        """`cohort` is None for an answer with no masks.

        Once the run's allowance is used, the answer is noise alone, as other sites count on that.
        """
        if self._last and self._last.of is clipped and self._last.cohort == cohort:
            return self._last
        self._last, part = None, self._part(clipped, cohort)
        total = self._total(clipped) if (counts := self._charge(clipped)) else 0.0
        noisy = clipped.sum.noisy(np.broadcast_to(total, clipped.sum.size), part)
        self._last = Draw(clipped, cohort, ticket, {NOISY: noisy, TALLY: np.array([counts, part])})
        return self._last

    def newly_spent(self) -> float:
        """The ε that was charged since the last call."""
        spent, self._unreported = self._unreported, 0.0
        return spent

    def _part(self, clipped: Clipped, cohort: Cohort | None) -> float:
        """1/(h − 1) of the variance, so that it is whole even for a site that knows its own part.

        A site that pins partners or has a budget takes nobody else's existence on trust. Its
        partners were told the same number, or their masks would not cancel.
        """
        others, pinned = cohort.size - 1 if cohort else 0, len(self._rules.partners)
        if pinned or self._rules.max_epsilon is not None:
            others = min(others, clipped.partners if clipped.partners <= pinned else 0)
        return 1 / max(others, 1)

    def _charge(self, clipped: Clipped) -> bool:
        try:
            spent = self._budget.charge(self._run, self.privacy.promise, clipped.sum.mechanism)
        except OSError as error:
            raise InputError(
                "It cannot record the ε that it spends, so it sends nothing. Ask its owner to free "
                "space on the disk of the worker's state folder.",
                f"Cannot write to the state folder: {error}",
            ) from None
        self._unreported += spent or 0.0
        return spent is not None

    def _total(self, clipped: Clipped) -> Array:
        with discreetly():
            total = clipped.total().reshape(clipped.sum.size)
        if not np.isfinite(total).all():
            log.error(
                "A clipped sum is not finite, which is a fault in the method. Please report it."
            )
        return np.nan_to_num(total, posinf=0.0, neginf=0.0)
