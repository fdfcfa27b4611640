"""What a worker logs, against what the coordinator got."""

import json
import os
from contextlib import closing
from dataclasses import replace

import pytest

import bowls
import tersefed
from bench import Bench
from fleet import Fleet, paced_job
from hub import eventually
from shell import tersefed as command
from tersefed.owner.history import gather
from tersefed_client.enrolment import enrol
from tersefed_client.jobs import supervisor
from tersefed_client.owner.chain import LOG_FILE, SiteLog
from tersefed_client.owner.scribe import LoggedGate, Scribe
from tersefed_core.aggregation.fields import Sum
from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.coordinator.run import Run
from tersefed_core.documents import Document
from tersefed_core.job import Job
from tersefed_core.protocol.messages import Error, Kind, Message, payloads_of_document
from tersefed_core.site.gate import Contribution, Release
from tersefed_core.site.participant import Participant
from tersefed_core.tasks.task import Site
from tersefed_proto.frames import pack

MARKUP = "<script>alert(1)</script>"


def runs_at(state):
    reading = SiteLog(state).read()
    assert not reading.faults
    return gather(reading.entries).runs


def ended_at(state):
    """The last run, once its exact counts are in."""
    eventually(lambda: (own := runs_at(state)) and own[-1].sendings and own[-1].sendings[0].size)
    return runs_at(state)[-1]


def allowed(state):
    """How many messages of each kind the log says can have left."""
    counts = {}
    for entry in SiteLog(state).read().entries:
        if entry["event"] == "sends":
            counts[entry["n"]] = [entry["what"], entry["up_to"]]
        elif entry["event"] == "sends more":
            counts[entry["of"]][1] = entry["up_to"]
    return lambda kind: sum(count for what, count in counts.values() if what == kind.name.lower())


def logged_bench(state, job):
    bench = Bench(job)
    gate = LoggedGate(replace(bench.rules_of("s00"), state=state))
    bench.sites["s00"] = Participant(Site("s00"), bowls.Bowl, gate=gate)
    bench.connect()
    return bench


def test_a_job_on_tables_is_logged_in_full(hub, site, clinic):
    for index in range(3):
        hub.worker(index, None, data=clinic(index), exclude=["postcode"])
    enrol(hub.folder / "ann", hub.client.invite("ann", "operator"))
    with tersefed.Client(hub.folder / "ann") as ann:
        task = {"kind": "logistic", "target": "hiv", "ignore": ["bmi"]}
        result = ann.wait(ann.submit({"name": MARKUP, "task": task, "stop": {"rounds": 99}}))
    run = ended_at(hub.folder / "s2")
    facts = dict(run.facts())
    assert facts["Asked"].endswith("by ann") and facts["Members"] == "3 sites: s0, s1, s2"
    assert (facts["Rows used"], facts["Masks"]) == ("80", "Masked among 3 sites")
    assert set(facts["Columns used"].split(", ")) == {"hiv", "age", "ward"}
    counted = result.sites["s2"]["bytes_up"]
    messages, logged = (sum(getattr(own, key) for own in run.sendings) for key in ("count", "size"))
    assert logged < counted < logged + 30 * messages  # the rest is each frame's header

    printed = site(2, "log")
    for words in ('task.target = "hiv"', "stop.rounds = 99", "--exclude postcode", "is intact"):
        assert words in printed
    site(2, "log", "--html", page := hub.folder / "log.html")
    assert "(sums: missing; pairs; sizes) (by_name: flags)" in page.read_text()
    assert "&lt;script&gt;" in page.read_text() and "<script" not in page.read_text()

    path = hub.folder / "s2" / LOG_FILE
    path.write_bytes(path.read_bytes().replace(b'"hiv"', b'"flu"', 1))
    with pytest.raises(tersefed.TersefedError, match=r"has been altered\. Line 1 was changed"):
        site(2, "log", "--html", page)
    assert "This log has been altered" in page.read_text()


@pytest.mark.parametrize(
    "task",
    [
        {"kind": "describe", "by": "hiv"},
        {"kind": "logistic", "formula": "hiv ~ ns(age, 2)"},
        {"kind": "linear", "formula": "bmi ~ age", "folds": 2},
        {"kind": "cox", "formula": "Surv(age, hiv) ~ bmi + strata(site)"},
    ],
    ids=lambda task: task["kind"],
)
def test_the_log_says_in_words_what_each_message_held(hub, clinic, task):
    for index in range(3):
        hub.worker(index, None, data=clinic(index), exclude=["postcode"])
    hub.client.wait(hub.client.submit({"task": task}))
    sendings = ended_at(hub.folder / "s0").sendings
    assert len(sendings) > 5
    for sending in sendings:
        what, masks, by_name, *_ = sending.row()
        assert not what.endswith(f": {sending.entry.get('topic')}")
        assert masks == ("masked among 3" if sending.entry.get("sums") else "")
        assert not set(by_name.split(", ")) & set(sending.entry.get("by_name", ()))
        assert by_name or not sending.entry.get("by_name")


def test_an_unmasked_run_and_an_error_say_so(hub):
    for index in range(2):
        hub.worker(index, allow_unmasked=True)
    hub.client.wait(hub.client.submit(bowls.job(privacy={"secure_aggregation": False})))
    assert ended_at(hub.folder / "s0").masks == "NOT masked"
    hub.client.wait(hub.client.submit({"task": {"kind": "linear"}, "sites": {"names": ["s0"]}}))
    [error] = ended_at(hub.folder / "s0").sendings
    assert "needs a table" in error.row()[0]


def test_an_idle_job_is_not_cut_short_as_it_logs_its_counts(hub, monkeypatch, caplog):
    monkeypatch.setattr(supervisor, "GRACE_SECONDS", 0)
    caplog.set_level("INFO", "tersefed.worker")
    hub.worker(0)
    hub.client.wait(hub.client.submit(bowls.job()))
    eventually(lambda: "has the seal" in caplog.text)
    assert "cut short" not in caplog.text and runs_at(hub.folder / "s0")[-1].sendings[0].size


def test_what_the_daemon_says_for_a_dead_job_is_logged(hub):
    def interrupt(site):
        raise KeyboardInterrupt

    hub.worker(0, interrupt)
    result = hub.client.wait(hub.client.submit(bowls.job()))
    error, *_ = ended_at(hub.folder / "s0").sendings
    assert "taken its process down" in error.entry["told"]["text"] in result.message


def test_an_expired_invitation_is_no_site_to_hide_among(hub):
    hub.client.invite("never", expires=1e-9)
    hub.worker(0)
    assert hub.client.wait(hub.client.submit(bowls.job())).status == "converged"
    assert ended_at(hub.folder / "s0").masks == "NOT masked"


def test_with_no_log_no_row_is_read(hub):
    opened = []
    hub.worker(0, opened.append)
    (hub.folder / "s0" / LOG_FILE).mkdir()
    result = hub.client.wait(hub.client.submit(bowls.job()))
    assert "cannot write to its disk" in result.message and not opened


def test_every_message_is_in_the_log_before_it_leaves(tmp_path):
    method = {"name": "descent-ascent", "step_size": 0.08}
    job = bowls.job(method=method, report={"every": 9}, privacy={"secure_aggregation": True})
    bench, left = logged_bench(tmp_path, job), []
    hear = bench.hear

    def check(name):
        if name == "s00":
            left.append(kind := bench.links[name][1][0].kind)
            assert left.count(kind) <= allowed(tmp_path)(kind)
        hear(name)

    bench.hear = check
    bench.play()
    assert left.count(Kind.ROUND) > 128 and left.count(Kind.REPORT) > 8


def test_the_smallest_opened_sum_is_logged(tmp_path):
    job = bowls.job(method={"name": "fedavg"}, sites={"quorum": 2, "deadline": 1})
    bench = logged_bench(tmp_path, job | {"privacy": {"secure_aggregation": True}})
    bench.play_to_round(3)
    assert {e["among"] for e in SiteLog(tmp_path).read().entries if e.get("among")} == {3}
    bench.play(frozen=["s02"])
    bench.wait(100)
    bench.wait(1)  # it was hurried first
    bench.play(frozen=["s02"])
    opened = [e["among"] for e in SiteLog(tmp_path).read().entries if e.get("among")]
    assert min(opened) == 2


def test_20000_rounds_take_eleven_entries(tmp_path, monkeypatch):
    scribe, synced, message = Scribe(log := SiteLog(tmp_path)), [], Message(Kind.ROUND, 1)
    log.append("note")
    monkeypatch.setattr(os, "fsync", synced.append)
    content = Contribution({"loss": 1.0}, ReplyLayout({"loss": Sum()}))
    for _ in range(20_000):
        scribe.save(Release(message, content, replace(message, scalars=[1.0])))
    scribe.close()
    assert len(synced) == len(log.read().entries) - 1 == 11
    assert log.read().entries[-1]["counts"] == [[2, 20_000, 160_000]]


@pytest.mark.parametrize(
    ("asked", "told"),
    [
        ({"name": "fedavg"}, {"name": "scaffold"}),
        ({"name": "fedavg", "batch": 20}, {"batch": 10}),
        ({"name": "fedavg", "batch": 20}, {"batch": None}),
        ({"name": "fedavg", "codec_up": {"s00": "rotate:4"}}, {"codec_up": "none"}),
        ({}, {"name": "masha1"}),
    ],
)
def test_a_site_refuses_another_method_than_the_jobs(asked, told):
    bench = Bench(bowls.job(method=asked))
    bench.connect()
    down = bench.links["s00"][0]
    bench.play(until=lambda: any(message.kind == Kind.BEGIN for message in down))
    begin = next(message for message in down if message.kind == Kind.BEGIN)
    fields = begin.document().fields
    other = Document(fields | {"method": fields["method"] | told})
    assert bench.sites["s00"].handle(begin) is None
    reply = bench.sites["s00"].handle(replace(begin, payloads=payloads_of_document(other)))
    assert (reply.kind, reply.action) == (Kind.ERROR, Error.BAD_INPUT)
    assert f"method.{next(iter(told))} = " in reply.document().fields["text"]


def test_ten_thousand_members_take_under_a_kilobyte_and_any_change_shows():
    def opening(names):
        run = Run(1, Job.load(bowls.job(sites={"names": names})), names, pack)
        run.connect(names[0], 0.0)
        return run.drain()[0].parcel

    names = [f"hospital-{number:05}" for number in range(10_000)]
    one, other = opening(names), opening([*names[:-1], "somebody-else!"])
    assert one.size < 1000 and one.head != other.head
    assert one.message.document().fields["members"]["count"] == 10_000


@pytest.mark.slow
def test_it_survives_kill_nine(tmp_path):
    with closing(Fleet(tmp_path)) as fleet:
        fleet.serve()
        worker, state = fleet.bowl(0), tmp_path / "s0"
        run = fleet.client.submit(paced_job(step_size=1e-5))
        fleet.advances(run, 210)  # the last of them may still be under way
        worker.kill()
        worker.wait()
        eventually(lambda: fleet.record(run)["status"] == "waiting")
        answered = fleet.record(run)["sites"]["s0"]["rounds"]
        assert 200 <= answered <= allowed(state)(Kind.ROUND)
        assert "at most" in command("site", "log", "--state", state).stdout
        fleet.bowl(0)
        fleet.advances(run)
        assert len(runs_at(state)) == 1
        lines = (state / LOG_FILE).read_text().splitlines(keepends=True)
        (state / LOG_FILE).write_text("".join(lines[:2]))
        assert json.loads(lines[0])["opening"]["method"]["step_size"] == 1e-5
        assert "altered" in command("site", "log", "--state", state, code=1).stderr
