"""A slow link for each connection, as a TCP relay on loopback that counts what crosses it."""

import asyncio
import threading
import time
from contextlib import suppress

from rig import free_port

ROUND_TRIP = 0.040


class ShapedLinks:
    def __init__(self, target_port, megabits):
        self._bytes_per_second = megabits * 1e6 / 8
        self.port, self.bytes, self._target = free_port(), 0, target_port
        threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True).start()

    async def _serve(self):
        server = await asyncio.start_server(self._join, "127.0.0.1", self.port)
        await server.serve_forever()

    async def _join(self, near_reader, near_writer):
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
            await asyncio.gather(
                self._carry(near_reader, far_writer), self._carry(far_reader, near_writer)
            )

    async def _carry(self, reader, writer):
        """Bytes leave one after the other at the link's rate, and arrive half a round trip on."""
        loop, free_at = asyncio.get_running_loop(), 0.0

        def arrive(data):
            if not writer.is_closing():
                writer.write(data)

        while data := await reader.read(16384):
            self.bytes += len(data)
            free_at = max(free_at, time.monotonic()) + len(data) / self._bytes_per_second
            loop.call_at(free_at + ROUND_TRIP / 2, arrive, data)
        loop.call_at(max(free_at, time.monotonic()) + ROUND_TRIP, writer.close)
