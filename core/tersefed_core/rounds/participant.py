"""A site's side of a run: messages in, answers out. All of its state is soft."""

from dataclasses import dataclass, field, replace
from math import isfinite

import numpy as np

from tersefed_core.arrays import Array, Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, NonFiniteError, PacketError
from tersefed_core.job import parse_task
from tersefed_core.methods import METHODS
from tersefed_core.methods.ends import Turn
from tersefed_core.methods.exchange import Answer, Broadcast, Replica
from tersefed_core.methods.method import Method, MethodSettings
from tersefed_core.rounds.messages import (
    Begin,
    Error,
    Kind,
    Lost,
    Message,
    Open,
    payloads_of_document,
    payloads_of_packets,
    size_limit,
)
from tersefed_core.rounds.mishaps import Mishaps
from tersefed_core.rounds.summaries import summary_to_document
from tersefed_core.tasks.agreement import Holding, TaskFactory
from tersefed_core.tasks.task import Site, Task


@dataclass
class _Opened:
    run: int
    request: Document
    holding: Holding
    terms: Document | None = None
    task: Task | None = None


@dataclass
class _Epoch:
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
    answer: Message | None = None
    """To the current round, in case it has to be sent again."""


class Participant:
    def __init__(
        self, site: Site, factory: TaskFactory | None = None, mishaps: Mishaps | None = None
    ) -> None:
        self._site, self._factory = site, factory
        self._opened: _Opened | None = None
        self._epoch: _Epoch | None = None
        self._mishaps = mishaps or Mishaps()

    @property
    def size_limit(self) -> int:
        task = self._opened.task if self._opened else None
        return size_limit(task.layout.size if task else 0)

    def handle(self, message: Message) -> Message | None:
        """Never raises: whatever goes wrong becomes the answer."""
        try:
            with np.errstate(all="ignore"):
                return self._dispatch(message)
        except InputError as error:
            if error.detail:
                self._mishaps.log(message.run, self._site.name, error.detail)
            return _error(message, Error.BAD_INPUT, str(error))
        except PacketError as error:
            self._epoch = None
            return _error(message, Error.IN_TASK, f"It refused a request, as {error}.")
        except (Exception, SystemExit) as error:
            text = self._mishaps.explain(message.run, self._site.name, error)
            return _error(message, Error.IN_TASK, text)

    def _dispatch(self, message: Message) -> Message | None:
        if message.kind == Kind.OPEN:
            return self._open(message)
        if self._opened is None or self._opened.run != message.run:
            return None
        if message.kind == Kind.CLOSE:
            self._opened = self._epoch = None
        elif message.kind == Kind.BEGIN:
            self._begin(self._opened, message)
        elif self._epoch is None or self._epoch.number != message.epoch:
            return _out_of_step(message)
        elif message.kind == Kind.SNAPSHOT:
            self._restore(self._epoch, message)
        else:
            return self._follow(self._epoch, message)
        return None

    def _open(self, message: Message) -> Message:
        request = message.document()
        opened = self._opened
        if opened is None or (opened.run, opened.request.fields) != (message.run, request.fields):
            self._opened = self._epoch = None
            self._site = replace(self._site, seed=int(request.fields["seed"]))
            holding = parse_task(request.fields["task"]).open(self._site, self._factory)
            opened = self._opened = _Opened(message.run, request, holding)
        document = summary_to_document(opened.holding.summary)
        if message.action == Open.WITH_FIRST_POINT and opened.holding.first_point is not None:
            arrays = document.arrays | {"first_point": opened.holding.first_point}
            document = Document(document.fields, arrays)
        held = self._epoch
        epoch, round = (held.number, held.round) if held and held.replica else (0, 0)
        payloads = payloads_of_document(document)
        return Message(Kind.OPEN, message.run, epoch, round, message.action, payloads)

    def _begin(self, opened: _Opened, message: Message) -> None:
        self._epoch = None
        document = message.document()
        terms = Document(document.fields["terms"], document.arrays)
        if opened.task is None or opened.terms is None or not terms.equals(opened.terms):
            opened.task = None  # frees the old one first
            opened.terms, opened.task = terms, opened.holding.build(terms)
        cls = METHODS.find(document.fields["method"]["name"])
        method = cls(cls.Settings.parse(document.fields["method"], "method"), opened.task.layout)
        replica: Replica = {}
        if message.action == Begin.AT_ZERO:
            replica["point"] = method.layout.zeros()
        elif message.action == Begin.AT_OWN_FIRST_POINT and opened.holding.first_point is not None:
            replica["point"] = opened.holding.first_point
        share, members = message.scalars[0], document.fields["members"]
        self._epoch = _Epoch(message.epoch, opened.task, method, share, members, replica)

    def _restore(self, epoch: _Epoch, message: Message) -> None:
        if message.round >= epoch.round:
            replica = message.document().arrays
            if "point" not in replica or replica["point"].shape != (epoch.method.layout.size,):
                raise PacketError("its snapshot does not hold this model")
            if message.round > epoch.round:
                epoch.answer = None
            epoch.replica, epoch.round = replica, message.round

    def _follow(self, epoch: _Epoch, message: Message) -> Message | None:
        if message.round < epoch.round:
            return None
        if message.round > epoch.round + 1 or not epoch.replica:
            return _out_of_step(message)
        packets = message.packets(epoch.method.codecs, self._site.seed, "")
        if message.round > epoch.round:
            epoch.answer = None
        # Before the broadcast is applied, so that the memory left behind is freed first.
        settled = message.silent or epoch.answer or _settle_memory(epoch, message)
        if message.round > epoch.round:
            if message.kind == Kind.ROUND:
                self._epoch = None  # until the replica is whole again
                broadcast = Broadcast(message.action, packets, message.scalars)
                epoch.method.apply(epoch.replica, broadcast)
                self._epoch = epoch
            epoch.round = message.round
        if message.silent:
            return None
        if epoch.answer:
            return epoch.answer
        if not settled:
            return _reply(message, Kind.LOST, Lost.MEMORY)
        memory = dict(epoch.memory)
        given = packets[0].decode() if packets and message.kind != Kind.ROUND else None
        try:
            answer = self._answer(epoch, message, memory, given)
        except NonFiniteError:
            return _reply(message, Kind.NON_FINITE)
        epoch.answer, epoch.pending = answer, (message.round, memory)
        return answer

    def _answer(
        self, epoch: _Epoch, message: Message, memory: dict[str, Array], given: Vector | None
    ) -> Message:
        task, method, name = epoch.task, epoch.method, self._site.name
        point = epoch.replica["point"] if given is None else given
        if message.kind == Kind.REPORT:
            payloads = payloads_of_document(task.report_on(point))
            return replace(_reply(message, Kind.REPORT), payloads=payloads)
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
        if message.kind == Kind.PROBE:
            answer = Answer([turn.encode(method.lossless, task.loss_and_operator(point)[1])])
        else:
            answer = method.answer(turn)
        scalars = [float(value) for value in answer.scalars]
        if not all(map(isfinite, scalars)):
            raise NonFiniteError
        payloads = payloads_of_packets(answer.packets, method.codecs)
        return Message(
            message.kind, message.run, message.epoch, message.round, 0, payloads, scalars
        )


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


def _reply(request: Message, kind: Kind, action: int = 0) -> Message:
    return Message(kind, request.run, request.epoch, request.round, action)


def _out_of_step(request: Message) -> Message | None:
    asked = not request.silent and request.kind != Kind.SNAPSHOT
    return _reply(request, Kind.LOST, Lost.REPLICA) if asked else None


def _error(request: Message, action: Error, text: str) -> Message:
    payloads = payloads_of_document(Document({"text": text}))
    return replace(_reply(request, Kind.ERROR, action), payloads=payloads)
