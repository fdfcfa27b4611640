"""The whole rule for waiting, as one pure function.

A run waits either for summaries, while it gathers its members, or for the replies to a request.
The first line that holds decides:

    nobody is awaited, and the request is complete or needs no check     GO_ON
    too few members are at hand, but other sites would make the quorum   REGROUP
    local steps have gone on for half the deadline since enough answered HURRY, once
    too few have answered, but enough are at hand and working            WAIT, with no clock
    too few are at hand, or none that trains                             WAIT; FAIL after max_wait
    the quorum is there, and others are awaited                          WAIT; LEAVE_OUT at the
                                                                         deadline
    the quorum is there                                                  GO_ON

`decide` changes nothing. It returns the clocks that the run is to keep, so a status may call it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from math import ceil, inf

from tersefed_core.coordinator.exchange import Exchange
from tersefed_core.coordinator.membership import READING, Membership
from tersefed_core.coordinator.requests import Needs
from tersefed_core.errors import listing
from tersefed_core.job import Sites

SLOW_SECONDS = 5.0
"""After this long in one round, the status names the sites that are still working."""
GRACE_SECONDS = 0.75
"""However short the deadline, a site that is asked or hurried has this long to answer.

With none, the masks of the slower sites would never be opened, and no round would end."""


class Step(Enum):
    """What a run does next. The table above says when."""

    WAIT = auto()
    GO_ON = auto()
    HURRY = auto()
    LEAVE_OUT = auto()
    REGROUP = auto()
    FAIL = auto()


WAIT, GO_ON, HURRY, LEAVE_OUT, REGROUP, FAIL = Step


@dataclass(slots=True)
class Clocks:
    """What the rule remembers between two calls. At most one of the two times is set."""

    pace: float = 0.0
    """The seconds that an answer is thought to take."""
    deadline: float | None = None
    """When the run goes on without the stragglers."""
    give_up_at: float | None = None
    """When a run that is short of its quorum fails."""


@dataclass(slots=True)
class Decision:
    """What to do now, and why."""

    step: Step
    clocks: Clocks
    sites: Collection[str] = ()
    """The sites that hold the run up."""
    wake_at: float | None = None
    """When the decision changes, if nothing happens before."""


def decide(
    rules: Sites, sites: Membership, exchange: Exchange | None, clocks: Clocks, now: float
) -> Decision:
    """`exchange` is the open request, or None while the run gathers its members."""
    decision = _decide(rules, sites, exchange, clocks, now)
    if exchange is None or decision.step not in (WAIT, LEAVE_OUT):
        return decision
    if (due := _time_to_hurry(rules, sites, exchange)) is None:
        return decision
    if now >= due:
        return Decision(HURRY, clocks, [*exchange.awaited])
    decision.wake_at = min(due, inf if decision.wake_at is None else decision.wake_at)
    return decision


def _time_to_hurry(rules: Sites, sites: Membership, exchange: Exchange) -> float | None:
    """Enough is the quorum's part of the turn. If all are needed, it is half, given a deadline."""
    request = exchange.request
    if not request.steps or exchange.hurried or exchange.awaited.keys() <= sites.away:
        return None
    if sites.quorum < len(request.members):
        enough = ceil(exchange.asked * sites.quorum / len(request.members))
    elif "deadline" in rules.model_fields_set:
        enough = ceil(exchange.asked / 2)
    else:
        return None
    times = exchange.answered_at
    return times[enough - 1] + rules.deadline / 2 if len(times) >= enough else None


def _decide(
    rules: Sites, sites: Membership, exchange: Exchange | None, clocks: Clocks, now: float
) -> Decision:
    quorum, present = sites.quorum, sites.present
    awaited: Collection[str]
    if exchange is None:
        awaited, counted = sites.awaited, present
        reachable, lacks_trainers = counted, False
    else:
        request, awaited = exchange.request, exchange.awaited
        if exchange.invited and not awaited:
            # A trip that only follows up on a round says nothing of how long work takes.
            seconds = () if request.follows_up else exchange.seconds.values()
            return Decision(GO_ON, Clocks(max(seconds, default=clocks.pace)))
        at_hand = len(request.members)
        # A member counts once it has answered, and also while it is at hand and not yet asked.
        counted = at_hand - len(awaited)
        for site in sites.away:
            if site in request.members:
                at_hand -= 1
                counted -= site not in awaited and site not in exchange.seconds
        if at_hand < quorum <= present:
            return Decision(REGROUP, Clocks(clocks.pace))
        if not exchange.invited and request.needs is not Needs.THOSE_AT_HAND:
            return Decision(GO_ON, clocks)
        reachable = counted + len(awaited)
        lacks_trainers = not exchange.invited and bool(sites.away) and not exchange.pool(sites)

    if counted < quorum <= present:
        return Decision(WAIT, Clocks(clocks.pace), awaited)
    if counted < quorum or lacks_trainers:
        missing = sites.away - sites.out if reachable < quorum or lacks_trainers else set()
        # Reading its data may take a site any time, so that alone never fails a run.
        hopeless = counted >= quorum or present + len(sites.having(READING)) < quorum
        return _short_of_sites(rules, {*awaited, *missing}, hopeless, clocks, now)
    if awaited:
        earliest = _end_of_grace(sites, exchange)
        return _for_stragglers(rules, awaited, _is_early(sites, exchange), earliest, clocks, now)
    return Decision(GO_ON, Clocks(clocks.pace))


def _short_of_sites(
    rules: Sites, missing: Collection[str], hopeless: bool, clocks: Clocks, now: float
) -> Decision:
    if rules.max_wait is None:
        return Decision(WAIT, Clocks(clocks.pace), missing)
    give_up_at = now + rules.max_wait if clocks.give_up_at is None else clocks.give_up_at
    clocks = Clocks(clocks.pace, give_up_at=give_up_at)
    if now < give_up_at:
        return Decision(WAIT, clocks, missing, give_up_at)
    return Decision(FAIL if hopeless else WAIT, clocks, missing)


def _for_stragglers(
    rules: Sites, awaited: Collection[str], early: bool, earliest: float, clocks: Clocks, now: float
) -> Decision:
    """Work may well take longer than the deadline, so an `early` wait adds twice the pace."""
    allowed = rules.deadline + (2 * clocks.pace + 1 if early else 0)
    deadline = now + allowed if clocks.deadline is None else min(clocks.deadline, now + allowed)
    if now < (deadline := max(deadline, earliest)):
        return Decision(WAIT, Clocks(clocks.pace, deadline), awaited, deadline)
    return Decision(LEAVE_OUT, Clocks(allowed if early else clocks.pace), [*awaited])


def _end_of_grace(sites: Membership, exchange: Exchange | None) -> float:
    if exchange is None or exchange.awaited.keys() <= sites.away:
        return -inf
    asked_at = next(iter(exchange.awaited.values()))
    return (asked_at if exchange.hurried_at is None else exchange.hurried_at) + GRACE_SECONDS


def _is_early(sites: Membership, exchange: Exchange | None) -> bool:
    """Whether sites are at work in a turn in which they have too few peers to be late against."""
    if exchange is None or exchange.awaited.keys() <= sites.away:
        return False
    answered = exchange.asked - len(exchange.awaited)
    return answered * len(exchange.request.members) < sites.quorum * exchange.asked


def explain(
    decision: Decision, rules: Sites, sites: Membership, exchange: Exchange | None, now: float
) -> tuple[str, str]:
    """A decision as the run's status and message."""
    names = listing(sites.describe(decision.sites))
    if decision.step is FAIL:
        held = not sites.holds.keys().isdisjoint(decision.sites)
        remedy = "Ask their owners" if held else "Start their workers"
        return "failed", (
            f"The run waited {rules.max_wait:g} s for {names}. "
            f"{remedy}, or set sites.quorum to go on without them."
        )
    asked = exchange.awaited if exchange and exchange.request.epoch else {}
    working = bool(asked) and sites.away.isdisjoint(asked)
    if working and now - min(asked.values()) < SLOW_SECONDS:
        return "running", ""
    message = f"Waiting for {names}."
    if decision.step is LEAVE_OUT or decision.clocks.deadline is not None:
        seconds = max((decision.clocks.deadline or now) - now, 0)
        message += f" The run goes on without them in {seconds:.0f} s."
    return "running" if working else "waiting", message
