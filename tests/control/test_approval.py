"""The owner's say: approving, refusing, leaving and pausing, over a real coordinator."""

import math
import re
import threading

import numpy as np
import pytest

import bowls
import tersefed
from fleet import PacedBowl, paced_job
from hub import eventually
from tersefed.display import make_console
from tersefed.overview import show_status
from tersefed.owner.prospect import prospect
from tersefed_client.enrolment import enrol
from tersefed_client.owner import desk
from tersefed_client.owner.chain import SiteLog
from tersefed_client.owner.decisions import Decisions
from tersefed_client.owner.requests import Pending, Request
from tersefed_core.protocol.opening import opening

ENDLESS = paced_job(step_size=1e-6, pause=0.005)


def says(hub, run, words):
    eventually(lambda: words in hub.record(run)["message"])


def waits(hub, run, site="s0"):
    eventually(lambda: run in hub.site(site)["to_approve"])


def solves(hub, run, indices):
    result = hub.client.wait(run)
    assert result.status == "converged", result.message
    np.testing.assert_allclose(result.tensors["x"], bowls.solution(indices), atol=1e-4)
    return result


def stop(worker):
    worker.stop()
    worker.ending.result()


def test_no_row_is_read_until_approval_and_the_same_job_is_asked_once(hub, site, capsys):
    opened = threading.Event()
    worker = hub.worker(0, task := lambda own: opened.set() or bowls.Bowl(own), approve=True)
    hub.worker(1)
    first, second = hub.client.submit(bowls.job()), hub.client.submit(bowls.job())
    waits(hub, second)
    says(hub, first, "s0 (its owner has yet to approve)")
    show_status(make_console(stderr=False), hub.client.status())
    assert "has yet to approve run 1, 2" in capsys.readouterr().out
    [job] = re.findall(r"Job (\w+), for runs 1, 2", site(0, "pending"))
    assert not opened.is_set()

    site(0, "approve", job)
    solves(hub, first, [0, 1])
    solves(hub, second, [0, 1])
    stop(worker)
    hub.worker(0, task, approve=True)
    solves(hub, hub.client.submit(bowls.job(stop={})), [0, 1])
    assert "No job waits" in site(0, "pending")
    assert site(0, "log").count("approved the job") == 2


@pytest.mark.slow
def test_any_change_is_a_new_job_and_none_blocks_another(hub, site):
    worker = hub.worker(0, approve=True)
    hub.worker(1)
    hub.worker(2)
    job = bowls.job(name="agreed", sites={"names": ["s0", "s1"]})
    waits(hub, run := hub.client.submit(job))
    site(0, "approve", run)
    result = solves(hub, run, [0, 1])

    changes = [
        {"task": {"kind": "custom", "params": {"target": "hiv"}}},
        {"sites": {"names": ["s0", "s2"]}},
        {"sites": {"names": ["s0", "s1"], "quorum": 2}},
        {"method": {"name": "fedavg"}},
        {"report": {"every": 1}},
        {"seed": 1},
    ]
    others = [hub.client.submit(job | change) for change in changes]
    others.append(hub.client.submit(job, init=result))
    enrol(hub.folder / "eve", hub.client.invite("eve", "operator"))
    with tersefed.Client(hub.folder / "eve") as eve:
        others.append(eve.submit(job))
    solves(hub, hub.client.submit(bowls.job(sites={"names": ["s1", "s2"]})), [1, 2])
    solves(hub, hub.client.submit(job), [0, 1])
    assert hub.site("s0")["to_approve"] == others
    assert len(set(re.findall(r"Job (\w+), for run", site(0, "pending")))) == len(others)

    for run in others:
        hub.client.stop(run)
    eventually(lambda: "No job waits" in site(0, "pending"))
    stop(worker)
    hub.worker(0, approve=True, allow_unmasked=True)
    waits(hub, hub.client.submit(job))


@pytest.mark.slow
def test_a_refusal_reaches_the_operator_and_lasts(hub, site):
    worker = hub.worker(0, approve=True)
    hub.worker(1)
    hub.worker(2)
    waits(hub, run := hub.client.submit(bowls.job()))
    site(0, "refuse", run, "--reason", "Not in the protocol.")
    message = "The run needs s0, but its owner refused the job: Not in the protocol."
    assert hub.client.wait(run).message == message
    stop(worker)
    worker = hub.worker(0)
    assert hub.client.wait(hub.client.submit(bowls.job())).message == message
    assert [e["event"] for e in SiteLog(hub.folder / "s0").read().entries] == [
        *("asked", "refused", "asked")
    ]

    stop(worker)
    hub.worker(0, approve=True)
    waits(hub, run := hub.client.submit(bowls.job(sites={"quorum": 2})))
    site(0, "refuse", run)
    assert solves(hub, run, [1, 2]).record["left_out"] == {"s0": "its owner refused the job"}
    eventually(lambda: not Pending.load(hub.folder / "s0").requests)


@pytest.mark.slow
def test_deadlines_treat_an_undecided_site_as_absent(hub):
    hub.worker(0, approve=True)
    hub.worker(1)
    hub.worker(2)
    result = solves(hub, hub.client.submit(bowls.job(sites={"quorum": 2, "deadline": 0.5})), [1, 2])
    assert "its owner has yet to approve" in result.record["left_out"]["s0"]
    result = hub.client.wait(hub.client.submit(bowls.job(sites={"max_wait": 0.5})))
    assert result.status == "failed" and "Ask their owners" in result.message


def test_a_waiting_job_outlasts_restarts_of_both_ends(hub, site):
    worker = hub.worker(0, approve=True)
    hub.worker(1)
    long_job = bowls.job() | {"task": {"kind": "custom", "params": {"notes": "x" * 200_000}}}
    waits(hub, run := hub.client.submit(long_job))
    hub.restart()
    waits(hub, run)
    stop(worker)
    assert "for run 1" in site(0, "pending")
    site(0, "approve", run)
    hub.worker(0, approve=True)
    solves(hub, run, [0, 1])


def test_an_owner_leaves_one_run_and_stays_for_the_next(hub, site):
    for index in range(3):
        hub.worker(index, PacedBowl)
    run = hub.client.submit(ENDLESS | {"sites": {"quorum": 2}})
    eventually(lambda: hub.record(run)["rounds"] > 2)
    site(0, "leave", run, "--reason", "consent was withdrawn")
    left = eventually(lambda: hub.record(run)["left_out"] or hub.events(run, "members"))
    assert "its owner left the run: consent was withdrawn" in str(left)
    eventually(lambda: set(hub.record(run)["sites"]) == {"s1", "s2"})
    site(1, "leave", run)
    assert hub.client.wait(run).message == "The run needs s1, but its owner left the run."
    solves(hub, hub.client.submit(bowls.job()), [0, 1, 2])


@pytest.mark.slow
def test_a_run_that_goes_on_without_a_site_leaves_it_free(hub, site):
    hub.worker(0, PacedBowl, approve=True)
    for index in (1, 2, 3):
        hub.worker(index, PacedBowl)
    eventually(lambda: all(own["online"] for own in hub.client.status()["sites"]))
    first = hub.client.submit(ENDLESS | {"sites": {"quorum": 2, "deadline": 0.5}})
    eventually(lambda: hub.record(first)["sites"].keys() == {"s1", "s2", "s3"})
    site(1, "leave", first)
    waits(hub, second := hub.client.submit(ENDLESS | {"sites": {"names": ["s0", "s1"]}}))
    site(0, "approve", second)
    eventually(lambda: hub.record(second)["rounds"])

    site(0, "approve", first)
    eventually(lambda: "working for run 2" in str(hub.events(first, "held")))
    rounds = hub.record(second)["rounds"]
    eventually(lambda: hub.record(second)["rounds"] > rounds + 3)
    assert not hub.events(first, "paused") and not hub.events(second, "restarted")
    hub.client.stop(second)
    eventually(lambda: hub.record(first)["sites"].keys() == {"s0", "s2", "s3"})


@pytest.mark.slow
def test_a_paused_site_does_nothing_and_blocks_nobody(hub, site):
    calls = []

    class Counted(PacedBowl):
        def operator(self, z):
            calls.append(1)
            return super().operator(z)

    worker = hub.worker(0, Counted)
    hub.worker(1, PacedBowl)
    hub.worker(2, PacedBowl)
    run = hub.client.submit(paced_job(pause=0.005))
    eventually(lambda: calls)
    for _ in range(4):  # more often than a worker may die at one step
        site(0, "pause", "--reason", "audit")
        says(hub, run, "s0 (paused by its owner: audit)")
        site(0, "resume")
        eventually(lambda: not hub.site("s0")["paused"])
    site(0, "pause")
    eventually(lambda: hub.site("s0")["paused"])
    stop(worker)
    before = len(calls)
    hub.worker(0, Counted)
    eventually(lambda: hub.site("s0")["paused"])
    queued = hub.client.submit(bowls.job())
    solves(hub, hub.client.submit(bowls.job(sites={"names": ["s1", "s2"]})), [1, 2])
    says(hub, queued, "s0 (paused by its owner)")
    assert len(calls) == before
    site(0, "resume")
    solves(hub, run, [0, 1, 2])
    solves(hub, queued, [0, 1, 2])


def test_damaged_decisions_stop_the_site(hub):
    worker = hub.worker(0)
    eventually(lambda: hub.site("s0")["online"])
    (hub.folder / "s0" / Decisions.file).write_text('{"format": 1, "approved": 3}')
    assert "cannot be read" in eventually(lambda: hub.site("s0")["paused"])
    stop(worker)
    with pytest.raises(tersefed.InputError, match=r"decisions\.json is damaged"):
        hub.worker(0)


def test_another_user_may_not_write_decisions_that_the_worker_cannot_read(hub, site, monkeypatch):
    enrol(hub.folder / "s0", hub.client.invite("s0"))
    monkeypatch.setattr("os.geteuid", lambda: 54321)
    with pytest.raises(tersefed.InputError, match="as the worker's user"):
        site(0, "pause")


def test_only_so_many_jobs_wait(hub, monkeypatch):
    monkeypatch.setattr(desk, "MOST_HELD", 2)
    hub.worker(0, approve=True)
    runs = [hub.client.submit(bowls.job(seed=seed)) for seed in range(3)]
    assert "2 runs are already waiting" in hub.client.wait(runs[2]).message


def test_a_number_that_has_stood_for_two_jobs_approves_neither(hub, site):
    enrol(state := hub.folder / "s0", hub.client.invite("s0"))
    front = desk.Desk(state, {"approve": True, "max_epsilon": None})
    jobs = [front.hear(7, opening(bowls.job(seed=seed), ["s0"], "same")) for seed in (1, 2)]
    with pytest.raises(tersefed.InputError, match="2 different jobs"):
        site(0, "approve", 7)
    with pytest.raises(tersefed.InputError, match="no job or run '8'"):
        site(0, "approve", 8)
    with pytest.raises(tersefed.InputError, match="one line"):
        site(0, "refuse", jobs[0].id, "--reason", "a\nb")
    site(0, "approve", jobs[0].id)
    front.refresh()
    assert [front.admits(job) for job in jobs] == [True, False]


WORKER = {"data": "p.csv", "exclude": ["name"], "min_count": 5, "partners": [], "task": None}
WORKER |= {"allow_unmasked": False, "max_epsilon": None}
CONSENTS, OFF = {"allow_unmasked": True}, {"privacy": {"secure_aggregation": False}}


@pytest.mark.parametrize(
    ("task", "job", "worker", "label", "words"),
    [
        ({}, {}, {}, "Reads", "hiv (target); EVERY other column but name"),
        ({"features": ["age"]}, {}, {}, "Reads", "hiv (target); age."),
        ({"formula": "hiv ~ log(age)"}, {}, {}, "Reads", "the columns in hiv ~ log(age)."),
        ({"formula": "hiv ~ ."}, {}, {}, "Reads", "EVERY other column but name"),
        ({}, {}, {}, "Masks", "Yes"),
        ({}, OFF, {}, "Masks", "will refuse it"),
        ({}, OFF, CONSENTS, "Masks", "NONE"),
        ({}, {"method": {"name": "masha1"}}, CONSENTS, "Masks", "NONE"),
        ({"holdout_sites": ["b", "c"]}, {}, CONSENTS, "Masks", "only one site trains"),
        ({}, {"sites": {"quorum": 2}}, {}, "Masks", "as few as two"),
        ({}, {}, {}, "Sent by name", "counts of rows"),
        ({"Site-Intercepts": True}, {}, {}, "Also shown", "own intercept"),
        ({"objective": "worst-site"}, {}, {}, "Also shown", "each site's loss"),
        ({}, {}, {}, "Noise", "not differentially private"),
        ({"kind": "unheard-of"}, {}, {}, "Unreadable", "could not run"),
    ],
)
def test_the_owner_is_told_in_plain_words(task, job, worker, label, words):
    job = job | {"task": {"kind": "logistic", "target": "hiv"} | task}
    request = Request(run=1, time=0, opening=opening(job, "abc"), worker=WORKER | worker)
    assert words in dict(prospect(request))[label]


@pytest.mark.parametrize("epsilon", [0, -1, math.nan, math.inf])
def test_a_budget_is_a_positive_number(hub, epsilon):
    with pytest.raises(tersefed.InputError, match="Give a positive number"):
        hub.worker(0, max_epsilon=epsilon)


@pytest.mark.slow
def test_a_budget_outlasts_a_forgotten_option(hub, site):
    worker = hub.worker(0, max_epsilon=2)
    eventually(lambda: hub.site("s0")["online"])
    stop(worker)
    worker = hub.worker(0)
    assert "only private jobs" in hub.client.wait(hub.client.submit(bowls.job())).message
    site(0, "budget", "--lift")
    stop(worker)
    hub.worker(0)
    solves(hub, hub.client.submit(bowls.job()), [0])
    assert hub.site("s0")["max_epsilon"] is None
    assert "lifted the privacy budget" in site(0, "log")


def test_the_owner_is_told_that_a_waiting_job_would_pass_the_budget(hub, site, clinic):
    hub.worker(0, None, data=clinic(0), max_epsilon=1, approve=True)
    columns = {"age": {"range": [0, 100]}, "hiv": {"levels": ["0", "1"]}}
    task = {"kind": "logistic", "target": "hiv", "columns": columns}
    hub.client.submit({"task": task, "privacy": {"epsilon": 2}})
    eventually(lambda: hub.site("s0")["to_approve"])
    assert "even if you approve. The job asks for epsilon = 2" in site(0, "pending")
