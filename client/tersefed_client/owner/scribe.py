"""Writes to the site's log what is about to leave.

Messages that are alike share one entry, which says how many may follow. Before that number is
passed another entry doubles it. So the log bounds what has left at every moment, though few rounds
touch the disk. A run that ends in good order adds the exact counts.
"""

import json
import logging
from dataclasses import dataclass
from typing import Any

from tersefed_client.owner.chain import SiteLog
from tersefed_core.methods.method import MethodSettings
from tersefed_core.protocol.keys import Cohort, unpack_places
from tersefed_core.protocol.messages import FIELDS, MASKING, Kind, Message
from tersefed_core.site.gate import Contribution, Gate, Introduction, Release
from tersefed_core.site.rules import Rules

log = logging.getLogger("tersefed.site")

_FIRST_ROUNDS, _LEAST_MORE = 64, 8
_QUOTED = frozenset({Kind.OPEN, Kind.QUERY, Kind.ERROR})
"""The kinds whose words the log repeats. They come once, and not in every round."""
_MOST_QUOTED = 1 << 15


@dataclass(slots=True)
class _Tally:
    """The messages of one entry."""

    entry: int
    up_to: int
    among: int
    count: int = 0
    size: int = 0


class Scribe:
    """For one stretch of one run."""

    def __init__(self, site_log: SiteLog) -> None:
        self._log = site_log
        self._tallies: dict[object, _Tally] = {}
        self._run = 0
        self.among = 0
        """How many sites the present cohort has."""
        self._method = "{}"

    def use(self, method: MethodSettings) -> None:
        self._method = method.model_dump_json(exclude_defaults=True)

    def save(self, release: Release) -> None:
        message, content = release.message, release.content
        kind, self._run = message.kind, message.run
        if release.spent:
            self._append("spends", epsilon=release.spent)
        among, size = self._among(release), _size(message)
        fields = tuple(content.layout.fields) if isinstance(content, Contribution) else ()
        facts = None if kind == Kind.ROUND else _facts(release)
        key = kind, fields, bool(among), repr(facts), self._method
        if (tally := self._tallies.get(key)) is None:
            up_to = _FIRST_ROUNDS if kind == Kind.ROUND else 1
            facts = {"what": kind.name.lower()} | _fields(release) | (facts or {})
            facts |= {"method": json.loads(self._method)} if kind == Kind.ROUND else {}
            entry = self._append("sends", **facts, among=among, up_to=up_to)
            tally = self._tallies[key] = _Tally(entry, up_to, among)
        elif tally.count == tally.up_to or among < tally.among:
            up_to, among = max(2 * tally.count, _LEAST_MORE, tally.up_to), min(among, tally.among)
            self._append("sends more", of=tally.entry, among=among, up_to=up_to)
            tally.up_to, tally.among = up_to, among
        tally.count += 1
        tally.size += size
        if (release.request.kind, kind) == (Kind.OPEN, Kind.ERROR):
            self.close()  # a run that did not open hears no CLOSE

    def close(self) -> None:
        tallies, self._tallies = self._tallies.values(), {}
        try:
            if tallies:
                self._append("sent", counts=[[own.entry, own.count, own.size] for own in tallies])
        except OSError as error:
            log.warning("The log lacks the exact counts of run %d: %s", self._run, error)

    def _append(self, event: str, **facts: object) -> int:
        return self._log.append(event, run=self._run, **facts)

    def _among(self, release: Release) -> int:
        """The sites in the sum that hides it, or 0 if it is not masked."""
        if release.message.payload(MASKING) is None:
            return 0
        if release.message.kind == Kind.UNMASK:
            return len(unpack_places(self.among, bytes(release.request.payload(MASKING) or b"")))
        return self.among


class LoggedGate(Gate):
    """A daemon's gate."""

    def __init__(self, rules: Rules) -> None:
        assert rules.state
        self._log = SiteLog(rules.state)
        self._scribe = Scribe(self._log)
        super().__init__(rules, lambda release: self._scribe.save(release))

    def join(self, cohort: Cohort) -> None:
        super().join(cohort)
        self._scribe.among = cohort.size

    def admit_method(self, settings: MethodSettings) -> None:
        super().admit_method(settings)
        self._scribe.use(settings)

    def close_run(self) -> None:
        super().close_run()
        self._scribe.close()
        self._scribe = Scribe(self._log)


def _size(message: Message) -> int:
    return 8 * len(message.scalars) + sum(len(data) for _, data in message.payloads)


def _fields(release: Release) -> dict[str, Any]:
    if not isinstance(content := release.content, Contribution):
        return {}
    if release.message.kind != release.request.kind:  # it was not finite, and stays here
        return {}
    layout = content.layout
    by_name = [*layout.by_site, *layout.documents]
    return {"sums": sorted(layout.fields.keys() - set(by_name)), "by_name": by_name}


def _facts(release: Release) -> dict[str, Any]:
    """What tells two messages of one kind apart."""
    message, content = release.message, release.content
    facts: dict[str, Any] = {}
    if message.kind in (Kind.QUERY, Kind.REPORT):
        facts["topic"] = _words(release.request).get("topic")
    if isinstance(content, Introduction):
        rows = content.summary.rows if content.rows is None else content.rows
        facts |= {"rows": int(rows), "columns": list(content.columns)}
    if message.kind in _QUOTED and (told := _words(message)):
        told.pop("card", None)  # its keys for masks, which rest on no rows
        text = json.dumps(told)
        facts["told"] = told if len(text) <= _MOST_QUOTED else {"start": text[:_MOST_QUOTED]}
    return facts


def _words(message: Message) -> dict[str, Any]:
    return dict(json.loads(bytes(message.payload(FIELDS) or b"{}")))
