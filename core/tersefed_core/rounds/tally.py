"""One request's replies: checked whole, then summed in the order of the sites' names."""

from collections import deque
from collections.abc import Iterable
from math import isfinite

import numpy as np

from tersefed_core.codecs.parts.floats import all_finite
from tersefed_core.documents import Document
from tersefed_core.errors import NonFiniteError, PacketError, listing
from tersefed_core.methods.exchange import Answer, Total
from tersefed_core.rounds.messages import Kind, Message
from tersefed_core.rounds.plan import Plan
from tersefed_core.rounds.script import Call, Replies


class Tally:
    def __init__(self, call: Call, sites: Iterable[str], plan: Plan, seed: int) -> None:
        self._call, self._plan, self._seed = call, plan, seed
        self._queue = deque(sorted(sites))
        self._early: dict[str, Answer] = {}
        self._vectors = [np.zeros(space.size, space.dtype) for space in call.ask.vectors]
        self._scalars: dict[str, Iterable[float]] = {}
        self._reports: dict[str, Document] = {}
        self._non_finite: list[str] = []

    def add(self, site: str, message: Message) -> None:
        """Raises PacketError, having changed nothing, if the reply is misshapen."""
        ask = self._call.ask
        if message.kind == Kind.NON_FINITE or not all(map(isfinite, message.scalars)):
            self._non_finite.append(site)
        elif message.kind != self._call.kind:
            raise PacketError("it answers another kind of request")
        elif message.kind == Kind.REPORT:
            self._reports[site] = message.document()
        else:
            packets = message.packets(self._plan.method.codecs, self._seed, site)
            spaces = [packet.codec.space for packet in packets]
            if spaces != list(ask.vectors) or len(message.scalars) != ask.scalars:
                raise PacketError("it does not hold the vectors and scalars that were asked for")
            self._early[site] = Answer(packets, message.scalars)
            while self._queue and self._queue[0] in self._early:
                self._take(self._queue.popleft())

    def _take(self, site: str) -> None:
        answer = self._early.pop(site)
        for packet, vector in zip(answer.packets, self._vectors, strict=True):
            packet.add_to(vector, self._plan.problem.shares[site])
        self._scalars[site] = answer.scalars

    def close(self) -> Replies:
        for site in sorted(self._early):
            self._take(site)
        sites = list(self._scalars)
        scalars = np.array(list(self._scalars.values())).reshape(len(sites), self._call.ask.scalars)
        shares = np.array([self._plan.problem.shares[site] for site in sites])
        total = Total(self._vectors, scalars, shares, sites)
        error = None
        if self._non_finite:
            error = NonFiniteError(f"{listing(sorted(self._non_finite))} got a NaN or an infinity")
        elif not all(map(all_finite, self._vectors)):
            error = NonFiniteError("the sum of the sites' replies overflowed")
        return Replies(total, dict(sorted(self._reports.items())), error)
