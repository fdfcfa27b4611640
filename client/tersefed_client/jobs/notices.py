"""Sends a site's NOTICEs in order, and in between looks for new decisions of its owner."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from tersefed_client.stream import Stream
from tersefed_core.protocol.standing import Standing
from tersefed_proto.frames import pack

LOOK_SECONDS = 0.25


class Notices:
    """It has a thread of its own, as a notice may have to wait behind a large answer."""

    def __init__(self, look: Callable[[], None]) -> None:
        self._look = look
        self._due: queue.SimpleQueue[tuple[Stream, Standing] | None] = queue.SimpleQueue()
        self._last: tuple[Stream, Standing] | None = None
        threading.Thread(target=self._work, daemon=True).start()

    def tell(self, stream: Stream, standing: Standing) -> None:
        """Unless it is no news on that stream."""
        if self._last != (stream, standing):
            self._last = stream, standing
            self._due.put(self._last)

    def close(self) -> None:
        self._due.put(None)

    def _work(self) -> None:
        while True:
            with suppress(queue.Empty):
                if (due := self._due.get(timeout=LOOK_SECONDS)) is None:
                    return
                due[0].send(pack(due[1].notice()).frames())
            self._look()
