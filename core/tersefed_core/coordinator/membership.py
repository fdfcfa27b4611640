"""The state of each site of a run, and every way in which it changes.

The run waits for a site in the first row. It has gone on without one in the second, and takes it
back once it has sent its summary again.

                        no stream     owes its summary     at hand
    waited for          OFFLINE       READING              READY
    not waited for      GONE          LATE                 STANDBY

    change              from                               to
    CONNECTS            any of a row                       that row's READING or LATE
    DISCONNECTS         any of a row                       that row's OFFLINE or GONE
    SUMMARISES          READING; LATE                      READY; STANDBY
    MISSES_DEADLINE     OFFLINE; READING, READY, STANDBY   GONE; LATE
    IS_CHOSEN           STANDBY                            READY
    IS_PASSED_OVER      READY                              STANDBY
    IS_BARRED           any of the six                     BARRED
    STANDS_ASIDE        any of the six                     ASIDE

A site that is held back, as by its owner, counts as having no stream. Only its description differs.
A site whose partner is away is stranded: it keeps its state, but is neither counted nor asked.

Any other change leaves the state as it is. BARRED and ASIDE are final. They differ in that a site
which the job lets stand aside no longer counts towards a quorum of "all".
"""

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf

from tersefed_core.errors import printable
from tersefed_core.tasks.agreement import Summary

MAX_ERRORS = 3
"""A site is barred after this many errors with no good reply between them."""
MAX_REPEATS = 10
"""How often a site may have itself asked again with no error, or that could go on for ever."""
MAX_DEATHS = 3
"""A site is barred once so many of its workers have gone while they owed the same step."""
MAX_RESTARTS = 3
"""A site whose lateness has cost this many epochs stays out, or it could stall the run for ever."""


class SiteState(Enum):
    """Where a site stands with a run. The table above has each one's meaning."""

    OFFLINE = auto()
    READING = auto()
    READY = auto()
    GONE = auto()
    LATE = auto()
    STANDBY = auto()
    BARRED = auto()
    ASIDE = auto()


class Change(Enum):
    """What can happen to a site."""

    CONNECTS = auto()
    DISCONNECTS = auto()
    SUMMARISES = auto()
    MISSES_DEADLINE = auto()
    IS_CHOSEN = auto()
    IS_PASSED_OVER = auto()
    IS_BARRED = auto()
    STANDS_ASIDE = auto()


OFFLINE, READING, READY, GONE, LATE, STANDBY, BARRED, ASIDE = SiteState
_WAITED_FOR, _NOT_WAITED_FOR = (OFFLINE, READING, READY), (GONE, LATE, STANDBY)
TRANSITIONS: dict[Change, dict[SiteState, SiteState]] = {
    Change.CONNECTS: dict.fromkeys(_WAITED_FOR, READING) | dict.fromkeys(_NOT_WAITED_FOR, LATE),
    Change.DISCONNECTS: dict.fromkeys(_WAITED_FOR, OFFLINE) | dict.fromkeys(_NOT_WAITED_FOR, GONE),
    Change.SUMMARISES: {READING: READY, LATE: STANDBY},
    Change.MISSES_DEADLINE: {OFFLINE: GONE, READING: LATE, READY: LATE, STANDBY: LATE},
    Change.IS_CHOSEN: {STANDBY: READY},
    Change.IS_PASSED_OVER: {READY: STANDBY},
    Change.IS_BARRED: dict.fromkeys(_WAITED_FOR + _NOT_WAITED_FOR, BARRED),
    Change.STANDS_ASIDE: dict.fromkeys(_WAITED_FOR + _NOT_WAITED_FOR, ASIDE),
}
_DOING = {READING: "reading its data", LATE: "late", READY: "working", STANDBY: "working"}
"""The states that have a stream, in the words of a run's status."""


@dataclass(slots=True)
class _Site:
    """All that a run knows of one site."""

    state: SiteState = OFFLINE
    summary: Summary | None = None
    reason: str = ""
    """Why the run does not wait for it."""
    errors: int = 0
    repeats: int = 0
    dead: set[str] = field(default_factory=set)
    """Its worker processes that went offline with an answer owed, since it last made headway."""
    headway: tuple[int, float] = (0, inf)
    """Its updates and the run's best residual, when the last of them went."""
    restarts: int = 0


class Membership:
    """The sites of one run. Every change of state goes through `_move`."""

    def __init__(self, names: Iterable[str], quorum: int | None) -> None:
        self._sites = {name: _Site() for name in sorted(names)}
        self._by_state: dict[SiteState, set[str]] = {state: set() for state in SiteState}
        self._by_state[OFFLINE].update(self._sites)
        self._away, self._out = set(self._sites), set[str]()
        self._quorum = quorum
        self.names = list(self._sites)
        self.away: Set[str] = self._away
        """Those that cannot be asked now: all but the READY and the STANDBY."""
        self.out: Set[str] = self._out
        """Those that cannot come back: the BARRED and the ASIDE."""
        self.awaited = set(self._sites)
        """Those whose summaries the run waits for: the OFFLINE and the READING."""
        self.holds: dict[str, str] = {}
        """Those that are held back, each with the reason."""
        self.quorum = quorum or len(self._sites)
        self._needs_two = False
        self._partners: dict[str, Collection[str]] = {}
        self.groups: dict[str, frozenset[str]] = {}
        """For each site with partners, all that they tie it to, itself included."""

    # Questions.

    def state(self, site: str) -> SiteState:
        return self._sites[site].state

    def having(self, state: SiteState) -> Set[str]:
        return self._by_state[state]

    def is_online(self, site: str) -> bool:
        return self.state(site) in _DOING

    def online(self) -> list[str]:
        return list(filter(self.is_online, self.names))

    def is_flapping(self, site: str) -> bool:
        return self._sites[site].restarts >= MAX_RESTARTS

    @property
    def present(self) -> int:
        return len(self._sites) - len(self._away) - len(self.stranded(self._away))

    def stranded(self, absent: Set[str]) -> set[str]:
        """The sites that are not `absent`, but are tied to one that is."""
        broken = {self.groups[site] for site in self.groups.keys() & absent} if self.groups else ()
        return {site for group in broken for site in group} - absent

    @property
    def spare(self) -> int:
        """How many more sites could be barred before the quorum is out of reach."""
        return len(self._sites) - len(self._out) - self.quorum

    def reasons(self) -> dict[str, str]:
        """Why the run does not wait for some sites."""
        return {name: site.reason for name, site in self._sites.items() if site.reason}

    def describe(self, sites: Iterable[str]) -> list[str]:
        return [f"{site} ({self._doing(site)})" for site in sorted(sites)]

    def _doing(self, site: str) -> str:
        return _DOING.get(self.state(site)) or self.holds.get(site, "offline")

    # Changes of state.

    def restore(
        self, summaries: Mapping[str, Summary], reasons: Mapping[str, str], aside: Collection[str]
    ) -> None:
        """Takes up a checkpoint, while every site is still offline."""
        for site, summary in summaries.items():
            self._sites[site].summary = summary
        for site, reason in reasons.items():
            self._move(
                site, Change.STANDS_ASIDE if site in aside else Change.MISSES_DEADLINE, reason
            )

    def connect(self, site: str) -> None:
        self._sites[site].repeats = 0
        self.holds.pop(site, None)
        self._move(site, Change.CONNECTS)

    def disconnect(self, site: str, hold: str = "") -> None:
        self.holds.pop(site, None)
        self.holds |= {site: hold} if hold else {}
        self._move(site, Change.DISCONNECTS)

    def summarise(self, site: str, summary: Summary) -> bool:
        """Returns whether the summary differs from an earlier one."""
        before, self._sites[site].summary = self._sites[site].summary, summary
        self._move(site, Change.SUMMARISES)
        return before is not None and not before.same_as(summary)

    def bind(self, site: str, partners: Collection[str]) -> None:
        """Its partners are among the run's sites."""
        if set(partners) != set(self._partners.get(site, ())):
            self._partners[site], self.groups = partners, {}
            for name, own in self._partners.items():
                if own and not self.groups.get(name, set()) >= {*own}:
                    tied = [self.groups.get(each, (each,)) for each in (name, *own)]
                    self.groups |= dict.fromkeys(group := frozenset().union(*tied), group)

    def need_two(self) -> None:
        """A masked sum has at least two sites, whatever the job's quorum."""
        self._needs_two = True
        self._count_quorum()

    def take_back(self, site: str) -> None:
        self._move(site, Change.IS_CHOSEN)

    def go_on_without(self, sites: Iterable[str], restarts: bool) -> None:
        """`restarts` says that their absence costs an epoch."""
        for site in sites:
            self._sites[site].restarts += restarts
            reason = "it missed the deadline" if self.is_online(site) else "it was offline"
            reason = f"it was held back ({self._doing(site)})" if site in self.holds else reason
            self._move(site, Change.MISSES_DEADLINE, reason)

    def choose(self, kept: Collection[str] = ()) -> dict[str, Summary]:
        """The next members: those at hand or `kept`. A flapping site only makes up the quorum."""
        stranded = self.stranded(self._away)
        present = {site for site in self._sites if site not in self._away} - stranded
        steady = {site for site in present if not self.is_flapping(site)}
        steady -= self.stranded(present - steady)
        chosen = steady if len(steady) >= self.quorum else set(present)
        for site in present | stranded:
            if site in chosen:
                self._move(site, Change.IS_CHOSEN)
            else:
                flaps = self.is_flapping(site)
                reason = "it dropped out too often" if flaps else "a partner of it was absent"
                self._move(site, Change.IS_PASSED_OVER, reason)
        chosen |= set(kept) - self._out
        return {name: s.summary for name, s in self._sites.items() if name in chosen and s.summary}

    def exclude(self, site: str, reason: str, stands_aside: bool = False) -> None:
        self._move(site, Change.STANDS_ASIDE if stands_aside else Change.IS_BARRED, reason)

    def _move(self, name: str, change: Change, reason: str = "") -> None:
        site = self._sites[name]
        self._by_state[site.state].remove(name)
        site.state = state = TRANSITIONS[change].get(site.state, site.state)
        self._by_state[state].add(name)
        site.reason = "" if state in _WAITED_FOR else printable(reason) or site.reason
        if state in (READY, STANDBY):
            self._away.discard(name)
        else:
            self._away.add(name)
        if state in (OFFLINE, READING):
            self.awaited.add(name)
        else:
            self.awaited.discard(name)
        if state in (BARRED, ASIDE):
            self._out.add(name)
        self._count_quorum()

    def _count_quorum(self) -> None:
        given = self._quorum or max(len(self._sites) - len(self._by_state[ASIDE]), 1)
        self.quorum = max(given, min(2 * self._needs_two, len(self._sites) - len(self._out)))

    # Counts of what a site got wrong.

    def count_error(self, site: str) -> bool:
        """Returns whether that was one too many."""
        self._sites[site].errors += 1
        return self._sites[site].errors >= MAX_ERRORS

    def count_repeat(self, site: str) -> bool:
        """Returns whether that was one too many."""
        self._sites[site].repeats += 1
        return self._sites[site].repeats > MAX_REPEATS

    def count_death(
        self, name: str, worker: str, updates: int, residual: float, enough: int
    ) -> bool:
        """Returns whether that was one too many. A lower residual or `enough` updates clear it.

        A link that breaks again and again counts once, as the same worker comes back.
        """
        site = self._sites[name]
        # The updates are fewer than before if the run has started again since.
        if not 0 <= updates - site.headway[0] < enough or residual < site.headway[1]:
            site.dead.clear()
        site.dead.add(worker)
        site.headway = updates, residual
        return len(site.dead) >= MAX_DEATHS

    def count_answer(self, name: str, in_epoch: bool) -> None:
        """A good reply clears the counts. One in the set-up says nothing of keeping its place."""
        site = self._sites[name]
        site.errors = 0
        if in_epoch:
            site.repeats = 0
