"""A real coordinator with workers in threads, and a relay that can misbehave between them."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import bowls
import tersefed


def eventually(condition, seconds=60):
    """Polls for something that has no event to wait on, and returns its first true value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)
    return value


class Hub:
    def __init__(self, folder):
        self.folder, self.state = folder, folder / "hub"
        self.coordinator = tersefed.Coordinator(self.state, "127.0.0.1:0").start()
        self.address, self.client = self.coordinator.address, tersefed.Client(self.state)
        self._pool, self._workers = ThreadPoolExecutor(32), []

    def restart(self):
        self.coordinator.close()
        self.coordinator = tersefed.Coordinator(self.state, self.address).start()

    def worker(self, index, task=bowls.Bowl, state=None, **options):
        """Starts the worker of site s<index>, inviting it the first time. Has its `ending`."""
        state = state or self.folder / f"s{index}"
        if "join" not in options and not state.exists():
            options["join"] = self.client.invite(f"s{index}")
        worker = tersefed.Worker(state, task=task, part=(index, 100), **options)
        worker.ending = self._pool.submit(worker.run)
        self._workers.append(worker)
        return worker

    def site(self, name):
        return next(site for site in self.client.status()["sites"] if site["name"] == name)

    def record(self, run):
        return self.client.describe(run)["record"]

    def events(self, run, kind):
        return [event for event in self.client.describe(run)["events"] if event["kind"] == kind]

    def close(self):
        for worker in self._workers:
            worker.stop()
        self.client.close()
        self.coordinator.close()
        self._pool.shutdown()


class Gate:
    """A task that halts in the middle of a run until the test lets it go on."""

    def __init__(self, at_call=3):
        self.reached, self.opened, self.calls = threading.Event(), threading.Event(), 0
        gate = self

        class Gated(bowls.Bowl):
            def operator(self, z):
                gate.calls += 1
                if gate.calls == at_call:
                    gate.reached.set()
                    assert gate.opened.wait(60)
                return super().operator(z)

        self.task = Gated


class Relay:
    """A TCP proxy on loopback."""

    def __init__(self, target):
        self.target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections, self.bytes_up = 0, 0
        self.swallowing = False
        self.idle_seconds = None
        self.bytes_per_second = None
        self.break_after_bytes_up = None
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def route(self, near):
        return self.target

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                host, port = self.route(near).rsplit(":", 1)
                far = socket.create_connection((host, int(port)))
                self.connections += 1
                self._sockets += near, far
                for ends in ((near, far, True), (far, near, False)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, upward):
        with suppress(OSError):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            source.settimeout(self.idle_seconds)
            while data := source.recv(16384):
                self.bytes_up += len(data) * upward
                if self.break_after_bytes_up and self.bytes_up > self.break_after_bytes_up:
                    self.break_after_bytes_up = None
                    break
                if self.bytes_per_second:
                    time.sleep(len(data) / self.bytes_per_second)
                if not self.swallowing:
                    sink.sendall(data)
        if not self.swallowing:
            _shut(source, sink)

    def close(self):
        _shut(self._listener, *self._sockets)
        for each in (self._listener, *self._sockets):
            each.close()


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
