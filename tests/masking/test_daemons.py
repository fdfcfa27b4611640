"""Owners' choices, with a real coordinator and real workers."""

from contextlib import closing

import numpy as np
import pytest

import bowls
import shell
import table_helpers
import tersefed
from fleet import Fleet
from tersefed_core.coordinator.cards import Cards
from tersefed_core.masking.keyring import Keyring
from tersefed_core.site.rules import from_seed
from tersefed_core.tasks.task import Site

OFF = bowls.job(privacy={"secure_aggregation": False})


def ended(hub, job):
    return hub.client.wait(hub.client.submit(job)).record


def test_the_only_site_of_a_federation_needs_no_consent_until_another_is_invited(hub):
    hub.worker(0)
    record = ended(hub, bowls.job())
    assert record["status"] == "converged" and not record["privacy"]["secure_aggregation"]
    hub.worker(1)
    assert ended(hub, bowls.job())["privacy"]["secure_aggregation"]
    for job in (OFF, bowls.job(sites={"names": ["s0"]})):
        record = ended(hub, job)
        assert record["status"] == "failed" and "--allow-unmasked" in record["message"]


def test_owners_can_allow_unmasked_jobs_and_the_default_stays_masked(hub):
    for index in range(2):
        hub.worker(index, allow_unmasked=True)
    assert ended(hub, OFF)["status"] == "converged"
    assert ended(hub, bowls.job())["privacy"]["secure_aggregation"]


def test_a_daemons_keys_never_come_from_the_seed(hub, monkeypatch):
    seen, file = [], Cards.file
    monkeypatch.setattr(Cards, "file", lambda own, *told: seen.append(told) or file(own, *told))

    def from_the_seed():
        return [c.key == Keyring(s, b"", from_seed(Site(s, seed=7))).public for s, c in seen]

    tersefed.simulate(bowls.job(seed=7), task=bowls.Bowl, sites=2)
    assert from_the_seed() == [True, True]
    seen.clear()
    hub.worker(0, allow_unmasked=True)
    hub.worker(1, f"{bowls.__file__}:Bowl", allow_unmasked=True)  # in a process of its own
    assert all(ended(hub, bowls.job(seed=7))["status"] == "converged" for _ in range(2))
    assert not any(from_the_seed())
    assert len({card.key for _, card in seen}) == 4


@pytest.mark.slow
def test_partners_from_the_command_line_on_unlike_processors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [table_helpers.clinic(seed) for seed in range(3)]
    files = dict(zip("abc", table_helpers.write_sites(tmp_path / "data", rows), strict=True))
    with closing(Fleet(tmp_path)) as fleet:
        fleet.serve()
        assert "is not a site" in shell.tersefed("site", "key", "--state", "a", code=2).stderr
        lines = ""
        for name in "ab":
            shell.tersefed("join", fleet.client.invite(name), "--state", name)
            lines += shell.tersefed("site", "key", "--state", name).stdout
        (tmp_path / "partners.txt").write_text(lines)
        options = {name: ["--data", file] for name, file in files.items()}
        fleet.worker("a", *options["a"], "--partners", "partners.txt")
        unpinned = fleet.worker("b", *options["b"])
        fleet.worker("c", *options["c"])

        def run(sites=None, **keys):
            job = {"task": table_helpers.task(**keys), "sites": {"names": sites} if sites else {}}
            return ended(fleet, job)

        assert "does not have a in its own --partners" in run()["message"]
        unpinned.terminate()
        unpinned.ends(0)
        # Partners' masks cancel only if their models have the same bits.
        monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
        fleet.worker("b", *options["b"], "--partners", "partners.txt")
        assert "partner b, which is not among the job's sites" in run(["a", "c"])["message"]
        assert "differently from its partners" in run(holdout_sites=["b"])["message"]
        result = fleet.client.wait(fleet.client.submit({"task": table_helpers.task()}))
        assert result.record["privacy"]["secure_aggregation"]
        ours, simulated = (
            table_helpers.predicted(own, files.values())
            for own in (result, table_helpers.fit(list(files.values())))
        )
        np.testing.assert_allclose(ours, simulated, atol=1e-5)
