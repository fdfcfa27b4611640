"""A run and its sites on a workbench: every message and the clock move only when a test says so."""

import itertools
from collections import deque
from functools import partial
from hashlib import sha256

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import bowls
from tersefed_core.coordinator.instructions import Event, Measured, Row, Save, Send
from tersefed_core.coordinator.run import Run
from tersefed_core.job import Job
from tersefed_core.site.gate import Gate
from tersefed_core.site.participant import Participant
from tersefed_core.site.rules import Rules
from tersefed_core.tasks.task import Site
from tersefed_proto.frames import pack


def lasting_key(name):
    return Ed25519PrivateKey.from_private_bytes(sha256(name.encode()).digest())


class Bench:
    def __init__(self, job, count=3, task=bowls.Bowl, data=None, consent=True, partners=()):
        self.consent, self.partners, self._starts = consent, partners, itertools.count()
        self.job, self.task, self.data, self.now = Job.load(job), task, data, 0.0
        self.names = [f"s{index:02}" for index in range(count)]
        self.sites, self.links = {}, {}
        self.events, self.rows, self.measured, self.checkpoint = [], [], [], None
        self.restart_coordinator()
        for name in self.names:
            self.restart_site(name)

    @classmethod
    def started(cls, count=3, round=3, **sections):
        bench = cls(bowls.job(**sections), count)
        bench.connect()
        bench.play_to_round(round)
        return bench

    def restart_site(self, name):
        self.cut(name)
        data = self.data[name] if isinstance(self.data, dict) else self.data
        gate = Gate(self.rules_of(name), partial(self.on_release, name))
        self.sites[name] = Participant(
            Site(name, data, self.names.index(name)), self.task, gate=gate
        )

    def on_release(self, name, release):
        """For a bench that looks at what leaves a site."""

    def rules_of(self, name):
        """Each start of a site has other keys, as a daemon's has, and yet a test repeats."""
        entropy = sha256(b"%d" % next(self._starts)).digest()
        group = next((own for own in self.partners if name in own), ())
        pinned = {n: lasting_key(n).public_key().public_bytes_raw() for n in group if n != name}
        return Rules(self.consent, pinned, lasting_key(name), lambda site: entropy)

    def restart_coordinator(self):
        self.links = {}
        self.run = Run(1, self.job, self.names, pack, checkpoint=self.checkpoint)

    def connect(self, *names):
        for name in names or self.names:
            if name not in self.links:
                self.links[name] = deque(), deque()
                self.tell(self.run.connect, name)

    def cut(self, name):
        """Whatever was on its way is lost."""
        if self.links.pop(name, None):
            self.tell(self.run.disconnect, name)

    def tell(self, event, *arguments):
        event(*arguments, self.now)
        for output in self.run.drain():
            if isinstance(output, Send):
                self.links[output.site][0].append(output.parcel.message)
            elif isinstance(output, Save):
                self.checkpoint = output.checkpoint
            elif isinstance(output, Event):
                self.events.append(output)
            elif isinstance(output, Row):
                self.rows.append(output)
            elif isinstance(output, Measured):
                self.measured.append(output)

    def wait(self, seconds):
        self.now += seconds
        self.tell(self.run.tick)

    def work(self, name):
        """The site reads one message."""
        down, up = self.links[name]
        if reply := self.sites[name].handle(down.popleft()):
            up.append(reply)

    def hear(self, name, message=None):
        """The run reads one reply."""
        message = message or self.links[name][1].popleft()
        self.tell(self.run.receive, name, message, pack(message).size)

    def reply_of(self, name):
        """Lets the site read all that it has, and takes its reply off the wire."""
        down, up = self.links[name]
        while down:
            self.work(name)
        return up.popleft()

    def play(self, until=lambda: False, order=sorted, frozen=()):
        """Delivers messages until the run ends, nothing is left to deliver, or `until` holds."""
        while not self.run.outcome and not until():
            busy = [name for name, link in self.links.items() if any(link) and name not in frozen]
            if not busy:
                return
            for name in order(busy):
                down, up = self.links[name]
                while down:
                    self.work(name)
                while up and not self.run.outcome:
                    self.hear(name)

    def play_to_round(self, number):
        self.play(until=lambda: self.run.traffic.rounds >= number)
        assert not self.run.outcome

    def waiting_for(self):
        """The sites that hold the run up, each with what it is doing."""
        return self.run._sites.describe(self.run._decide(self.now).sites)

    def assert_solved(self, indices):
        assert self.record["status"] == "converged", self.record["message"]
        np.testing.assert_allclose(self.point, bowls.solution(indices), atol=1e-4)

    @property
    def record(self):
        return self.run.record(self.now)

    @property
    def point(self):
        return self.run.outcome.model.arrays["x"]
