"""A coordinator that tells sites whatever a test likes, and reads what it can of the replies."""

from dataclasses import replace
from functools import cache

import numpy as np

import bowls
import tersefed
from bench import Bench, lasting_key
from tersefed_core.aggregation.terms import Attempt
from tersefed_core.coordinator.cards import Roster
from tersefed_core.documents import Document
from tersefed_core.masking import narrow
from tersefed_core.masking.masks import Masks
from tersefed_core.masking.windows import Window
from tersefed_core.protocol.keys import Card, pack_places, pieces
from tersefed_core.protocol.messages import MASKING, Begin, Kind, Message, payloads_of_document
from tersefed_core.site.gate import Gate
from tersefed_core.site.participant import Participant
from tersefed_core.site.rules import Rules
from tersefed_core.tasks.task import Site

SIZE = 64
LIVE, DEAD = np.ones(SIZE), -np.ones(SIZE)
FINE = Window(-8, 32)
NAMES = A, B, C, D = "s00", "s01", "s02", "s03"


def secret(name):
    """Whole numbers. Those of the first two sites add up to multiples of 64."""
    own = np.random.default_rng(NAMES.index(name)).integers(1, 1000, SIZE)
    return 64 * own - secret(A) if name == B else own


class Neuron(tersefed.Task):
    """Its gradient is the site's secret, but zero wherever the point is below zero."""

    def __init__(self, site):
        self.blocks, self.rows = {"x": tersefed.Block(SIZE)}, 1
        self.secret = secret(site.name) if site.index < len(NAMES) else 0

    def operator(self, z):
        return {"x": (z["x"] > 0) * 1.0 * self.secret}

    def loss(self, z):
        return float(z["x"] @ self.operator(z)["x"])


@tersefed.register("declared-descent")
class DeclaredDescent(tersefed.Method):
    fields = {"operator": tersefed.Coded(), "loss": tersefed.Sum()}  # noqa: RUF012

    def lead(self, lead):
        packets = []
        while True:
            total = yield tersefed.Ask(tersefed.Broadcast(0, packets), fields=["operator", "loss"])
            lead.observe(lead.replica["point"], np.linalg.norm(total["operator"]))
            packets = [lead.encode(self.lossless, -0.6 * total["operator"])]

    def apply(self, replica, broadcast):
        for packet in broadcast.packets:
            replica["point"] = replica["point"] + packet.decode()

    def answer(self, turn):
        loss, operator = turn.task.loss_and_operator(turn.replica["point"])
        return tersefed.Answer(operator=turn.encode(self.lossless, operator), loss=loss or 0.0)


def _bench(**options):
    job = bowls.job(method={"name": "declared-descent"})
    return Bench(job, len(NAMES), Neuron, **options)


@cache
def _honest(kind):
    """The first message of this kind that a true coordinator sends."""
    bench = _bench(consent=False)
    bench.connect()
    sent = bench.links[A][0]
    bench.play(until=lambda: any(message.kind == kind for message in sent))
    return next(message for message in sent if message.kind == kind)


def with_fields(message, **changes):
    document = message.document()
    told = payloads_of_document(Document(document.fields | changes, document.arrays))
    return replace(message, payloads=told)


class MockCoordinator:
    """If `pinned`, the first two sites are partners. Every site has begun an epoch at zero."""

    def __init__(self, pinned, consent=False, **opening):
        self.sites = _bench(consent=consent, partners=[[A, B]] if pinned else ()).sites
        self.cards, self.roster, self._opening = (
            {},
            None,
            with_fields(_honest(Kind.OPEN), **opening),
        )
        for name in NAMES:
            self._open(name)

    def _open(self, name):
        self.cards[name] = Card.parse(self.send(name, self._opening).document().fields["card"])
        self.begin(name)

    def invent(self, name, vouches=False):
        """A site of the coordinator's own, whose values are zero. It may take a true one's name."""
        pinned = {A: lasting_key(A).public_key().public_bytes_raw()} if vouches else {}
        rules = Rules(
            False, pinned, lasting_key("forged"), lambda site: b"invented" + name.encode()
        )
        self.sites[name] = Participant(Site(name, None, len(NAMES)), Neuron, gate=Gate(rules))
        self._open(name)

    def send(self, name, message):
        return self.sites[name].handle(message)

    def begin(self, name, share=None, **changes):
        message = replace(with_fields(_honest(Kind.BEGIN), **changes), action=Begin.AT_ZERO)
        return self.send(name, message if share is None else replace(message, scalars=[share]))

    def gather(self, *names):
        """Makes these sites a cohort, and returns each one's refusal or None."""
        order = sorted(names, key=lambda name: self.cards[name].key)
        places = {name: place for place, name in enumerate(order)}
        self.roster = Roster(0, names, places, [self.cards[name] for name in order])
        return {name: self.introduce(name, self.roster.seen_by(name)) for name in names}

    def introduce(self, name, cohort):
        return self.send(name, Message(Kind.KEYS, 1, payloads=cohort.payloads()))

    def snapshot(self, name, point):
        told = payloads_of_document(Document(arrays={"point": point}))
        return self.send(name, Message(Kind.SNAPSHOT, 1, 1, 1, payloads=told))

    def ask(self, name, step=LIVE, ticket=1, window=FINE, own_masks=False):
        """Round 1, for the operator alone. With no window it is asked with no masks."""
        told = [(0, step.tobytes())]
        if window:
            told.append((MASKING, Attempt([None, window, None], own_masks).to_bytes()))
        return self.send(name, Message(Kind.ROUND, 1, 1, 1, payloads=told, ticket=ticket))

    def unmask(self, name, answered):
        """The keys that the site opens, by whom it shares each with, or else its refusal."""
        places = self.roster.places
        told = [(MASKING, pack_places(len(places), [places[own] for own in answered]))]
        reply = self.send(name, Message(Kind.UNMASK, 1, 1, 1, payloads=told))
        if reply.kind != Kind.UNMASK:
            return reply
        absent = [own for own in places if own not in answered]
        return dict(zip([name, *absent], pieces(reply.payload(MASKING), 16), strict=True))

    def masks_of(self, name, keys):
        """The site's masks from these keys, each with the sign that the site gave it."""
        places = self.roster.places
        added = [key for other, key in keys.items() if places[other] >= places[name]]
        return Masks(added, [key for key in keys.values() if key not in added])


def read(*replies, opened=None, window=FINE):
    """The sum of the replies, less the masks that are known. It heeds no checksum."""
    total = narrow.Total(SIZE, window)
    for reply in replies:
        total.add(reply.payload(MASKING))
    return total.open(len(replies), opened or Masks([], []), "float64")[0]


def shows(found, *names):
    return np.allclose(found, sum(map(secret, names)), rtol=0, atol=0.1)


def is_noise(found):
    """Every true sum is below 2¹⁷, and noise is uniform up to 2²³."""
    return np.median(np.abs(found)) > 2**21


def refusal(reply):
    assert reply.kind == Kind.ERROR and reply.payload(MASKING) is None
    return reply.document().fields["text"]
