"""The one exit of a site. Whatever leaves passes here, and is held to the owner's rules."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

from tersefed_core.aggregation.fields import OwnFigures
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.aggregation.terms import Attempt, masked_size, seal
from tersefed_core.codecs.codec import Codec
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, NonFiniteError, PacketError
from tersefed_core.masking.keyring import Keyring
from tersefed_core.methods.auto import AUTOMATIC
from tersefed_core.methods.method import MethodSettings
from tersefed_core.privacy.budget import Budget
from tersefed_core.privacy.clipped import NOISY, Clipped
from tersefed_core.privacy.settings import Privacy
from tersefed_core.protocol.keys import Card, Cohort
from tersefed_core.protocol.messages import (
    MASKING,
    Error,
    Kind,
    Message,
    payloads_of_document,
    size_limit,
)
from tersefed_core.site.asked_method import check_method
from tersefed_core.site.curator import Curator
from tersefed_core.site.masker import Context, Masker
from tersefed_core.site.rules import Rules
from tersefed_core.tasks.agreement import Summary
from tersefed_core.tasks.task import Site

log = logging.getLogger("tersefed.site")


@dataclass(slots=True)
class Contribution:
    """The site's own values for a round, a query or a report, not yet weighted."""

    values: Mapping[str, Any]
    layout: ReplyLayout
    weight: float = 1.0
    """Its share. Under masks it is its rows, and the coordinator divides the sum by their total."""
    codecs: Sequence[Codec] = ()
    context: Context = field(default_factory=Context)
    public: bool = False
    """Documents of the set-up. In a private run they rest on no rows (`TaskSpec.private`)."""


@dataclass(slots=True)
class Introduction:
    """The summary of the site's data, and the epoch and round that its replica is at."""

    summary: Summary
    epoch: int
    round: int
    columns: Sequence[str] = ()
    rows: int | None = None
    """As in `LocalData`. They are for the site's log, and are not sent."""


@dataclass(slots=True)
class Failure:
    """Why the site has no answer, in words that quote no data."""

    action: Error
    text: str


@dataclass(slots=True)
class Signal:
    """A reply that rests on no rows, such as LOST. To an UNMASK it is the keys that are opened."""

    kind: Kind
    action: int = 0


Content = Contribution | Introduction | Failure | Signal


@dataclass(frozen=True)
class Release:
    """One message that is about to leave, with what asked for it and what it was made of."""

    request: Message
    content: Content
    message: Message
    spent: float = 0.0
    """The ε that was charged for it. An allowance is charged whole, with its first sum."""


_UNSAVED = Failure(
    Error.IN_TASK, "It cannot write to its disk, so it sends nothing. Ask its owner to free space."
)


class Gate:
    """Makes the messages of one site. It raises an InputError where the owner's rules refuse.

    Each goes to `save` before it is returned. If that raises OSError, the message never leaves, and
    the coordinator gets one fixed sentence in its place.
    """

    def __init__(
        self, rules: Rules | None = None, save: Callable[[Release], None] | None = None
    ) -> None:
        self.rules, self._save = rules or Rules(), save
        self._consents = self.rules.allow_unmasked
        self._masker: Masker | None = None
        self._budget = Budget(self.rules.state, self.rules.max_epsilon)
        self._curator: Curator | None = None
        self._asked: tuple[str, Mapping[str, Any]] = "", {}
        self._sent: Message | None = None
        """The latest masked reply. A mask covers one value, so a repeat gets the same bytes."""

    def open_run(self, site: Site, opening: Document) -> None:
        """Makes a run's keys, from the document of its OPEN."""
        job = {name: own for name, own in opening.fields.items() if name not in ("uid", "name")}
        digest = sha256(json.dumps(job, sort_keys=True).encode()).digest()
        self._masker = Masker(Keyring(site.name, digest, self.rules.entropy(site)), self.rules)
        # The only site of a federation has nobody to hide among. One with partners knows better.
        alone = bool(opening.fields.get("alone")) and not self.rules.partners
        self._consents, self._sent = self.rules.allow_unmasked or alone, None
        self._asked = site.name, opening.fields.get("method", {})
        self._curator, privacy = None, Privacy.parse(opening.fields.get("privacy", {}), "privacy")
        if privacy.epsilon:
            self._curator = Curator(opening, privacy, self.rules, self._budget)
        elif self.rules.max_epsilon is not None:
            raise InputError(
                "It has a privacy budget, so it takes only private jobs. Add [privacy] with an "
                f"epsilon of at most {self._budget.left():g}, or leave it out with sites.names."
            )

    def close_run(self) -> None:
        self._masker = self._curator = self._sent = None

    @property
    def privacy(self) -> Privacy | None:
        """The open run's, if it is differentially private."""
        return self._curator.privacy if self._curator else None

    @property
    def keyring(self) -> Keyring:
        return self._own_masker.keyring

    def require_consent(self, what: str, remedy: str) -> None:
        if not self._consents:
            raise InputError(
                f"It sends only masked sums, and {what}. {remedy}, or ask its owner to start "
                "the worker with --allow-unmasked."
            )

    def admit_method(self, settings: MethodSettings) -> None:
        site, asked = self._asked
        check_method(asked, settings, site, AUTOMATIC)

    def admits(self, request: Message) -> bool:
        """False for a masked request that a later one has overtaken."""
        masker = self._own_masker
        if request.ticket and request.ticket < masker.ticket:
            return False
        masker.ticket = request.ticket or masker.ticket
        return True

    def join(self, cohort: Cohort) -> None:
        self._own_masker.join(cohort)

    def release(self, request: Message, content: Content) -> Message:
        message = self._message(request, content)
        spent = self._curator.newly_spent() if self._curator else 0.0
        if self._save:
            try:
                self._save(Release(request, content, message, spent))
            except OSError as error:
                log.error("Nothing is sent, as it cannot be saved first: %s", error)
                return self._message(request, _UNSAVED)
        return message

    @property
    def _own_masker(self) -> Masker:
        assert self._masker
        return self._masker

    def _message(self, request: Message, content: Content) -> Message:
        if isinstance(content, Contribution):
            try:
                return self._contribute(request, content)
            except NonFiniteError:
                return request.reply(Kind.NON_FINITE)
        if isinstance(content, Introduction):
            masker, summary = self._own_masker, content.summary.to_document()
            card = Card(masker.keyring.public, masker.ticket, self._consents, masker.vouchers())
            told = payloads_of_document(
                Document(summary.fields | {"card": card.dump()}, summary.arrays)
            )
            return Message(Kind.OPEN, request.run, content.epoch, content.round, 0, told)
        if isinstance(content, Failure):
            told = payloads_of_document(Document({"text": content.text}))
            return request.reply(Kind.ERROR, content.action, told)
        if content.kind == Kind.UNMASK:
            keys = self._own_masker.open(bytes(request.payload(MASKING) or b""))
            return request.reply(Kind.UNMASK, payloads=[(MASKING, keys)])
        return request.reply(content.kind, content.action)

    def _noisy(self, content: Contribution, cohort: Cohort | None, ticket: int) -> Contribution:
        assert self._curator
        draw = self._curator.draw(content.values[NOISY], cohort, ticket)
        history = content.context.history + draw.ticket.to_bytes(8, "little")
        context = replace(content.context, history=history)
        return Contribution(draw.values, content.layout, context=context)

    def _contribute(self, request: Message, content: Contribution) -> Message:
        layout, values = content.layout, content.values
        noisy = self._curator is not None and not content.public
        if noisy != isinstance(values.get(NOISY), Clipped):
            raise PacketError("the run is private, and it asks for something other than noisy sums")
        if layout.documents and self.rules.partners and not self._consents:
            values = {n: v.bare if isinstance(v, OwnFigures) else v for n, v in values.items()}
        if layout.by_site:
            self.require_consent(
                "the method asks for numbers of this site alone",
                "Declare them as sums in the method's `fields`",
            )
        if (told := request.payload(MASKING)) is None or not request.ticket:
            if layout.terms:
                self.require_consent("it was asked with no masks", "Leave masks on")
            if noisy:
                content = self._noisy(content, None, 0)
                values = content.values
            return layout.write(request, values, content.weight, content.codecs)
        if self._sent and self._sent.ticket == request.ticket:
            return self._sent
        self._sent, masker, attempt = None, self._own_masker, Attempt.from_bytes(bytes(told))
        if noisy:
            if attempt.own_masks or masker.cohort is None:
                raise PacketError("its sum could be opened without some of the noise")
            content = self._noisy(content, masker.cohort, request.ticket)
            values = content.values
        masks = masker.masks(attempt, bytes(told), content.context)
        if masker.cohort and masker.cohort.size < 2:
            self.require_consent("this sum holds no other site", "Add a site")
        largest = max((term.size for term in layout.terms), default=0)
        if masked_size(layout.terms, attempt.windows) > size_limit(largest):
            raise PacketError("its windows would make too large a reply")
        sums = seal(layout.terms, values, content.weight, attempt.windows, masks)
        self._sent = layout.write_masked(request, values, sums)
        return self._sent
