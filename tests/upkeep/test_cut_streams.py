"""A streamed call that is cut off never passes for a whole one."""

import json
import threading
from contextlib import closing

import numpy as np
import pytest

import bowls
import tersefed
from hub import Relay, eventually
from tersefed_client.connection import Connection
from tersefed_client.remote import Remote
from tersefed_core.documents import Document
from tersefed_core.job import Job
from tersefed_core.results import save_model
from tersefed_proto import tersefed_pb2 as pb
from tersefed_proto.identity import Identity
from tersefed_server import history


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("cancels", [False, True])
def test_a_submission_without_its_last_part_queues_nothing(hub, tmp_path, share, cancels):
    hub.client.invite("s0")
    save_model(Document({}, {"x": np.ones(bowls.SIZE)}), tmp_path / "model")
    model, sent, over = (tmp_path / "model").read_bytes(), threading.Event(), threading.Event()

    def parts():
        yield pb.SubmitPart(job_json=json.dumps(bowls.job()))
        yield pb.SubmitPart(init_model=model[: int(share * len(model))])
        sent.set()
        assert not cancels or over.wait(60)

    with closing(Connection(Identity.load(hub.state / "identity.json"))) as connection:

        def submit():
            with pytest.raises((tersefed.TersefedError, ValueError)), connection.explained():
                connection.call("Submit", parts())

        (thread := threading.Thread(target=submit)).start()
        assert sent.wait(60)
        if cancels:
            eventually(lambda: list((hub.state / "scratch").iterdir()))
        else:
            thread.join()
    over.set()
    thread.join()
    eventually(lambda: not list((hub.state / "scratch").iterdir()))
    assert hub.client.status()["runs"] == []


def test_a_link_that_breaks_in_an_upload_queues_nothing(hub):
    hub.client.invite("s0")
    with (
        closing(Relay(hub.address)) as relay,
        closing(Remote(hub.state / "identity.json", relay.address)) as remote,
    ):
        relay.break_after_bytes_up = 200_000
        with pytest.raises(tersefed.TersefedError):
            remote.submit(Job.load(bowls.job()), Document({}, {"x": np.ones(100_000)}))
    eventually(lambda: not list((hub.state / "scratch").iterdir()))
    assert hub.client.status()["runs"] == []


def test_a_curve_whose_run_is_deleted_meanwhile_ends_in_an_error(hub, monkeypatch):
    hub.worker(0)
    run = hub.client.submit(bowls.job())
    hub.client.wait(run)
    curve, store = history.History.curve, hub.coordinator._service.store

    def interrupted(*arguments):
        blocks = curve(*arguments)
        yield next(blocks)
        store.delete(run, "someone")
        store.purge()
        yield from blocks

    monkeypatch.setattr(history, "_BLOCK_ROUNDS", 2)
    monkeypatch.setattr(history.History, "curve", interrupted)
    with (
        closing(Remote(hub.state / "identity.json")) as remote,
        pytest.raises(tersefed.InputError, match="no run"),
    ):
        list(remote.curve(run))
