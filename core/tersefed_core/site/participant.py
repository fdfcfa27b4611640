"""Follows a run at one site: each message in, and at most one reply out through the gate."""

from dataclasses import dataclass, field, replace

import numpy as np

from tersefed_core.aggregation.fields import Coded, Reply
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import NonFiniteError, PacketError
from tersefed_core.job import parse_task
from tersefed_core.methods import METHODS
from tersefed_core.methods.ends import Turn
from tersefed_core.methods.exchange import Broadcast, Replica
from tersefed_core.methods.method import Method, MethodSettings
from tersefed_core.protocol.messages import (
    FIRST_POINT,
    Begin,
    Error,
    Kind,
    Lost,
    Message,
    size_limit,
)
from tersefed_core.protocol.packets import Packet
from tersefed_core.site.gate import Content, Contribution, Failure, Gate, Introduction, Signal
from tersefed_core.site.task_errors import TaskErrors
from tersefed_core.tasks.agreement import LocalData, TaskFactory
from tersefed_core.tasks.task import Site, Task

_NUMBERED = frozenset({Kind.ROUND, Kind.PROBE, Kind.REPORT})
"""The requests that make up an epoch's rounds."""


@dataclass
class _OpenRun:
    """What a site holds for as long as a run lasts."""

    number: int
    request: Document
    data: LocalData
    terms: Document | None = None
    task: Task | None = None
    first_round: int = 0
    """It changes when the run starts again."""


@dataclass
class _Epoch:
    """What a site holds for one epoch."""

    number: int
    task: Task
    method: Method[MethodSettings]
    share: float
    members: int
    replica: Replica
    round: int = 0
    memory: dict[str, Array] = field(default_factory=dict)
    counted: int = 0
    """The round whose answer left `memory` as it is."""
    pending: tuple[int, dict[str, Array]] | None = None
    """The last round answered, and the memory that follows if that answer is counted."""
    answer: Contribution | None = None
    """The answer to the current round, in case it has to be sent again."""


class Participant:
    """One site, through any number of runs. docs/protocol.md has the rules that it follows."""

    def __init__(
        self,
        site: Site,
        factory: TaskFactory | None = None,
        errors: TaskErrors | None = None,
        gate: Gate | None = None,
    ) -> None:
        self._site, self._factory = site, factory
        self._errors, self._gate = errors or TaskErrors(), gate or Gate()
        self._run: _OpenRun | None = None
        self._epoch: _Epoch | None = None

    @property
    def size_limit(self) -> int:
        task = self._run.task if self._run else None
        return size_limit(task.layout.size if task else 0)

    @np.errstate(all="ignore")
    def handle(self, message: Message) -> Message | None:
        """Never raises: whatever goes wrong becomes the reply."""
        try:
            content = self._dispatch(message)
            return self._gate.release(message, content) if content else None
        except PacketError as error:
            self._epoch = None
            failure = Failure(Error.IN_TASK, f"It refused a request, as {error}.")
        except (Exception, SystemExit) as error:
            failure = self._errors.explain(
                message.run, self._site.name, error, self._runs_users_code()
            )
        return self._gate.release(message, failure)

    def _runs_users_code(self) -> bool:
        """Whether a value that tersefed fails on may have come from a user's task or plug-in."""
        if self._run is None:
            return self._factory is not None
        plugged = [self._epoch.method, *self._epoch.method.codecs] if self._epoch else []
        foreign = any(not type(part).__module__.startswith("tersefed_core.") for part in plugged)
        return foreign or self._run.request.fields["task"]["kind"] == "custom"

    def _dispatch(self, message: Message) -> Content | None:
        run, epoch, kind = self._run, self._epoch, message.kind
        if kind in _NUMBERED and run and run.number == message.run:
            if epoch and epoch.number == message.epoch:
                return self._follow(epoch, message)
            return _out_of_step(message)
        if kind == Kind.OPEN:
            return self._open(message)
        if run is None or run.number != message.run:
            return None
        if kind == Kind.CLOSE:
            self._run = self._epoch = None
        elif kind == Kind.QUERY:
            return _answer_query(run.data, *message.query())
        elif kind == Kind.BEGIN:
            self._begin(run, message)
        elif kind == Kind.SNAPSHOT and epoch and epoch.number == message.epoch:
            _restore(epoch, message)
        return None

    def _open(self, message: Message) -> Introduction:
        request, run = message.document(), self._run
        if run is None or (run.number, run.request.fields) != (message.run, request.fields):
            self._run = self._epoch = run = None  # frees the old data first
            self._site = replace(self._site, seed=int(request.fields["seed"]))
            data = parse_task(request.fields["task"]).open(self._site, self._factory)
            run = self._run = _OpenRun(message.run, request, data)
        if self._epoch and self._epoch.replica:
            return Introduction(run.data.summary, self._epoch.number, self._epoch.round)
        return Introduction(run.data.summary, 0, 0)

    def _begin(self, run: _OpenRun, message: Message) -> None:
        kept = self._epoch.memory if self._epoch and self._epoch.method.keeps_memory else {}
        self._epoch = None
        document = message.document()
        terms = Document(document.fields["terms"], document.arrays)
        if (first_round := document.fields.get("first_round", 0)) != run.first_round:
            run.first_round, kept = first_round, {}
        if run.task is None or run.terms is None or not terms.equals(run.terms):
            run.task, kept = None, {}  # frees the old ones first
            run.terms, run.task = terms, run.data.build(terms)
        self._site.require_room_for(run.task.layout)
        cls = METHODS.find(document.fields["method"]["name"])
        method = cls(cls.Settings.parse(document.fields["method"], "method"), run.task.layout)
        replica: Replica = {}
        if message.action == Begin.AT_ZERO:
            replica["point"] = method.layout.zeros()
        elif message.action == Begin.AT_OWN_FIRST_POINT and run.data.first_point is not None:
            replica["point"] = run.data.first_point
        share, members = message.scalars[0], document.fields["members"]
        self._epoch = _Epoch(message.epoch, run.task, method, share, members, replica, memory=kept)

    def _follow(self, epoch: _Epoch, message: Message) -> Content | None:
        if message.round < epoch.round:
            return None
        if message.round > epoch.round + 1 or not epoch.replica:
            return _out_of_step(message)
        packets = message.packets(epoch.method.codecs, self._site.seed, "")
        if is_new := message.round > epoch.round:
            epoch.answer = None
        # Before the broadcast is applied, so that the memory left behind is freed first.
        settled = message.silent or epoch.answer or _settle_memory(epoch, message)
        if is_new and message.kind == Kind.ROUND:
            self._epoch = None  # until the replica is whole again
            epoch.method.apply(epoch.replica, Broadcast(message.action, packets, message.scalars))
            self._epoch = epoch
        epoch.round = message.round
        if message.silent or epoch.answer:
            return None if message.silent else epoch.answer
        if not settled:
            return Signal(Kind.LOST, Lost.MEMORY)
        memory = dict(epoch.memory)
        try:
            epoch.answer = self._answer(epoch, message, packets, memory)
        except NonFiniteError:
            return Signal(Kind.NON_FINITE)
        epoch.pending = message.round, memory
        return epoch.answer

    def _answer(
        self, epoch: _Epoch, message: Message, packets: list[Packet], memory: dict[str, Array]
    ) -> Contribution:
        task, method, name = epoch.task, epoch.method, self._site.name
        turn = Turn(
            task,
            message.action,
            message.scalars,
            epoch.replica,
            memory,
            name,
            epoch.share,
            epoch.members,
            method.codecs,
            (self._site.seed, message.epoch, message.round, name),
        )
        if message.kind == Kind.ROUND:
            values, layout = method.lay_out(method.answer(turn))
            return Contribution(values, layout, epoch.share, method.codecs)
        point = packets[0].decode() if packets else epoch.replica["point"]
        if message.kind == Kind.REPORT:
            return _unweighted(task.report(point, *message.query()))
        values = {"operator": turn.encode(method.lossless, task.loss_and_operator(point)[1])}
        layout = ReplyLayout({"operator": Coded(method.space)})
        return Contribution(values, layout, epoch.share, method.codecs)


def _answer_query(data: LocalData, topic: str, given: Document) -> Contribution:
    if topic == FIRST_POINT and data.first_point is not None:
        return _unweighted({"first": Document(arrays={"point": data.first_point})})
    return _unweighted(data.answer(topic, given))


def _unweighted(reply: Reply) -> Contribution:
    return Contribution(reply, ReplyLayout.of_reply(reply))


def _restore(epoch: _Epoch, snapshot: Message) -> None:
    if snapshot.round >= epoch.round:
        replica = snapshot.document().arrays
        if "point" not in replica or replica["point"].shape != (epoch.method.layout.size,):
            raise PacketError("its snapshot does not hold this model")
        if snapshot.round > epoch.round:
            epoch.answer = None
        epoch.replica, epoch.round = replica, snapshot.round


def _settle_memory(epoch: _Epoch, request: Message) -> bool:
    """Keeps or drops the last answer's changes. False if the coordinator's sums are now wrong."""
    counted = request.round - 1 - request.since
    if epoch.pending and epoch.pending[0] == counted:
        epoch.memory = epoch.pending[1]
    elif epoch.counted != counted:
        if epoch.method.keeps_sums:
            return False
        epoch.memory = {}
    epoch.counted, epoch.pending = counted, None
    return True


def _out_of_step(request: Message) -> Signal | None:
    return None if request.silent else Signal(Kind.LOST, Lost.REPLICA)
