"""Follows a run at one site: each message in, and at most one reply out through the gate."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tersefed_core.aggregation.fields import Coded, Reply
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.aggregation.terms import Attempt
from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import NonFiniteError, PacketError, listing
from tersefed_core.job import parse_task
from tersefed_core.masking.keyring import PUBLIC_BYTES
from tersefed_core.methods import METHODS
from tersefed_core.methods.ends import Turn
from tersefed_core.methods.exchange import Broadcast, Replica
from tersefed_core.methods.method import Method, MethodSettings
from tersefed_core.methods.private.method import PrivateMethod
from tersefed_core.privacy.errors import discreetly
from tersefed_core.privacy.settings import MASKS_OFF
from tersefed_core.protocol.keys import Cohort, pieces
from tersefed_core.protocol.messages import (
    DEAL,
    FIRST_POINT,
    MASKING,
    SEALED,
    Begin,
    Error,
    Kind,
    Lost,
    Message,
    size_limit,
)
from tersefed_core.protocol.packets import Packet
from tersefed_core.site import contexts
from tersefed_core.site.gate import Content, Contribution, Failure, Gate, Introduction, Signal
from tersefed_core.site.masker import Context
from tersefed_core.site.offer import Offer
from tersefed_core.site.rules import from_seed
from tersefed_core.site.task_errors import TaskErrors
from tersefed_core.tasks.agreement import LocalData, TaskFactory, TaskSpec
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
    answer: Contribution | None = None
    """To the latest query, in case that is asked again in other windows."""


@dataclass(frozen=True, slots=True)
class _Memory:
    """What a site keeps from one counted answer to the next."""

    arrays: dict[str, Array] = field(default_factory=dict)
    history: bytes = b""
    """With partners, a digest of all that shaped them."""


@dataclass
class _Epoch:
    """What a site holds for one epoch."""

    number: int
    task: Task
    method: Method[MethodSettings]
    share: float
    weight: float
    members: int
    terms: bytes
    """The digest of its BEGIN."""
    replica: Replica
    memory: _Memory
    round: int = 0
    counted: int = 0
    """The round whose answer left `memory` as it is."""
    pending: tuple[int, _Memory] | None = None
    """The last round answered, and the memory that follows if that answer is counted."""
    answer: Contribution | None = None
    """The answer to the current round, in case it has to be sent again."""
    take: int = 0
    """How often the current round has been dropped."""


class Participant:
    """One site, through any number of runs. docs/contributor/protocol.md has its rules."""

    def __init__(
        self,
        site: Site,
        factory: TaskFactory | None = None,
        errors: TaskErrors | None = None,
        gate: Gate | None = None,
        offer: Offer | None = None,
    ) -> None:
        """With no `offer`, as in a simulation, a job gets the one task and data by any name."""
        self.hurried: Callable[[], bool] = bool
        """Whether a HURRY has come for the message in hand. A runner, which hears it, sets this."""
        self._site, self._factory, self._offer = site, factory, offer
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
            if self._epoch:  # an answer that the gate refused must not shape the next one
                self._epoch.answer = self._epoch.pending = None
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
        if kind == Kind.OPEN:
            return self._open(message)
        if run is None or run.number != message.run or not self._gate.admits(message):
            return None
        if kind in _NUMBERED:
            if epoch and epoch.number == message.epoch:
                return self._follow(epoch, message)
            return _out_of_step(message)
        if kind == Kind.CLOSE:
            self._forget_run()
        elif kind == Kind.QUERY:
            return self._answer_query(run, message)
        elif kind == Kind.UNMASK:
            return Signal(Kind.UNMASK)
        elif kind == Kind.KEYS:
            self._gate.join(Cohort.parse(message))
        elif kind == Kind.BEGIN:
            self._begin(run, message)
        elif kind == Kind.SNAPSHOT and epoch and epoch.number == message.epoch:
            _restore(epoch, message)
        return None

    def _forget_run(self) -> None:
        self._run = self._epoch = None
        self._gate.close_run()

    def _open(self, message: Message) -> Introduction:
        request, run = message.document(), self._run
        if run is None or (run.number, run.request.fields) != (message.run, request.fields):
            run = None
            self._forget_run()  # frees the old data first
            self._site = replace(self._site, seed=int(request.fields["seed"]))
            spec = self._admit(request)
            if self._offer:
                self._factory, path = self._offer.pick(spec)
                self._site = replace(self._site, data=path)
            rules, consent = self._gate.rules, self._gate.require_consent
            site = replace(
                self._site, state=rules.state, partners=(*rules.partners,), consent=consent
            )
            with self._near_rows():
                data = spec.open(site, self._factory)
            if self._gate.privacy:
                rows = data.summary.rows if data.rows is None else data.rows
                data = replace(data, summary=replace(data.summary, rows=1, digest=""), rows=rows)
            run = self._run = _OpenRun(message.run, request, data)
        epoch = self._epoch
        place = (epoch.number, epoch.round) if epoch and epoch.replica else (0, 0)
        return Introduction(run.data.summary, *place, run.data.columns, run.data.rows)

    def _admit(self, request: Document) -> TaskSpec:
        """Refuses what the owner's rules do not allow, before any row is read."""
        gate, spec = self._gate, parse_task(request.fields["task"])
        gate.open_run(self._site, request)
        if gate.privacy:
            spec = spec.private()
        if request.fields.get("privacy", {}).get("secure_aggregation") is False:
            gate.require_consent(*MASKS_OFF)
        if exposure := spec.exposure():
            gate.require_consent(*exposure)
        self._keep_with_partners(spec.treatment, "task")
        return spec

    def _near_rows(self) -> AbstractContextManager[None]:
        return discreetly() if self._gate.privacy else nullcontext()

    def _keep_with_partners(self, treatment: Callable[[str], object], section: str) -> None:
        """Partners hide a site only where their rows count as its own do."""
        own = treatment(self._site.name)
        if apart := [name for name in self._gate.rules.partners if treatment(name) != own]:
            self._gate.require_consent(
                f"the job's [{section}] treats it differently from its partners "
                f"({listing(apart)}), so their sum could reveal its figures",
                "Treat them alike",
            )

    def _answer_query(self, run: _OpenRun, message: Message) -> Contribution:
        topic, given = message.query()
        secret, keyring = b"", self._gate.keyring
        if sealed := message.payload(SEALED):
            secret = keyring.unseal(bytes(sealed[:PUBLIC_BYTES]), bytes(sealed[PUBLIC_BYTES:]))
        context = Context(contexts.of_question(message, secret))
        if run.answer and run.answer.context == context:
            return run.answer
        reply: Reply
        if topic == FIRST_POINT and run.data.first_point is not None:
            reply = {"first": Document(arrays={"point": run.data.first_point})}
        elif topic == DEAL:
            boxes = keyring.deal(pieces(given.arrays["keys"].tobytes(), PUBLIC_BYTES))
            reply = {DEAL: Document(arrays={"sealed": np.frombuffer(b"".join(boxes), np.uint8)})}
        else:
            with self._near_rows():
                reply = run.data.answer(topic, given, secret)
        run.answer = _unweighted(reply, context)
        run.answer.public = not run.answer.layout.terms
        return run.answer

    def _begin(self, run: _OpenRun, message: Message) -> None:
        # Partners start each epoch alike, whatever either of them has missed.
        keeps = self._epoch and self._epoch.method.keeps_memory and not self._gate.rules.partners
        kept = self._epoch.memory if self._epoch and keeps else _Memory()
        self._epoch = run.answer = None
        document = message.document()
        terms, told = Document(document.fields["terms"], document.arrays), document.fields
        if (first_round := told.get("first_round", 0)) != run.first_round:
            run.first_round, kept = first_round, _Memory()
        if run.task is None or run.terms is None or not terms.equals(run.terms):
            run.task, kept = None, _Memory()  # frees the old ones first
            with self._near_rows():
                run.terms, run.task = terms, run.data.build(terms)
        task = run.task
        self._site.require_room_for(task.layout)
        cls = METHODS.find(told["method"]["name"])
        method = cls(cls.Settings.parse(told["method"], "method"), task.layout)
        self._gate.admit_method(method.settings)
        self._keep_with_partners(method.settings.codec_of, "method")
        share = weight = message.scalars[0]
        if privacy := self._gate.privacy:
            if not isinstance(method, PrivateMethod):
                raise PacketError("its method adds no noise, and the run is private")
            method.keep_within(privacy)
        if told.get("masked"):
            method.mask()
        if told.get("masked") and not privacy:
            share, weight = _own_weight(task, told, share)
        replica: Replica = {}
        if message.action == Begin.AT_ZERO:
            replica["point"] = method.layout.zeros()
        elif message.action == Begin.AT_OWN_FIRST_POINT and run.data.first_point is not None:
            replica["point"] = run.data.first_point
        digest = contexts.of_terms(message)
        self._epoch = _Epoch(
            message.epoch, task, method, share, weight, told["members"], digest, replica, kept
        )

    def _follow(self, epoch: _Epoch, message: Message) -> Content | None:
        if message.round < epoch.round:
            return None
        alone = message.kind == Kind.ROUND and epoch.method.stands_alone(message.action)
        if (message.round > epoch.round + 1 and not alone) or not epoch.replica:
            return _out_of_step(message)
        packets = message.packets(epoch.method.codecs, self._site.seed, "")
        is_new, take = message.round > epoch.round, Attempt.take_of(message.payload(MASKING))
        if is_new or take != epoch.take:
            epoch.answer, epoch.take = None, take
        # Before the broadcast is applied, so that the memory left behind is freed first.
        strict = epoch.method.keeps_sums or bool(self._gate.rules.partners)
        settled = message.silent or epoch.answer or _settle_memory(epoch, message, strict)
        if is_new and message.kind == Kind.ROUND:
            self._epoch = None  # until the replica is whole again
            epoch.method.apply(epoch.replica, Broadcast(message.action, packets, message.scalars))
            self._epoch = epoch
        epoch.round = message.round
        if message.silent or epoch.answer:
            return None if message.silent else epoch.answer
        if not settled:
            return Signal(Kind.LOST, Lost.MEMORY)
        context, memory = self._context(epoch, message), dict(epoch.memory.arrays)
        try:
            epoch.answer = self._answer(epoch, message, packets, memory, context)
        except NonFiniteError:
            return Signal(Kind.NON_FINITE)
        epoch.pending = message.round, _Memory(memory, context.history)
        return epoch.answer

    def _context(self, epoch: _Epoch, message: Message) -> Context:
        if not epoch.method.masked:
            return Context()
        question = contexts.of_question(message, epoch.terms, bytes([epoch.take]))
        if not self._gate.rules.partners:
            return Context(question)
        return Context(question, contexts.of_history(epoch.memory.history, question, epoch.replica))

    def _answer(
        self,
        epoch: _Epoch,
        message: Message,
        packets: list[Packet],
        memory: dict[str, Array],
        context: Context,
    ) -> Contribution:
        task, method, name = epoch.task, epoch.method, self._site.name
        sender = f"{name}/{epoch.take}" if epoch.take else name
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
            (self._site.seed, message.epoch, message.round, sender),
        )
        if not self._gate.rules.partners:  # partners who were hurried would no longer hide it
            turn.hurried = self.hurried
        if method.masked and self._gate.rules.entropy is not from_seed:
            # With a seed that it knows, the coordinator would see whose values a codec has kept.
            turn.salt = (self._gate.keyring.private(b"codecs").hex(),)
        if message.kind == Kind.ROUND:
            values, layout = method.lay_out(method.answer(turn))
            return Contribution(values, layout, epoch.weight, method.codecs, context)
        if self._gate.privacy:
            raise PacketError("it asks for a report in a private run")
        point = packets[0].decode() if packets else epoch.replica["point"]
        if message.kind == Kind.REPORT:
            return _unweighted(task.report(point, *message.query()), context)
        values = {"operator": turn.encode(method.lossless, task.loss_and_operator(point)[1])}
        layout = ReplyLayout({"operator": Coded(method.space)})
        return Contribution(values, layout, epoch.weight, method.codecs, context)


def _own_weight(task: Task, told: Mapping[str, Any], share: float) -> tuple[float, float]:
    """The share and the weight by a rule that all sites are told, so none can be set to nothing."""
    rows = min(task.rows, max(told.get("most_rows", task.rows), 1))
    weight, total = (rows, told["rows"]) if "rows" in told else (1, told["members"])
    if share and share != weight / total:
        raise PacketError("it gives this site another share than its rows make")
    return weight / total, float(weight)


def _unweighted(reply: Reply, context: Context) -> Contribution:
    return Contribution(reply, ReplyLayout.of_reply(reply), context=context)


def _restore(epoch: _Epoch, snapshot: Message) -> None:
    if snapshot.round >= epoch.round:
        replica = snapshot.document().arrays
        if "point" not in replica or replica["point"].shape != (epoch.method.layout.size,):
            raise PacketError("its snapshot does not hold this model")
        if snapshot.round > epoch.round:
            epoch.answer = None
        epoch.replica, epoch.round = replica, snapshot.round


def _settle_memory(epoch: _Epoch, request: Message, strict: bool) -> bool:
    """Keeps or drops the last answer's changes. If `strict`, a memory that is gone gives False."""
    counted = request.round - 1 - request.since
    if epoch.pending and epoch.pending[0] == counted:
        epoch.memory = epoch.pending[1]
    elif epoch.counted != counted:
        if strict:
            return False
        epoch.memory = _Memory()
    epoch.counted, epoch.pending = counted, None
    return True


def _out_of_step(request: Message) -> Signal | None:
    return None if request.silent else Signal(Kind.LOST, Lost.REPLICA)
