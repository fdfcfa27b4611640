"""Builds the image and runs the compose files. It is one test, as starting them is the cost."""

import json
import re
import socket
import urllib.error
import urllib.request
from contextlib import ExitStack, closing

import numpy as np
import pytest

from containers import ROOT, Project, choose_base, docker, docker_can
from hub import eventually
from tersefed import Client
from tersefed.demo import LAB_TESTS
from tersefed_client.enrolment import enrol

pytestmark = [
    pytest.mark.slow,
    pytest.mark.docker,
    pytest.mark.skipif(
        not (docker_can("info") and docker_can("compose", "version")),
        reason="it needs Docker Engine with Compose 2 or later; see .ci/install-docker-tools",
    ),
]

SITES = ["site-1", "site-2", "site-3", "site-4"]
DAEMONS = ["coordinator", "dashboard", *SITES]
PATIENCE = 300
# Small fixed steps, so that the run has thousands of rounds for the faults to land in.
GRADUAL = {
    "name": "gradual",
    "task": {"kind": "logistic", "target": "diagnosis", "features": LAB_TESTS, "l2": 0.1},
    "method": {"name": "descent-ascent", "step_size": 0.2},
    "stop": {"tolerance": 1e-6},
}


def test_ports_are_published_on_loopback_alone_by_default():
    demo = json.loads(Project("docker-compose.yml")("config", "--format", "json"))
    ports = [port for service in demo["services"].values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 2


def test_an_edge_worker_gets_its_owners_choices():
    choices = {f"TERSEFED_{name}": "1" for name in ("APPROVE", "MAX_EPSILON", "PARTNERS")}
    edge = Project(
        "deploy/edge/docker-compose.yml", TERSEFED_FOLDER=".", TERSEFED_FILE="a", **choices
    )
    worker = json.loads(edge("config", "--format", "json"))["services"]["worker"]
    assert worker["environment"].items() >= choices.items()


def test_the_image_takes_the_extras_that_are_named():
    settings = [f"--build-arg={name}={value}" for name, value in choose_base().items()]
    build = ["build", "--quiet", "--target=requirements", *settings, ROOT]
    image = docker(*build, "--build-arg=EXTRAS=parquet,stats").strip()
    needed = docker("run", "--rm", "--network=none", image, "cat", "/requirements.txt")
    assert {"numpy", "duckdb", "pyreadstat"} <= set(re.findall(r"(?m)^\w+", needed))
    assert "torch" not in needed
    with pytest.raises(AssertionError, match="'parqet', which is not an extra"):
        docker(*build, "--force-rm", "--build-arg=EXTRAS=parqet")


@pytest.mark.timeout(1800)
def test_the_demo_starts_by_itself_and_outlives_faults(tmp_path):
    address, page_port = f"127.0.0.1:{free_port()}", str(free_port())
    settings = {"TERSEFED_PUBLISH": address, "TERSEFED_ADVERTISE": address, **choose_base()}
    demo = Project("docker-compose.yml", TERSEFED_DASHBOARD_PORT=page_port, **settings)
    with ExitStack() as stack:
        stack.enter_context(closing(demo))
        stack.callback(lambda: print(demo("logs", "--tail", "30")))
        demo("up", "--build", "--detach", "--wait")
        enrol(tmp_path / "me", demo.tersefed("invite", "me", "--role", "operator"))
        client = stack.enter_context(Client(tmp_path / "me"))

        assert [client.wait(run).status for run in (1, 2, 3)] == ["converged"] * 3
        check_size(demo)
        check_isolation(demo)
        check_dashboard(demo, page_port)
        check_faults(demo, client)
        check_starting_again(demo, client)
        check_edge_worker(demo, client, tmp_path / "data")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def check_size(demo):
    added = docker("exec", demo.container("site-1"), "du", "--bytes", "-s", "/opt/tersefed")
    assert int(added.split()[0]) < 250e6


def check_isolation(demo):
    volumes = [mount["Name"] for name in DAEMONS for mount in demo.inspect(name)["Mounts"]]
    assert len(volumes) == len(set(volumes))
    for name in DAEMONS:
        script = "id -u; find /state /inbox -name '*.csv' -o -name token -o -name authority.pem"
        user, *files = docker("exec", demo.container(name), "sh", "-c", script).split()
        own = {"coordinator": ["/state/authority.pem"], "dashboard": ["/inbox/token"]}
        assert user != "0"
        assert sorted(files) == own.get(name, ["/inbox/patients.csv", "/inbox/token"])


def check_dashboard(demo, port):
    token = re.search(rf":{port}/\?token=(\S+)", demo("logs", "dashboard"))[1]
    url, browser = f"http://127.0.0.1:{port}/api/runs", urllib.request.build_opener()
    with pytest.raises(urllib.error.HTTPError, match="401"):
        browser.open(url)
    browser.addheaders = [("Authorization", f"Bearer {token}")]
    eventually(lambda: b"diagnosis-plain" in browser.open(url).read())


def check_faults(demo, client):
    undisturbed = client.wait(client.submit(GRADUAL))
    run, network = client.submit(GRADUAL), f"{demo.name}_default"

    def record():
        return client.describe(run)["record"]

    def advance():
        start = record()["rounds"]
        eventually(lambda: record()["rounds"] > start + 20, PATIENCE)

    def wait_until_missing(site):
        eventually(lambda: record()["message"] == f"Waiting for {site} (offline).", PATIENCE)

    advance()
    docker("kill", demo.container("site-1"))
    wait_until_missing("site-1")
    docker("start", demo.container("site-1"))

    advance()
    docker("network", "disconnect", network, demo.container("site-2"))
    wait_until_missing("site-2")
    _, check = demo.inspect("site-2")["Config"]["Healthcheck"]["Test"]
    eventually(lambda: not docker_can("exec", demo.container("site-2"), "sh", "-c", check))
    docker("network", "connect", network, demo.container("site-2"))

    advance()
    docker("restart", demo.container("coordinator"))
    disturbed = client.wait(run)

    faults = [e for e in client.describe(run)["events"] if e["kind"] in ("left", "resumed")]
    landed = {event["site"] or "coordinator": event["round"] for event in reversed(faults)}
    assert 0 < landed["site-1"] < landed["site-2"] < landed["coordinator"] < disturbed.rounds - 100
    assert disturbed.status == undisturbed.status == "converged"
    assert sorted(disturbed.sites) == SITES
    # Each is within tolerance / curvature of the answer, and the least curvature is about 0.02.
    for name, tensor in undisturbed.tensors.items():
        np.testing.assert_allclose(disturbed.tensors[name], tensor, rtol=0, atol=2e-4)


def check_starting_again(demo, client):
    def facts():
        status = json.loads(demo.tersefed("status", "--json"))
        return status["runs"], [(site["name"], site["state"]) for site in status["sites"]]

    demo("up", "--detach", "--wait")
    runs, sites = facts()
    assert (len(runs), sites) == (5, [(site, "online") for site in SITES])

    client.revoke("site-4")
    demo("down")
    demo("up", "--detach", "--wait", *SITES[:3])
    assert facts() == (runs, [*sites[:3], ("site-4", "revoked")])


def check_edge_worker(demo, client, folder):
    folder.mkdir()
    (folder / "line.csv").write_text("x,y\n" + "".join(f"{x},{2 * x + 1}\n" for x in range(20)))
    folder.chmod(0o750)
    edge = Project(
        "deploy/edge/docker-compose.yml",
        TERSEFED_FOLDER=str(folder),
        TERSEFED_FILE="line.csv",
        TERSEFED_GROUP=str(folder.stat().st_gid),
        TERSEFED_JOIN=client.invite("edge"),
        TERSEFED_ADDRESS="coordinator:7433",
        TERSEFED_ALLOW_UNMASKED="1",  # it is alone in its job
    )
    with closing(edge):
        edge("create")
        docker("network", "connect", f"{demo.name}_default", edge.container("worker"))
        edge("start")
        job = {"task": {"kind": "linear", "target": "y", "l2": 0}, "sites": {"names": ["edge"]}}
        assert client.wait(client.submit(job)).coefficients()["x"] == pytest.approx(2)
        eventually(lambda: edge.inspect("worker")["State"]["Health"]["Status"] == "healthy")

        # The restart policy brings back a worker whose process ends.
        docker("exec", edge.container("worker"), "sh", "-c", "kill 1")
        eventually(lambda: edge.inspect("worker")["RestartCount"] == 1)
        assert client.wait(client.submit(job)).status == "converged"

        # It does not bring back one that is revoked, again and again.
        client.revoke("edge")
        eventually(lambda: "The worker stays idle" in edge("logs", "worker"))
        state = edge.inspect("worker")
        assert (state["RestartCount"], state["State"]["Status"]) == (1, "running")
