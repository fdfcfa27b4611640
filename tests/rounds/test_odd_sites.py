"""Sites that come back changed, do not fit, or keep to the letter of the protocol and no more."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import bowls
import tersefed
from bench import Bench
from tersefed_core.documents import Document
from tersefed_core.protocol.messages import Error, Kind, Message, payloads_of_document
from tersefed_core.tasks.agreement import Agreement


class Newer(bowls.Bowl):
    version = "2"


class Unseeded(bowls.Bowl):
    starts = np.random.default_rng(0)

    def first_point(self):
        return {"x": self.starts.standard_normal(bowls.SIZE)}


def standing_aside(text):
    payloads = payloads_of_document(Document({"text": text}))
    return Message(Kind.ERROR, 1, action=Error.STANDS_ASIDE, payloads=payloads)


def come_back(bench, name, task):
    bench.task = task
    bench.restart_site(name)
    bench.connect(name)


@pytest.mark.parametrize("round", [1, 2])
def test_a_site_that_restarts_with_another_first_point_still_holds_the_shared_one(round):
    bench = Bench(bowls.job(), 3, Unseeded)
    bench.connect()
    bench.play_to_round(round)
    come_back(bench, "s00", Unseeded)
    bench.play()
    bench.assert_solved([0, 1, 2])


def test_a_site_that_restarts_with_another_version_is_refused():
    bench = Bench.started()
    come_back(bench, "s01", Newer)
    bench.play()
    assert bench.record["status"] == "failed"
    assert "s01 differs from the other sites' in its version" in bench.record["message"]


def test_a_latecomer_that_does_not_fit_is_left_out_and_one_that_fits_is_taken():
    bench = Bench(bowls.job(sites={"quorum": 2}), 4)
    bench.connect("s00", "s01")
    bench.play()
    bench.wait(60)
    bench.play_to_round(3)
    bench.cut("s00")
    bench.cut("s01")
    bench.connect("s02")
    come_back(bench, "s03", Newer)
    bench.connect()
    bench.play()
    bench.assert_solved([0, 1, 2])
    assert "version" in bench.record["left_out"]["s03"]


def test_a_site_with_no_rows_is_left_out_if_the_quorum_allows():
    def task(site):
        bowl = bowls.Bowl(site)
        bowl.rows *= site.index != 1
        return bowl

    result = tersefed.simulate(bowls.job(sites={"quorum": 2}), task=task, sites=3)
    assert (result.status, list(result.record["left_out"])) == ("converged", ["site-2"])


def test_a_nan_while_a_site_reads_its_data_is_its_error():
    def task(site):
        raise tersefed.NonFiniteError

    result = tersefed.simulate(bowls.job(), task=task, sites=2)
    assert "site-1 failed 3 times in a row. NonFiniteError" in result.message


def test_a_site_that_is_for_ever_lost_cannot_keep_the_run_going():
    bench = Bench.started()
    for _ in range(50):
        if not bench.run.outcome:
            request = bench.links["s01"][0][-1]
            bench.hear("s01", request.reply(Kind.LOST))
    assert bench.record["status"] == "failed"
    assert "s01" in bench.record["message"]


def test_a_site_that_never_sends_its_first_point_cannot_keep_the_run_going():
    bench = Bench(bowls.job(), 1, Unseeded)
    bench.connect()
    for _ in range(50):
        if not bench.run.outcome:
            reply = bench.reply_of("s00")
            bench.hear("s00", replace(reply, payloads=reply.payloads[:1]))
    assert "s00 does not send its first point" in bench.record["message"]


def test_a_sites_own_words_stay_printable():
    bench = Bench(bowls.job(), 1)
    bench.connect()
    bench.hear("s00", standing_aside("\x1b[2J\ud800"))
    record = bench.record
    texts = [record["message"], record["left_out"]["s00"], *(e.text for e in bench.events)]
    assert all(text.isprintable() for text in texts)


def test_summaries_that_cannot_be_shown_fail_their_run_and_not_its_status(monkeypatch):
    monkeypatch.setattr(Agreement, "describe", lambda self: [][0])
    bench = Bench(bowls.job())
    bench.connect()
    bench.play()
    assert "a fault in tersefed" in bench.record["message"]


def test_a_flood_of_metrics_stays_out_of_the_record():
    class Talkative(bowls.Bowl):
        def metrics(self, z):
            return {f"row {row}": 0.0 for row in range(10_000)}

    result = tersefed.simulate(bowls.job(), task=Talkative, sites=2)
    assert (result.status, result.metrics) == ("converged", {})
    assert "too many" in result.record["notes"][0]


def test_a_site_that_stood_aside_is_not_waited_for_after_a_restart():
    bench = Bench(bowls.job())
    bench.connect()
    bench.links["s02"][0].clear()
    bench.hear("s02", standing_aside("it has too few rows"))
    bench.play_to_round(2)
    bench.restart_coordinator()
    bench.connect("s00", "s01")
    bench.play()
    bench.assert_solved([0, 1])
    assert bench.record["left_out"] == {"s02": "it has too few rows"}


def replace_worker(bench, worker):
    """s01's link breaks while it owes an answer. A `worker` of a new name has lost its state."""
    del bench.links["s01"]
    bench.tell(partial(bench.run.disconnect, worker=worker), "s01")
    bench.restart_site("s01")
    if not bench.run.outcome:
        bench.connect("s01")
        bench.hear("s01", bench.reply_of("s01"))


@pytest.mark.parametrize("method", ["lbfgs", "masha1", "fedavg"])
def test_a_step_that_kills_three_workers_fails_the_run_by_name(method):
    bench = Bench.started(method={"name": method})
    for worker in "abc":
        assert not bench.run.outcome
        replace_worker(bench, worker)
    assert bench.record["status"] == "failed"
    assert "s01 cannot go on: its worker died 3 times" in bench.record["message"]


def test_so_does_reading_the_data_and_a_quorum_then_goes_on():
    bench = Bench(bowls.job(sites={"quorum": 2}))
    for worker in "abc":
        bench.connect("s01")
        del bench.links["s01"]
        bench.tell(partial(bench.run.disconnect, worker=worker), "s01")
    bench.connect("s00", "s02")
    bench.play()
    bench.assert_solved([0, 2])
    assert "died 3 times" in bench.record["left_out"]["s01"]


@pytest.mark.parametrize(("workers", "rounds_between"), [("aaaaa", 0), ("abcde", 3)])
def test_a_link_that_flaps_or_kills_with_headway_between_fail_nothing(workers, rounds_between):
    bench = Bench.started(method={"name": "descent-ascent", "step_size": 0.2})
    for worker in workers:
        replace_worker(bench, worker)
        bench.play_to_round(bench.run.traffic.rounds + rounds_between)
    bench.play()
    bench.assert_solved([0, 1, 2])
