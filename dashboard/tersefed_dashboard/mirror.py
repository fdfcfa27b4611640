"""The API's documents, each made once a tick however many viewers ask, and only if one does."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from pydantic_core import to_json

from tersefed_client.connection import UnreachableError
from tersefed_client.remote import Remote
from tersefed_dashboard.copies import CurveCopy, RoundsCopy, RunCopy, SitesCopy, Window, life
from tersefed_dashboard.reports import Reports
from tersefed_dashboard.source import Source, encodable

TICK_SECONDS = 0.4
ENDED_SECONDS = 5.0
"""How long a document about an ended run is trusted."""
PATIENCE_SECONDS = 5.0
MAX_TOPICS = 256
_FACTS = ("id", "uid", "submitter", "submitted", "started", "ended", "waiting_since")

T = TypeVar("T")


class Topic(NamedTuple):
    """Names one document of the API."""

    part: str
    """status, site, or about a run: description, record, events, metrics, curve, sites, files."""
    run: int = 0
    window: Window = Window()
    ended_runs: int = 0
    site: str = ""


@dataclass(frozen=True)
class Document:
    """A topic's content at one tick, serialised once for all viewers."""

    content: Any
    final: bool = False
    """It is about a run that has ended."""

    @cached_property
    def json(self) -> bytes:
        return to_json(self.content, inf_nan_mode="null")


def next_tick(after: float) -> float:
    """Everyone keeps the same beat, so that one refresh serves them all while it is fresh."""
    return (after // TICK_SECONDS + 1) * TICK_SECONDS


class _Feed:
    """One refresh at a time, whose document or failure everyone gets until the next is due."""

    def __init__(self, refresh: Callable[[], Awaitable[Document]]) -> None:
        self._refresh = refresh
        self._task: asyncio.Task[Document] | None = None
        self._due = self._cost = 0.0

    async def latest(self) -> Document:
        if self._task is None or (self._task.done() and time.monotonic() >= self._due):
            self._task = asyncio.create_task(self._timed())
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._task)

    async def _timed(self) -> Document:
        began = time.monotonic()
        self._due = next_tick(began)
        document = await self._refresh()
        cost = time.monotonic() - began
        # A refresh that is costly twice in a row rests longer, to spare the coordinator.
        rest = ENDED_SECONDS if document.final else min(4 * min(cost, self._cost), ENDED_SECONDS)
        self._due, self._cost = max(self._due, began + rest), cost
        return document


class Mirror:
    """The latest document of each topic that viewers have asked for lately."""

    def __init__(self, source: Source) -> None:
        self.source, self._reports = source, Reports(source)
        self._feeds: OrderedDict[Topic, _Feed] = OrderedDict()

    async def read(self, topic: Topic) -> Document:
        """Raises an InputError if there is no such run, and else what `Remote` raises."""
        if topic not in self._feeds:
            self._feeds[topic] = _Feed(self._refresher(topic))
            if len(self._feeds) > MAX_TOPICS:
                self._feeds.popitem(last=False)
        self._feeds.move_to_end(topic)
        return await self._feeds[topic].latest()

    async def status(self, ended_runs: int) -> Document:
        """Soon, or not at all: it is how viewers learn that the coordinator hangs."""
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await self.read(Topic("status", ended_runs=ended_runs))
        except TimeoutError:
            raise UnreachableError(
                f"The coordinator has not answered for {PATIENCE_SECONDS:g} s."
            ) from None

    async def files(self, run: int) -> dict[str, bytes]:
        """An ended table's report and CSV files, by name."""
        described = await self.read(Topic("description", run))
        return await asyncio.to_thread(self._reports.files, described.content)

    def _refresher(self, topic: Topic) -> Callable[[], Awaitable[Document]]:
        described = Topic("description", topic.run)
        run_copy = RunCopy(topic.run)
        rounds_copy: RoundsCopy | None = None

        async def status() -> Document:
            whole = await self._ask(lambda remote: encodable(remote.status(topic.ended_runs)))
            return Document({key: value for key, value in whole.items() if key != "users"})

        async def site() -> Document:
            return Document(await self._ask(lambda remote: encodable(remote.site(topic.site))))

        async def description() -> Document:
            run = await self._ask(run_copy.update)
            return Document(run, bool(run["ended"]))

        async def excerpt() -> Document:
            run = (await self.read(described)).content
            if topic.part != "record":
                return Document(run[topic.part], bool(run["ended"]))
            return Document({key: run[key] for key in _FACTS} | run["record"], bool(run["ended"]))

        async def rounds() -> Document:
            nonlocal rounds_copy
            run = (await self.read(described)).content
            if rounds_copy is None or rounds_copy.life != life(run):
                rounds_copy = (CurveCopy if topic.part == "curve" else SitesCopy)(run, topic.window)
            update = rounds_copy.update
            return Document(await self._ask(lambda remote: update(remote, run)), bool(run["ended"]))

        async def files() -> Document:
            names = list(await self.files(topic.run))
            return Document(names, bool(names))

        own = {"status": status, "description": description, "curve": rounds, "sites": rounds}
        return (own | {"site": site, "files": files}).get(topic.part, excerpt)

    async def _ask(self, call: Callable[[Remote], T]) -> T:
        def ask() -> T:
            with self.source.shared() as remote:
                return call(remote)

        return await asyncio.to_thread(ask)
