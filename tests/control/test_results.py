"""What a site may fetch."""

import json
from contextlib import closing

import numpy as np
import pytest

import bowls
import tersefed
from hub import eventually
from tersefed.display import make_console, show_summary
from tersefed.overview import show_status
from tersefed_client.enrolment import enrol
from tersefed_client.remote import Remote
from tersefed_core.documents import Document
from tersefed_proto.identity import IDENTITY_FILE
from tersefed_server.redaction import OTHERS, model_for


def assert_shut_out(state, run):
    with closing(Remote(state / IDENTITY_FILE)) as remote:
        for call in (remote.describe, remote.model, lambda run: [*remote.curve(run)]):
            with pytest.raises(tersefed.InputError, match=f"took part in no run {run}"):
                call(run)
        assert run not in [own["id"] for own in remote.status()["runs"]]


def test_a_member_gets_the_model_and_nothing_of_another_site(hub, clinic):
    for index in range(3):
        hub.worker(index, None, data=clinic(index))
    run = hub.client.submit({"task": {"kind": "logistic", "target": "hiv", "l2": 0}})
    eventually(lambda: hub.site("s0")["online"] and hub.client.describe(run)["started"])
    with tersefed.Client(hub.folder / "s0") as member:
        own, whole = member.wait(run), hub.client.wait(run)
        status, description = member.status(), member.describe(run)
    assert own.coefficients() == whole.coefficients() and own.curve == whole.curve
    assert own.metrics == whole.metrics and own.sites["s0"] == whole.sites["s0"]
    assert own.sites.keys() == {"s0", OTHERS} and own.sites[OTHERS]["metrics"] == {}
    assert "s1" in json.dumps([whole.record["notes"], whole.record["agreement"]])
    assert "only the operator has" in own.record["notes"][-1]
    description.pop("site_names")
    assert "s1" not in json.dumps([own.record, status, description])
    assert [site["name"] for site in status["sites"]] == ["s0"] and not status["users"]

    own.save(hub.folder / "out")
    assert tersefed.Result.load(hub.folder / "out").status == "converged"
    show_summary(make_console(), own.record)
    show_status(make_console(), status)
    assert ("s0", "export") in [(entry["who"], entry["action"]) for entry in hub.client.audit()]
    with closing(Remote(hub.folder / "s0" / IDENTITY_FILE)) as remote:
        assert not any(block.sites.size for block in remote.curve(run, with_sites=True))


def test_no_site_gets_a_run_that_it_took_no_part_in(hub, site):
    hub.worker(0, approve=True)
    for index in (1, 2, 3):
        hub.worker(index)
    run = hub.client.submit(bowls.job(sites={"names": ["s0", "s1", "s2"], "quorum": 2}))
    eventually(lambda: hub.site("s0")["to_approve"])
    site(0, "refuse", run, "--reason", "a private matter")
    hub.client.wait(run)
    assert_shut_out(hub.folder / "s0", run)
    assert_shut_out(hub.folder / "s3", run)
    assert_shut_out(hub.folder / "s1", run + 1)
    with tersefed.Client(hub.folder / "s1") as member:
        result = member.result(run)
    np.testing.assert_allclose(result.tensors["x"], bowls.solution([1, 2]), atol=1e-4)
    assert "a private matter" not in json.dumps(result.record)

    hub.client.revoke("s1")
    enrol(hub.folder / "heir", hub.client.invite("s1"))
    assert_shut_out(hub.folder / "heir", run)


def test_a_model_with_each_sites_own_figures_is_the_operators_alone(hub, clinic):
    for index in range(2):
        hub.worker(index, None, data=clinic(index), allow_unmasked=True)
    task = {"kind": "logistic", "target": "hiv", "objective": "worst-site"}
    assert hub.client.wait(hub.client.submit({"task": task, "stop": {"rounds": 5}})).model
    with closing(Remote(hub.folder / "s0" / IDENTITY_FILE)) as remote:
        with pytest.raises(tersefed.InputError, match="figures of single sites"):
            remote.model(1)
        assert "site_weights" not in json.dumps(remote.describe(1))


def test_a_models_warnings_about_other_sites_are_dropped():
    warnings = ['Only "Zürich (2)" has it.', "It is rare at a.", "The data are separable."]
    copy = model_for("b", Document({"warnings": warnings}), ["a", "b", '"Zürich (2)"'])
    kept, count = copy.fields["warnings"]
    assert kept == "The data are separable." and count.endswith("operator has: 2.")
