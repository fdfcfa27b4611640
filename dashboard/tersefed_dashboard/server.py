"""The dashboard as a server, in a thread of its own."""

import asyncio
import socket
import threading
from pathlib import Path
from typing import Self

import uvicorn

from tersefed_dashboard.guard import Guard
from tersefed_dashboard.mirror import Mirror
from tersefed_dashboard.routes import make_app
from tersefed_dashboard.source import Source
from tersefed_dashboard.tls import Certificate


class Dashboard:
    """Serves from `with` to the end of the block. `address` replaces the identity's."""

    def __init__(
        self,
        state: Path,
        listener: socket.socket,
        token: str,
        certificate: Certificate | None = None,
        address: str | None = None,
    ) -> None:
        self._listener, self._source = listener, Source(state, address)
        config = uvicorn.Config(
            Guard(make_app(Mirror(self._source)), token),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,  # it would hold the token
            server_header=False,
            ssl_certfile=certificate.chain if certificate else None,
            ssl_keyfile=certificate.key if certificate else None,
        )
        self._server = _Server(config)
        self._thread = threading.Thread(target=self._serve, name="dashboard", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.should_exit = True
        self._thread.join()
        self._listener.close()

    def _serve(self) -> None:
        with asyncio.Runner() as runner:
            runner.run(self._server.serve([self._listener]))
            self._source.close()  # ends any call that the runner would wait for


class _Server(uvicorn.Server):
    """A uvicorn server that cuts its connections in order to stop."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Event streams never end by themselves, so waiting for them would take for ever."""
        for server in self.servers:
            server.close()
        await asyncio.sleep(0.01)  # for connections that were accepted just now
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)
