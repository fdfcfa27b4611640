"""One worker's two-way stream."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Any

import grpc

from tersefed_core.errors import PacketError
from tersefed_core.protocol.messages import MAX_DOCUMENT_BYTES, Message
from tersefed_proto.frames import HEARTBEAT, Assembler, Parcel
from tersefed_proto.heartbeat import Heartbeat
from tersefed_server.spool import Spool, page_out

Context = grpc.aio.ServicerContext[Any, Any]
Deliver = Callable[["Stream", Message, int], None]


class Stream:
    """A connected worker: frames in and out, and the heartbeat that shows it alive."""

    def __init__(self, site: str, daemon: str, context: Context, spool: Spool) -> None:
        self.site, self.daemon, self._context = site, daemon, context
        self.size_limit = MAX_DOCUMENT_BYTES
        self.refusal = ""
        """What was wrong with its frames, if that is why it ended."""
        self.heard_at, self.ticks = time.time(), 0
        self._assembler, self._heartbeat = Assembler(spool.allocate), Heartbeat()
        self._outbox: asyncio.Queue[Iterable[bytes]] = asyncio.Queue()
        self._ending: asyncio.Future[tuple[grpc.StatusCode, str]] = asyncio.Future()

    def send(self, parcel: Parcel) -> None:
        self._outbox.put_nowait(parcel.frames())

    def cut(self, code: grpc.StatusCode, reason: str) -> None:
        if not self._ending.done():
            self._ending.set_result((code, reason))

    def tick(self) -> None:
        self.ticks += 1
        if not self._heartbeat.tick():
            self.cut(grpc.StatusCode.UNAVAILABLE, "The coordinator heard no heartbeat.")
        elif self._outbox.empty():
            self._outbox.put_nowait([HEARTBEAT])

    async def carry(self, deliver: Deliver) -> tuple[grpc.StatusCode, str]:
        """Reads and writes until the stream ends, and says why it did."""
        tasks = [asyncio.create_task(work) for work in (self._read(deliver), self._write())]
        for task in tasks:
            task.add_done_callback(self._broke)
        try:
            return await self._ending
        finally:
            for task in tasks:
                task.cancel()

    def _broke(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if isinstance(error, PacketError):
            self.refusal = str(error)
            self.cut(grpc.StatusCode.DATA_LOSS, f"A message was refused, as {error}.")
        self.cut(grpc.StatusCode.UNAVAILABLE, f"The stream ended: {error or 'closed'}.")

    async def _read(self, deliver: Deliver) -> None:
        # No name holds a frame or a reply through the wait, as every stream would then keep one.
        while self._take(await self._context.read(), deliver):
            pass

    def _take(self, frame: object, deliver: Deliver) -> bool:
        if not isinstance(frame, bytes):
            return False
        self.heard_at = time.time()
        whole = self._assembler.feed(frame, self.size_limit)
        self._heartbeat.heard(self._assembler.midway)
        if whole:
            deliver(self, *whole)
            if whole[1] > len(frame):
                page_out(whole[0])
        return True

    async def _write(self) -> None:
        """The only writer, as gRPC allows one write at a time."""
        await self._context.write(HEARTBEAT)
        while True:
            for frame in await self._outbox.get():
                await self._context.write(frame)
