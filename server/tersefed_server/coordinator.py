"""A coordinator: one state folder, one port, and one thread that decides everything."""

import asyncio
import os
import shutil
import socket
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from tersefed_core.codecs.parts.thread_pool import thread_pool
from tersefed_core.coordinator.footprint import default_limit
from tersefed_core.errors import InputError, TersefedError
from tersefed_core.memory import parse_size, reuse_freed_blocks
from tersefed_proto.heartbeat import Heartbeat
from tersefed_proto.identity import (
    DEFAULT_PORT,
    IDENTITY_FILE,
    VIEWER_FILE,
    Identity,
    Role,
    join_address,
    new_secret,
    split_address,
)
from tersefed_proto.service import SERVER_OPTIONS
from tersefed_server.audit import Audit
from tersefed_server.authority import Authority
from tersefed_server.callers import OWN_OPERATOR, OWN_VIEWER, Callers
from tersefed_server.connections import Connections
from tersefed_server.crashes import Crashes
from tersefed_server.database import settle
from tersefed_server.disk import WRITE_ERRORS, Disk
from tersefed_server.folder import check_authority, lock_folder, open_whole
from tersefed_server.memory import Memory
from tersefed_server.scheduler import Scheduler
from tersefed_server.service import Service
from tersefed_server.spool import Spool
from tersefed_server.store import Store
from tersefed_server.views import Views

DEFAULT_LISTEN = f"127.0.0.1:{DEFAULT_PORT}"
MOST_CODEC_THREADS = 4
"""Threads that code a large vector's tiles. More would mostly wait for the interpreter."""
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Coordinator:
    """Serves in the background from `with` to the end of the block, or from `start` to `close`.

    Args:
        state: The folder for its database, runs and keys. It is made if it is not there.
        listen: The HOST:PORT to listen on. Port 0 takes a free one.
        advertise: The address that join tokens hold, if sites reach it under another.
        max_memory: What all runs together may take, in bytes or as in "8GB". The default is
            nearly three quarters of what the machine, or its container, has.

    Example:
        with tersefed.Coordinator("hub"), tersefed.Client("hub") as client:
            token = client.invite("north")
    """

    address: str
    """Where sites are told to connect."""

    def __init__(
        self,
        state: str | Path,
        listen: str = DEFAULT_LISTEN,
        advertise: str | None = None,
        max_memory: int | str | None = None,
    ) -> None:
        self.state = Path(state)
        self.max_memory = (
            default_limit() if max_memory is None else parse_size(max_memory, "--max-memory")
        )
        self._listen, self._advertise = split_address(listen), advertise
        self._started: Future[None] = Future()
        self._thread = threading.Thread(target=self._serve, name="coordinator", daemon=True)

    def start(self) -> Self:
        self._thread.start()
        self._started.result()
        return self

    def close(self) -> None:
        """Saves every run. They go on when a coordinator next starts on this folder."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def give_up_on(self, site: str, reason: str) -> None:
        """The site's worker is gone for good. Later jobs still count it among their sites."""
        self._loop.call_soon_threadsafe(self._service.scheduler.give_up_on, site, reason)

    def _serve(self) -> None:
        try:
            with thread_pool(min(os.cpu_count() or 1, MOST_CODEC_THREADS)):
                asyncio.run(self._main())
        except BaseException as error:
            if self._started.done():
                raise
            if isinstance(error, WRITE_ERRORS):
                error = TersefedError(
                    f"Cannot use {self.state}: {error}. Check that its disk has free space."
                )
            self._started.set_exception(error)

    async def _main(self) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        async with self._serving():
            self._started.set_result(None)
            while True:
                try:
                    await asyncio.wait_for(self._closing.wait(), Heartbeat.TICK_SECONDS)
                    return
                except TimeoutError:
                    self._tick()

    def _tick(self) -> None:
        """Keeps the heartbeat, and does what time or a disk with space again has made due."""
        service = self._service
        service.sites.tick()
        with suppress(*WRITE_ERRORS):
            service.callers.save_revocations()
            service.trail.flush()
            service.store.purge()
            service.disk.refill()
            settle(self._database)
        service.scheduler.arrange_soon()

    def _save_what_waits(self) -> None:
        """At the end, what a full disk has kept in memory gets the reserve or is lost."""
        for save in (self._service.callers.save_revocations, self._service.trail.save):
            with suppress(*WRITE_ERRORS):
                self._service.disk.urgently(save)

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            state, disk, scratch = self.state, Disk(self.state), self.state / "scratch"
            stack.enter_context(lock_folder(state))
            shutil.rmtree(scratch, ignore_errors=True)
            database = stack.enter_context(closing(disk.urgently(partial(open_whole, state))))
            self._database = database
            callers, store = Callers(database), Store(database, state)
            callers.verify()
            authority, server = Authority(state), grpc.aio.server(options=SERVER_OPTIONS)
            check_authority(state, authority.pem)
            local = self._bind(server, authority)
            store.sweep()
            disk.urgently(partial(scratch.mkdir, 0o700, exist_ok=True))
            disk.refill()

            sites, crashes = Connections(callers), Crashes(database, state)
            stack.callback(crashes.close)
            scheduler = Scheduler(store, callers, sites, crashes, Memory(self.max_memory))
            views = Views(store, callers, sites, scheduler, disk)
            template = Identity("", "site", self.address, authority.pem, "")
            parts = (callers, store, sites, scheduler, views, Audit(database), disk)
            self._service = Service(scratch, *parts, Spool(scratch), template)
            server.add_generic_rpc_handlers([self._service.handler()])
            checks = health.aio.HealthServicer()
            health_pb2_grpc.add_HealthServicer_to_server(checks, server)
            reuse_freed_blocks()
            await server.start()
            stack.callback(self._tick)
            stack.callback(self._save_what_waits)
            stack.push_async_callback(server.stop, 1.0)
            stack.callback(sites.close)
            stack.callback(scheduler.close)
            stack.push_async_callback(checks.enter_graceful_shutdown)
            own = replace(template, address=local)
            disk.urgently(partial(self._admit_own, callers, own, VIEWER_FILE, OWN_VIEWER, "viewer"))
            disk.urgently(
                partial(self._admit_own, callers, own, IDENTITY_FILE, OWN_OPERATOR, "operator")
            )
            self._tick()
            yield

    def _bind(self, server: grpc.aio.Server, authority: Authority) -> str:
        """Returns the address to use on this machine."""
        host, port = self._listen
        local = _WILDCARDS.get(host, host)
        public = socket.gethostname() if host in _WILDCARDS else host
        if self._advertise:
            public = split_address(self._advertise)[0]
        try:
            port = server.add_secure_port(
                join_address(host, port), authority.credentials([local, public])
            )
        except RuntimeError:
            raise InputError(
                f"Cannot listen on {join_address(host, port)}: the port is in use, or the host is "
                "not this machine. Choose another with --listen."
            ) from None
        self.address = join_address(
            *split_address(self._advertise or join_address(public, port), port)
        )
        return join_address(local, port)

    def _admit_own(self, callers: Callers, own: Identity, file: str, name: str, role: Role) -> None:
        path = self.state / file
        known = Identity.load(path) if path.exists() else None
        identity = replace(
            own, name=name, role=role, secret=known.secret if known else new_secret()
        )
        callers.admit_own(name, role, identity.secret)
        if identity != known:
            identity.save(path)
