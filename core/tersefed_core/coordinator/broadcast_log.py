"""One epoch's broadcasts, and the fewest bytes that bring any site up to the latest."""

from collections import deque
from dataclasses import dataclass, replace

from tersefed_core.coordinator.instructions import Outbox
from tersefed_core.coordinator.plan import Plan
from tersefed_core.coordinator.requests import Masking
from tersefed_core.documents import Document, fingerprint
from tersefed_core.methods.exchange import Broadcast, Replica
from tersefed_core.protocol.messages import (
    Begin,
    Kind,
    Message,
    Parcel,
    Payload,
    float32_excess,
    payloads_of_document,
    payloads_of_packets,
)

_HEADER_BYTES = 16


@dataclass(slots=True)
class _Past:
    """A broadcast that some site may have missed."""

    message: Message
    size: int
    parcel: Parcel | None = None


class BroadcastLog:
    """Numbers the broadcasts, and keeps the latest while they are smaller than a snapshot.

    None is kept from before one that stands alone, which a site applies to whatever it holds.
    """

    def __init__(
        self, epoch: int, plan: Plan, replica: Replica, outbox: Outbox, first_round: int
    ) -> None:
        self._plan, self._replica = plan, replica
        self._run, self._pack, self._traffic = outbox.run, outbox.pack, outbox.traffic
        self.epoch, self.round = epoch, 0
        self._held: dict[str, int] = {}
        """The round that each site has been brought up to."""
        self._counted: dict[str, int] = {}
        """The last round in which each site's answer was counted."""
        self._backlog: deque[_Past] = deque()
        self._backlog_bytes = 0
        self._latest = Message(Kind.ROUND, outbox.run)
        self._parcels: dict[tuple[int, bool, Masking | None], Parcel] = {}
        self._snapshot: Parcel | None = None
        self._alone = 0
        """The round of the latest broadcast that stands alone."""
        self._origin: Parcel | None = None
        point = replica["point"]
        self._at_zero = not point.any()
        sites_have_one = any(summary.first_point for summary in plan.summaries.values())
        self._start = fingerprint(point) if sites_have_one and not self._at_zero else None
        fields: dict[str, object] = {
            "terms": plan.agreement.terms.fields,
            "method": plan.method.settings.model_dump(mode="json", exclude_defaults=True),
            "members": len(plan.problem.shares),
        }
        if plan.masked:
            fields |= {"masked": True, **({"rows": plan.weights} if plan.by_rows else {})}
        if plan.masked and plan.most_rows:
            fields["most_rows"] = plan.most_rows
        if first_round:
            fields["first_round"] = first_round  # so that no site keeps a memory from before
        self._begin = payloads_of_document(Document(fields, plan.agreement.terms.arrays))

    def publish(self, kind: Kind, broadcast: Broadcast, query: list[Payload]) -> None:
        """Makes `broadcast` the latest round, and applies it to the coordinator's replica."""
        method = self._plan.method
        self.round += 1
        payloads = payloads_of_packets(broadcast.packets, method.codecs) + query
        scalars = [float(value) for value in broadcast.scalars]
        self._latest = Message(
            kind, self._run, self.epoch, self.round, broadcast.action, payloads, scalars
        )
        self._parcels, self._snapshot = {}, None
        if kind == Kind.ROUND:
            method.apply(self._replica, broadcast)
        past = self._latest if kind == Kind.ROUND else replace(self._latest, payloads=())
        size = _HEADER_BYTES + 8 * len(scalars) + sum(len(data) for _, data in past.payloads)
        if kind == Kind.ROUND and method.stands_alone(broadcast.action):
            self._alone, self._backlog, self._backlog_bytes = self.round, deque(), 0
        self._backlog.append(_Past(past, size))
        self._backlog_bytes += size
        snapshot_bytes = sum(array.nbytes + 64 for array in self._replica.values())
        while self._backlog_bytes > snapshot_bytes and len(self._backlog) > 1:
            self._backlog_bytes -= self._backlog.popleft().size

    def count(self, sites: list[str]) -> None:
        self._counted.update(dict.fromkeys(sites, self.round))

    def resume(self, site: str, epoch: int, round: int) -> None:
        """Takes a site's word for what it holds."""
        if site in self._held and epoch == self.epoch and round <= self.round:
            self._held[site] = round
        else:
            self.forget(site)

    def forget(self, site: str) -> None:
        self._held.pop(site, None)

    def parcels_for(self, site: str, masking: Masking | None = None) -> list[Parcel]:
        """All that `site` needs in order to answer the latest round, which it is then sent."""
        held, codecs = self._held.get(site), self._plan.method.codecs
        self._held[site] = self.round
        if held == self.round - 1:
            parcel = self._asking(site, masking, applied=False)
            self._traffic.saved_down += float32_excess(parcel.message, codecs)
            return [parcel]
        parcels = []
        if held is None:
            start = self._start_of(site) if self._reaches(0) else Begin.SNAPSHOT_FOLLOWS
            share = self._plan.problem.shares.get(site, 0.0)
            begin = Message(Kind.BEGIN, self._run, self.epoch, 0, start, self._begin, [share])
            parcels.append(self._pack(begin))
            held = None if start == Begin.SNAPSHOT_FOLLOWS else 0
        if held is None and self._alone and self._reaches(0):
            self._origin = self._origin or self._snapshot_of({"point": self._replica["origin"]}, 0)
            parcels.append(self._origin)
        elif held is None or not self._reaches(held):
            self._snapshot = self._snapshot or self._snapshot_of(self._replica, self.round)
            parcels.append(self._snapshot)
            held = self.round
        held = max(held or 0, self._alone - 1)
        parcels += [self._missed(round) for round in range(held + 1, self.round)]
        parcels.append(self._asking(site, masking, applied=held == self.round))
        excess = sum(float32_excess(parcel.message, codecs) for parcel in parcels)
        if self.round - held > 1:
            # In float32, one snapshot would have taken the place of a long backlog.
            whole = sum(4 * array.size for array in self._replica.values())
            excess = min(excess, max(whole - sum(parcel.size for parcel in parcels), 0))
        self._traffic.saved_down += excess
        return parcels

    def _reaches(self, held: int) -> bool:
        return max(held, self._alone - 1) >= self.round - len(self._backlog)

    def _start_of(self, site: str) -> Begin:
        if self._at_zero:
            return Begin.AT_ZERO
        own = self._plan.summaries[site].first_point
        return Begin.AT_OWN_FIRST_POINT if own == self._start else Begin.SNAPSHOT_FOLLOWS

    def _snapshot_of(self, replica: Replica, round: int) -> Parcel:
        payloads = payloads_of_document(Document(arrays=replica))
        return self._pack(Message(Kind.SNAPSHOT, self._run, self.epoch, round, 0, payloads))

    def _missed(self, round: int) -> Parcel:
        past = self._backlog[round - self.round - 1]
        if past.parcel is None:
            past.parcel = self._pack(replace(past.message, silent=True))
        return past.parcel

    def _asking(self, site: str, masking: Masking | None, applied: bool) -> Parcel:
        since = self.round - 1 - self._counted.get(site, 0)
        bare = applied and self._latest.kind == Kind.ROUND
        if (key := (since, bare, masking)) not in self._parcels:
            message = self._latest
            if since or bare:
                message = replace(message, since=since, payloads=() if bare else message.payloads)
            self._parcels[key] = self._pack(masking.applied(message) if masking else message)
        return self._parcels[key]
