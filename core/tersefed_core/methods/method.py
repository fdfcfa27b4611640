"""A method: a coordinator's half and a worker's half."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import PositiveFloat

from tersefed_core.aggregation.fields import Coded, Number, PerSiteNumber, Reduction, Rounded
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.arrays import Vector
from tersefed_core.codecs import make_codec
from tersefed_core.codecs.codec import Codec, Form, Space
from tersefed_core.errors import InputError, suggest
from tersefed_core.layout import Layout
from tersefed_core.methods.ends import Lead, State, Turn
from tersefed_core.methods.exchange import Answer, Ask, Broadcast, Replica, Script, unnamed
from tersefed_core.sections import Section
from tersefed_core.tasks.agreement import Problem

DEFAULT_ROUNDS = 10_000
_CODEC = attrgetter("codec")


class MethodSettings(Section):
    """A job's [method] section. A method with keys of its own subclasses this."""

    name: str = "auto"
    codec_up: str | dict[str, str] = "auto"
    """One codec, or one for each site by name, with "default" for the others."""
    codec_down: str = "auto"
    step_size: Literal["auto", "theory"] | PositiveFloat = "auto"

    def codec_of(self, site: str) -> str:
        if isinstance(self.codec_up, str):
            return self.codec_up
        return self.codec_up.get(site, self.codec_up.get("default", "auto"))

    def codecs(self) -> list[str]:
        """Those that are named, and not left automatic."""
        ups = [self.codec_up] if isinstance(self.codec_up, str) else self.codec_up.values()
        return [spec for spec in (*ups, self.codec_down) if spec != "auto"]

    def with_codecs(self, up: str, down: str) -> Self:
        """These settings with `up` and `down` in place of each automatic codec."""
        given = self.codec_up
        chosen: str | dict[str, str]
        if isinstance(given, str):
            chosen = up if given == "auto" else given
        else:
            chosen = {s: up if c == "auto" else c for s, c in ({"default": up} | given).items()}
        codec_down = down if self.codec_down == "auto" else self.codec_down
        return self.model_copy(update={"codec_up": chosen, "codec_down": codec_down})


S = TypeVar("S", bound=MethodSettings)


class Method(ABC, Generic[S]):
    """An algorithm. Subclass it: give `fields`, `lead`, `apply` and `answer`.

    Each end builds its own instance. The coordinator's lives through epochs until the members
    change, so it can keep a history.

    Args:
        settings: The job's [method] section, as `plan` resolved it.
        layout: How the task's blocks lie in the flat vector.

    Example:
        @tersefed.register("descent")
        class Descent(tersefed.Method):
            fields = {"operator": tersefed.Coded()}

            def lead(self, lead):
                packets = []
                while True:
                    total = yield tersefed.Ask(tersefed.Broadcast(0, packets), fields=["operator"])
                    lead.observe(lead.replica["point"], np.linalg.norm(total["operator"]))
                    packets = [lead.encode(self.lossless, -0.1 * total["operator"])]

            def apply(self, replica, broadcast):
                for packet in broadcast.packets:
                    replica["point"] = replica["point"] + packet.decode()

            def answer(self, turn):
                _, operator = turn.task.loss_and_operator(turn.replica["point"])
                return tersefed.Answer(operator=turn.encode(self.lossless, operator))
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    form: ClassVar[Form] = "contractive"
    """The form of codec that it needs."""
    exact: ClassVar[bool] = True
    """It solves the problem over all members to a tolerance, so losing one changes the problem.
    Otherwise it has no tolerance, and goes on with the sites that answer."""
    keeps_sums: ClassVar[bool] = True
    """The coordinator holds a sum of the sites' memories, so losing one opens a new epoch."""
    keeps_memory: ClassVar[bool] = False
    """A site's memory lasts into a new epoch with the same task. It excludes `keeps_sums`."""
    samples: ClassVar[bool] = False
    """It yields sampled requests. Otherwise a `sites.fraction` below 1 makes sites take turns."""
    averages: ClassVar[bool] = False
    """It carries blocks that are statistics. Otherwise a task that has any is refused."""
    hands_over: ClassVar[bool] = False
    """It stops at `Problem.finish_after`, and lets the task finish the fit by Newton steps."""
    vectors: ClassVar[int] = 20
    """The most vectors of the model's size that a run holds at once at the coordinator, with its
    replies, checkpoints and codecs' working space. A run that would not fit is refused."""
    published: ClassVar[bool] = False
    """It is from a paper, and a job that names it is about its bytes. So it is masked only where
    the job or a site insists."""
    fields: Mapping[str, Coded | Rounded | Number] = MappingProxyType({})
    """Every field that an answer may hold, with its reduction. `__init__` may replace it."""
    masked = False

    @classmethod
    def plan(cls, settings: S, problem: Problem, sample: int) -> S:
        """Resolves each "auto" that can be, or raises InputError if the problem does not suit.

        `sample` is how many sites a sampled round asks.
        """
        return settings.with_codecs("none", "none")

    @classmethod
    def plan_within(
        cls, settings: S, problem: Problem, sample: int, rounds: int | None
    ) -> tuple[S, int]:
        """`plan` and the budget. Override it where they depend on the job's `stop.rounds`."""
        return cls.plan(settings, problem, sample), rounds or DEFAULT_ROUNDS

    def __init__(self, settings: S, layout: Layout) -> None:
        self.settings, self.layout = settings, layout
        self.space = Space(tuple(layout.shapes.values()), layout.dtype)
        self.codecs: list[Codec] = []
        """Every codec in use. A packet names its own by its place in this list."""
        self._known: dict[tuple[str, Space, Form], Codec] = {}
        self._layouts: dict[tuple[str, ...], ReplyLayout] = {}
        self._unnamed: dict[tuple[object, ...], ReplyLayout] = {}
        self.lossless = self.codec("none:64" if layout.dtype == "float64" else "none")
        self._named = {spec: self.codec(spec) for spec in settings.codecs()}

    def codec(self, spec: str, space: Space | None = None, form: Form | None = None) -> Codec:
        """The codec for `spec`. Name each that the settings do not in `__init__` first."""
        key = (spec, space or self.space, form or self.form)
        if key not in self._known:
            self._known[key] = make_codec(*key)
            self.codecs.append(self._known[key])
        return self._known[key]

    @property
    def down(self) -> Codec:
        return self._named[self.settings.codec_down]

    def up(self, site: str) -> Codec:
        return self._named[self.settings.codec_of(site)]

    @abstractmethod
    def lead(self, lead: Lead) -> Script[str | None]:
        """The coordinator's half. It may loop for ever, or return why it can go no further."""

    @abstractmethod
    def apply(self, replica: Replica, broadcast: Broadcast) -> None:
        """Updates the replica, alike everywhere. Replace its arrays, never write into them."""

    @abstractmethod
    def answer(self, turn: Turn) -> Answer:
        """A site's half: the fields that the broadcast in `turn` calls for."""

    def origin(self, state: State) -> Vector:
        """The point that an epoch's replica starts with."""
        return state.point

    def stands_alone(self, action: int) -> bool:
        """Whether such a broadcast makes all earlier ones needless, so that a site skips them.

        The replica must then keep the point that it started with as "origin".
        """
        return False

    def mask(self) -> None:
        """Each end calls it before round 1 of a masked run. It may change the fields."""
        self.masked = True

    @property
    def only_sums(self) -> bool:
        """Whether masks can hide all of its fields."""
        return bool(self.fields) and PerSiteNumber() not in self.fields.values()

    @property
    def sums_packets(self) -> bool:
        """Whether masks undo the saving of a codec, as each site decodes its own packet."""
        up = self.settings.codec_up
        specs = [up] if isinstance(up, str) else up.values()
        return any(spec.partition(":")[0] not in ("none", "auto") for spec in specs)

    def footprint(self) -> int:
        """The most bytes that a run holds at the coordinator. Add any history to it."""
        return self.vectors * self.layout.nbytes

    def advice(self, lead: Lead) -> str | None:
        """What to try after the run has diverged, in place of the general advice."""
        return None

    # For the run and the site, which put answers into messages.

    def layout_of_ask(self, ask: Ask) -> ReplyLayout:
        if ask.fields:
            return self._layout_of(tuple(ask.fields))
        key = (*ask.vectors, ask.scalars)
        return self._unnamed.get(key) or self._add_unnamed(key, ask.vectors, ask.scalars)

    def lay_out(self, answer: Answer) -> tuple[Mapping[str, Any], ReplyLayout]:
        """An answer's values by field, and their layout."""
        if answer.fields:
            return answer.fields, self._layout_of(tuple(answer.fields))
        packets, scalars = answer.packets, answer.scalars
        key = (*map(_CODEC, packets), len(scalars))  # codecs hash faster than their spaces
        layout = self._unnamed.get(key) or self._add_unnamed(
            key, [packet.codec.space for packet in packets], len(scalars)
        )
        return dict(zip(layout.fields, [*packets, *scalars], strict=False)), layout

    def _add_unnamed(
        self, key: tuple[object, ...], spaces: Sequence[Space], scalars: int
    ) -> ReplyLayout:
        fields: dict[str, Reduction] = {}
        fields.update(zip(unnamed("vector", len(spaces)), map(Coded, spaces), strict=True))
        fields.update(dict.fromkeys(unnamed("scalar", scalars), PerSiteNumber()))
        return self._unnamed.setdefault(key, ReplyLayout(fields))

    def _layout_of(self, names: tuple[str, ...]) -> ReplyLayout:
        if names not in self._layouts:
            for name in set(names) - self.fields.keys():
                hint = suggest(name, self.fields) if self.fields else "Declare it there."
                raise InputError(f"{type(self).__name__}.fields has no '{name}'. {hint}")
            own = {name: self.fields[name] for name in names}
            whole = {name: Coded(self.space) for name in names if own[name] == Coded()}
            self._layouts[names] = ReplyLayout(own | whole)
        return self._layouts[names]
