"""A run's dealings with single sites: asking them, hearing them, and leaving out those that fail.

It never moves a run on. Where what it hears unsettles the members, it has the run regroup.
"""

from collections.abc import Collection
from math import inf

from tersefed_core.coordinator.membership import LATE, MAX_DEATHS, MAX_ERRORS, READING
from tersefed_core.coordinator.requests import Needs
from tersefed_core.coordinator.stage import Phase, Stage
from tersefed_core.coordinator.sums import Sums
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, PacketError, TersefedError, brief, listing, printable
from tersefed_core.faults import OwnFaultError
from tersefed_core.job import Job
from tersefed_core.protocol.keys import Card
from tersefed_core.protocol.messages import Error, Kind, Lost, Message, payloads_of_document
from tersefed_core.tasks.agreement import Summary

MAX_EPOCH_JUMP = 1 << 20
"""The most that one site's word may raise the count of epochs by."""
_ANSWERS = frozenset(Kind) - {Kind.OPEN, Kind.ERROR, Kind.LOST}
"""The kinds that the open request judges. The others are about the site itself."""


class Liaison:
    """It raises a TersefedError where the run cannot go on without a site."""

    def __init__(self, job: Job, opening: Document, stage: Stage, sums: Sums) -> None:
        self._job, self._stage = job, stage
        self._sites, self._cards, self._outbox = sums.sites, sums.cards, sums.outbox
        number, pack = sums.outbox.run, sums.outbox.pack
        self._opening = pack(Message(Kind.OPEN, number, payloads=payloads_of_document(opening)))
        self._closing = pack(Message(Kind.CLOSE, number))
        self._hurrying = pack(Message(Kind.HURRY, number, silent=True))

    # Calling the sites.

    def ask(self, site: str) -> None:
        """Sends the open request, again if need be."""
        exchange = self._stage.exchange
        if exchange and site in exchange.awaited and site not in self._sites.away:
            for parcel in exchange.collector.parcels(site):
                self._outbox.send(site, parcel)
            if exchange.hurried:
                self._outbox.send(site, self._hurrying)

    def hurry(self, now: float) -> None:
        assert self._stage.exchange
        self._stage.exchange.hurry(now)
        for site in self._stage.exchange.awaited.keys() - self._sites.away:
            self._outbox.send(site, self._hurrying)

    def leave_out(self, sites: Collection[str]) -> None:
        exchange = self._stage.exchange
        needed = exchange is not None and exchange.request.needs is Needs.ALL
        self._outbox.note("late", f"Going on without {listing(self._sites.describe(sites))}.")
        self._sites.go_on_without(sites, restarts=needed)
        if needed:
            self._stage.regroup()
        elif exchange:
            exchange.stop_waiting()

    def pause(self) -> None:
        if self._stage.phase is not Phase.GATHERING:
            self._stage.regroup()
        for site in self._sites.online():
            self._sites.connect(site)  # it owes its summary again
            self._outbox.send(site, self._closing)
        self._stage.paused = True
        self._outbox.note("paused", "Paused. Other runs may use its sites meanwhile.")

    def resume(self) -> None:
        self._stage.paused = False
        self._outbox.note("resumed", "The pause is over.")
        for site in self._sites.online():
            self.connect(site)

    def close(self) -> None:
        for site in () if self._stage.paused else self._sites.online():
            self._outbox.send(site, self._closing)

    # Hearing from sites.

    def connect(self, site: str) -> None:
        self._sites.connect(site)
        if not self._stage.paused:
            self._outbox.send(site, self._closing if site in self._sites.out else self._opening)

    def disconnect(self, site: str, worker: str) -> None:
        asked = self._stage.exchange is not None and site in self._stage.exchange.awaited
        reading = self._sites.state(site) is READING and not self._stage.paused
        self._sites.disconnect(site)
        self._outbox.note("left", f"{site} went offline.", site)
        if (asked or reading) and self._count_death(site, worker):
            reason = (
                f"its worker died {MAX_DEATHS} times at the same step. The step may need more "
                "memory than the site has. Ask its owner to look at the worker's log"
            )
            self.bar(site, reason, TersefedError(f"Site {site} cannot go on: {reason}."))

    def hold(self, site: str, reason: str) -> None:
        if not reason:
            self.connect(site)
        elif site not in self._sites.out:
            self._sites.disconnect(site, reason)
            self._outbox.note("held", f"Waiting for {site} ({reason}).", site)

    def _count_death(self, site: str, worker: str) -> bool:
        state, updates = self._stage.state, self._outbox.traffic.sites[site].updates
        exact = state is not None and state.plan.method.exact
        residual = (state.progress.best_residual if state and exact else None) or inf
        # An exact method spends a new epoch's first update on getting back to where it was.
        return self._sites.count_death(site, worker, updates, residual, enough=1 + exact)

    def receive(self, site: str, message: Message, size: int, now: float) -> None:
        exchange, kind = self._stage.exchange, message.kind
        codecs = self._stage.state.plan.method.codecs if self._stage.state else ()
        self._outbox.traffic.received(site, message, size, codecs)
        if site in self._sites.out or site in self._sites.holds:
            return
        try:
            if exchange and kind in _ANSWERS and exchange.expects(site, message):
                exchange.accept(site, message, now)
                self._sites.count_answer(site, in_epoch=self._stage.epoch is not None)
            elif kind == Kind.OPEN:
                self._hear_summary(site, message)
            elif kind == Kind.ERROR:
                self._hear_error(site, message)
            elif exchange and exchange.expects(site, message):
                self._hear_lost(site, message)
            else:
                self._hear_late(site)
        except PacketError as error:
            self.refuse(site, str(error))

    def _hear_summary(self, site: str, message: Message) -> None:
        document, stage = message.document(), self._stage
        summary, card = Summary.from_document(document), Card.parse(document.fields.get("card"))
        # Even if a full disk lost a checkpoint, no epoch's number is used twice.
        stage.epochs = max(stage.epochs, min(message.epoch, stage.epochs + MAX_EPOCH_JUMP))
        if summary.rows < 1:
            reason = "a site needs at least one row to have any weight. Check its task's `rows`."
            return self.bar(site, reason, InputError(f"{site}: {reason}"))
        try:
            self._job.task.check_summary(summary)
        except ValueError as error:
            raise PacketError(f"its summary is malformed ({brief(error)})") from None
        unsettles = self._file_card(site, card)
        if site in self._sites.out:
            return None
        if site in self._sites.away:
            self._outbox.note("joined", f"{site} joined.", site)
        if changed := self._sites.summarise(site, summary):
            text = f"The data at {site} changed, or its task did. The run is set up again."
            self._outbox.note("members", text, site)
        member = self._is_member(site)
        in_time = stage.phase in (Phase.AGREEING, Phase.SOLVING)
        if member and not (changed or unsettles):
            self._sites.take_back(site)
            if stage.epoch:
                stage.epoch.log.resume(site, message.epoch, message.round)
            self.ask(site)
        elif member or (in_time and not self._sites.is_flapping(site)):
            stage.regroup()
        return None

    def _file_card(self, site: str, card: Card) -> bool:
        """Returns whether the members have to agree again because of it."""
        before, sites = self._cards.file(site, card), self._sites
        if not card.consents or self._job.privacy.secure_aggregation is True:
            sites.need_two()
        sites.bind(site, card.vouchers.keys() & sites.names)
        self._part_partners()
        if before and self._stage.exchange:
            self._stage.exchange.lose_key(site)
        plan = self._stage.state.plan if self._stage.state and self._stage.epoch else None
        if plan is None:
            return before is not None
        if not (card.key if plan.masked else card.consents):
            return True
        return before is not None and bool(before.vouchers or card.vouchers)

    def _part_partners(self) -> None:
        """Leaves out each site that has a partner which no sum of this run can hold."""
        sites = self._sites
        for site, reason in self._cards.without_partners(sites.names, sites.out):
            self.bar(site, reason, InputError(f"Site {site} cannot take part: {reason}."))

    def _hear_late(self, site: str) -> None:
        if self._sites.state(site) is LATE:
            self._outbox.note("late", f"{site} answered too late to count.", site)
            self._outbox.send(site, self._opening)

    def _hear_lost(self, site: str, message: Message) -> None:
        if self._sites.count_repeat(site) or self._stage.epoch is None:
            raise PacketError("it keeps losing track of the run")
        if message.action == Lost.MEMORY:
            text = (
                f"{site} lost what the method keeps there, as after a restart. The method starts "
                "again from the latest model."
            )
            self._outbox.note("restarted", text, site)
            self._stage.regroup()
        else:
            self._stage.epoch.log.forget(site)
            self.ask(site)

    def _hear_error(self, site: str, message: Message) -> None:
        text = printable(str(message.document().fields.get("text", ""))[:2000])
        in_opening = not (message.epoch or message.round)
        in_epoch = self._stage.epoch is not None and message.epoch == self._stage.epoch.log.epoch
        asked = self._stage.exchange is not None and self._stage.exchange.expects(site, message)
        if not (in_opening or in_epoch or asked):
            self._hear_late(site)
        elif message.action == Error.OWN_FAULT:
            raise OwnFaultError(f"{text} It happened at {site}.")
        elif message.action == Error.STANDS_ASIDE:
            self.exclude(site, text[:500] or "it stands aside", stands_aside=True)
        elif message.action == Error.BAD_INPUT:
            self.bar(site, text, InputError(f"Site {site}: {text}"))
        else:
            # A failed BEGIN or catch-up is followed by LOST, which asks again.
            self._fault(site, "error", text, retry=in_opening or asked)

    def refuse(self, site: str, reason: str) -> None:
        self._fault(site, "rejected", f"Its reply was refused, as {reason}.", retry=True)

    def _fault(self, site: str, kind: str, text: str, retry: bool) -> None:
        sites = self._sites
        self._outbox.note(kind, f"{site}: {text}", site)
        if sites.count_error(site):
            reason = f"failed {MAX_ERRORS} times in a row. {text}"
            self.bar(site, f"it {reason}", TersefedError(f"Site {site} {reason}"))
        elif site not in sites.away:
            if retry:
                self.ask(site)
        elif sites.is_online(site) and (retry or sites.state(site) is LATE):
            self._outbox.send(site, self._opening)

    def bar(self, site: str, reason: str, if_needed: TersefedError) -> None:
        if site not in self._sites.out:
            if not self._sites.spare:
                raise if_needed
            self.exclude(site, reason)

    def exclude(self, site: str, reason: str, stands_aside: bool = False) -> None:
        if self._sites.is_online(site) and not self._stage.paused:
            self._outbox.send(site, self._closing)
        self._sites.exclude(site, reason, stands_aside)
        self._outbox.note("members", f"{site} is left out: {reason.rstrip('.')}.", site)
        if self._sites.spare < 0:
            raise InputError(f"Too few sites are left to go on. {site}: {reason}")
        if self._is_member(site):
            self._stage.regroup()
        self._part_partners()

    def _is_member(self, site: str) -> bool:
        return self._stage.exchange is not None and site in self._stage.exchange.request.members
