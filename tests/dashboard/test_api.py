"""The JSON API, the downloads and the metrics, against what an operator exports."""

import csv
import io
import shutil
import time
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

import bowls
from hub import eventually
from tersefed_core.results import COLUMNS, CURVE, MODEL, RECORD, load_model
from watching import FORMULA, MARKUP


def samples(watcher):
    families = text_string_to_metric_families(watcher.read("/metrics").decode())
    return {family.name: family.samples for family in families}


@pytest.mark.slow
def test_runs_and_sites_are_listed(history):
    runs = history.json("/api/runs")
    assert [(run["id"], run["name"], run["status"]) for run in runs] == [
        (1, MARKUP, "converged"),
        (2, FORMULA, "unconverged"),
    ]
    assert [run["id"] for run in history.json("/api/runs?ended=1")] == [2]
    sites = history.json("/api/sites")
    assert {site["name"]: site["online"] for site in sites} == {MARKUP: True, FORMULA: True}


def test_a_run_is_its_record_curve_metrics_and_events(history):
    result = history.hub.client.result(1)
    assert history.json("/api/runs/1").items() >= result.record.items()
    curve = history.json("/api/runs/1/curve")
    for column in COLUMNS:
        exported = [point[column] for point in result.curve]
        assert curve[column] == (
            pytest.approx(exported, abs=1e-6) if column == "seconds" else exported
        )
    measured = [point for point in result.curve if "distance" in point]
    assert len(measured) > 1
    assert history.json("/api/runs/1/metrics")["distance"] == {
        "round": [point["round"] for point in measured],
        "value": [point["distance"] for point in measured],
    }
    assert history.json("/api/runs/1/events") == history.hub.client.describe(1)["events"]


def test_a_long_curve_is_thinned_and_a_window_of_it_is_whole(history):
    exported = {point["round"]: point["residual"] for point in history.hub.client.result(2).curve}
    curve = history.json("/api/runs/2/curve")
    assert curve["rounds_per_bucket"] == 4
    assert len(curve["round"]) < len(exported)
    assert curve["residual"] == [exported[round] for round in curve["round"]]
    window = history.json("/api/runs/2/curve?first=301&last=450")
    assert window["round"] == list(range(301, 451))
    assert history.json("/api/runs/2/curve?first=5000")["round"] == []
    sites = history.json("/api/runs/2/sites?first=301&last=450")["sites"]
    assert [(site["answered"], len(site["strip"])) for site in sites] == [(150, 150)] * 2


@pytest.mark.parametrize("run", [1, 2])
def test_the_downloads_are_the_files_of_an_export(history, tmp_path, run):
    result = history.hub.client.result(run)
    result.save(tmp_path)
    for name in (CURVE, RECORD):
        assert history.read(f"/api/runs/{run}/{name}") == (tmp_path / name).read_bytes()
    (tmp_path / "downloaded").write_bytes(history.read(f"/api/runs/{run}/{MODEL}"))
    assert (
        load_model(tmp_path / "downloaded").arrays["x"].tolist()
        == result.model.arrays["x"].tolist()
    )


def test_names_stay_text_in_downloads(history):
    with history.open(f"/api/runs/2/{CURVE}") as response:
        assert response.headers["Content-Disposition"] == 'attachment; filename="run-2-metrics.csv"'
        header = next(csv.reader(io.TextIOWrapper(response)))
    assert {f"'{FORMULA}", MARKUP} <= set(header)
    assert FORMULA not in header


def test_prometheus_gets_the_same_figures_and_names(history):
    found, record = samples(history), history.hub.record(1)

    def of_run(name):
        return [each for each in found[name] if each.labels["run"] == "1"]

    assert found["tersefed_coordinator_up"][0].value == 1
    online = {each.labels["site"]: each.value for each in found["tersefed_site_online"]}
    assert online == {MARKUP: 1, FORMULA: 1}
    [status] = of_run("tersefed_run_status")
    assert (status.labels["name"], status.labels["status"]) == (MARKUP, "converged")
    assert of_run("tersefed_run_rounds")[0].value == record["rounds"]
    sent = {each.labels["direction"]: each.value for each in of_run("tersefed_run_bytes")}
    assert sent == {"up": record["bytes_up"], "down": record["bytes_down"]}
    metrics = {each.labels["metric"]: each.value for each in of_run("tersefed_run_metric")}
    assert metrics == record["metrics"]


def test_a_name_cannot_forge_a_metric(hub, watcher):
    name = 'x"} 1 tersefed_forged{a="\\'
    hub.client.invite("absent")
    hub.client.submit(bowls.job(name=name))
    found = samples(watcher)
    assert found["tersefed_run_status"][0].labels["name"] == name
    assert "tersefed_forged" not in found


def test_a_metric_with_a_broken_name_or_no_value_breaks_nothing(hub, watcher):
    class Broken(bowls.Bowl):
        def metrics(self, z):
            return {"caf\udce9": 1.0, "undefined": float("nan")}

    hub.worker(0, Broken)
    hub.client.wait(hub.client.submit(bowls.job()))
    expected = {"caf?": 1.0, "undefined": None}
    assert watcher.json("/api/runs")[0]["metrics"] == expected
    assert watcher.json("/api/runs/1/sites")["sites"][0]["metrics"] == expected
    assert watcher.json("/api/runs/1/metrics")["undefined"]["value"] == [None]
    assert [each.labels["metric"] for each in samples(watcher)["tersefed_run_metric"]] == ["caf?"]
    assert b"caf?" in watcher.read(f"/api/runs/1/{CURVE}")


def test_a_run_with_no_rounds_has_empty_documents_and_no_model(hub, watcher):
    hub.client.invite("absent")
    run = f"/api/runs/{hub.client.submit(bowls.job())}"
    assert "absent (offline)" in watcher.json(run)["message"]
    assert watcher.json(f"{run}/curve")["round"] == []
    [site] = watcher.json(f"{run}/sites")["sites"]
    assert (site["name"], site["strip"], site["mean_seconds"]) == ("absent", "", None)
    assert watcher.read(f"{run}/{CURVE}").decode().split() == [",".join(COLUMNS)]
    assert watcher.status(f"{run}/{MODEL}") == 404


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/api/runs/99", 404),
        ("/api/runs/99/curve", 404),
        (f"/api/runs/99/{CURVE}", 404),
        ("/api/runs/1/checkpoint.safetensors", 404),
        ("/api/runs/1/description", 422),
        ("/api/runs/one", 422),
        (f"/api/runs/{10**30}", 422),
        ("/api/runs?ended=-1", 422),
        ("/api/runs/1/curve?first=9&last=2", 422),
        ("/api/stream?" + "run=1&" * 11, 422),
    ],
)
def test_a_bad_request_is_refused(history, path, status):
    assert history.status(path) == status


@pytest.mark.slow
def test_while_the_coordinator_is_down_the_api_says_so(hub, watcher):
    assert watcher.json("/api/runs") == []
    hub.coordinator.close()
    eventually(lambda: watcher.status("/api/runs") == 503)
    assert samples(watcher)["tersefed_coordinator_up"][0].value == 0
    assert watcher.status("/healthz") == 200
    hub.address = "127.0.0.1:0"  # and it comes back at another port
    hub.restart()
    eventually(lambda: watcher.status("/api/runs") == 200)


def test_the_metrics_to_alert_on(hub, watcher):
    hub.worker(0)
    eventually(lambda: hub.site("s0")["online"])
    hub.client.invite("absent")
    submitted = hub.client.describe(hub.client.submit(bowls.job()))["submitted"]
    began = time.time()
    found = samples(watcher)
    wait = found["tersefed_oldest_wait_seconds"][0].value
    assert began - submitted <= wait <= time.time() - submitted
    [contact] = found["tersefed_site_last_contact_timestamp_seconds"]
    assert (contact.labels["site"], contact.value) == ("s0", pytest.approx(began, abs=30))
    free = shutil.disk_usage(hub.state).free
    assert found["tersefed_disk_free_bytes"][0].value == pytest.approx(free, rel=0.2)


def test_a_site_has_its_part_in_each_run(history):
    site = history.json(f"/api/sites/{quote(MARKUP)}")
    record = history.hub.record(1)
    assert (site["state"], site["invited_by"]) == ("online", "(coordinator)")
    assert [run["id"] for run in site["runs"]] == [2, 1]
    assert site["runs"][1]["site"] == record["sites"][MARKUP]
    assert {event["site"] for event in site["events"]} == {MARKUP}
    assert history.status("/api/sites/no/body") == 404
