"""All that leaves a site passes its gate, and is saved first."""

import numpy as np

import bowls
from bench import Bench
from tersefed_core.protocol.messages import Kind
from tersefed_core.site.gate import Contribution, Gate
from tersefed_core.site.participant import Participant
from tersefed_core.tasks.task import Site


class Eventful(bowls.Bowl):
    calls = 0

    def first_point(self):
        return {"x": self.centre + 1}

    def operator(self, z):
        self.calls += 1
        return 1 / 0 if self.calls == 3 else super().operator(z)


def gated(save, task=bowls.Bowl, **sections):
    bench = Bench(bowls.job(**sections), 3, task)
    bench.sites["s00"] = Participant(Site("s00"), task, gate=Gate(bench.rules_of("s00"), save))
    bench.connect()
    return bench


def test_every_kind_of_message_is_saved_before_it_leaves():
    saved, heard = [], []
    bench = gated(saved.append, Eventful)
    hear = bench.hear

    def checked(name):
        if name == "s00":
            heard.append(bench.links[name][1][0])
        hear(name)

    bench.hear = checked
    bench.play_to_round(4)
    bench.sites["s00"]._epoch = None
    bench.play()
    bench.assert_solved([0, 1, 2])
    assert [id(release.message) for release in saved] == [*map(id, heard)]
    kinds = {Kind.OPEN, Kind.QUERY, Kind.ROUND, Kind.ERROR, Kind.LOST, Kind.REPORT}
    assert {message.kind for message in heard} == kinds


def test_the_site_applies_its_own_weight():
    saved = []
    gated(saved.append, privacy={"secure_aggregation": False}).play_to_round(2)
    release = next(each for each in saved if isinstance(each.content, Contribution))
    sent = dict(zip(release.content.layout.numbers, release.message.scalars, strict=True))
    own = bowls.CURVATURE @ bowls.centre(0) ** 2 / 2
    np.testing.assert_allclose([release.content.values["loss"], sent["loss"]], [own, own * 10 / 60])


def test_what_cannot_be_saved_does_not_leave():
    def save(release):
        if release.request.round >= 2:
            raise OSError("No space left on device")

    bench = gated(save)
    bench.play()
    assert bench.record["sites"]["s00"]["rounds"] == 1
    assert "s00 failed 3 times in a row. It cannot write to its disk" in bench.record["message"]
