"""How fast the dashboard opens a long run, and how much its viewers slow the rounds.

python benchmarks/dashboard.py    (needs the `browser` group, and chromium on the PATH)
"""

import argparse
import re
import shutil
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from statistics import median
from urllib.parse import urlsplit

import numpy as np
from playwright.sync_api import sync_playwright

import made_up
from made_up import ENDLESS, first_round, rewriting_history
from rig import TERSEFED, print_table, rig
from tersefed_core.coordinator.instructions import Row
from tersefed_core.coordinator.record import Outcome

ROUNDS, SITES, SPIKES = 100_000, 100, 20
WORKERS = 4
CHARTS = "run=1&part=record&part=curve&part=metrics&part=events"
VIEWS = [CHARTS] * 5 + ["run=1&part=record&part=sites"] * 2 + ["ended=100"] * 2
"""What nine pages ask for. The tenth viewer asks for the charts, and never reads."""


def write_long_run(state):
    """Puts made-up rounds in a coordinator's store. Returns the rounds that have a spike.

    Ten million real replies would take far longer than what is measured.
    """
    record = first_round(SITES).record
    names, rng = sorted(record["sites"]), np.random.default_rng(0)
    spikes = {int(at) for at in np.linspace(777, ROUNDS - 777, SPIKES)}
    residuals = np.geomspace(1, 1e-8, ROUNDS) * rng.lognormal(0, 0.1, ROUNDS)
    clock = rng.gamma(20, 0.002, ROUNDS).cumsum()
    answers = dict(zip(names, rng.gamma(20, 0.001, SITES).tolist(), strict=True))

    def row(at):
        residual = residuals[at - 1] * (1000 if at in spikes else 1)
        traffic, late = (9000 * at, 9000 * at, 90_000 * at), (names[7],) if at in spikes else ()
        return Row(at, clock[at - 1], residual, 1 + residual, *traffic, at, answers, late)

    with rewriting_history(state) as (store, _):
        entry = store.accept(ENDLESS, names, None, "ada")
        store.history.append(entry.id, names, [row(at) for at in range(1, ROUNDS + 1)])
        store.finish(entry, Outcome(record | {"rounds": ROUNDS}, None))
    return spikes


def start_dashboard(bench, name):
    """Its URL, once it serves."""
    bench.start(name, TERSEFED, "dashboard", "--state", "hub", "--listen", "127.0.0.1:0")
    log = bench.folder / f"{name}.log"
    return bench.until(lambda: re.search(r"http\S+(?=\n)", log.read_text()))[0]


def opening(repeats):
    """Each trial has a new dashboard process and an empty browser cache."""
    seconds, kept = {"charts": [], "sites": []}, {}
    with rig() as bench, sync_playwright() as driver:
        spikes = write_long_run(bench.folder / "hub")
        bench.federation().close()
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        for trial in range(repeats):
            url = start_dashboard(bench, f"dashboard-{trial}")
            for view, (parts, count) in {
                "charts": ("line-chart:has(.series)", 4),
                "sites": ("tbody path.answered", SITES),
            }.items():
                with browser.new_context(viewport={"width": 1360, "height": 1200}) as context:
                    page = context.new_page()
                    page.goto(f"{url}#/runs/1/{view}", wait_until="commit")
                    seconds[view].append(page.evaluate(_PAINTED, [parts, count]) / 1000)
                    kept[view] = _spikes_shown(page, view, spikes)
    print_table(
        [f"Opening {ROUNDS:,} rounds with {SITES} sites", "median s", "slowest s", "spikes shown"],
        [
            [view, f"{median(taken):.2f}", f"{max(taken):.2f}", f"{kept[view]} of {SPIKES}"]
            for view, taken in seconds.items()
        ],
    )


_PAINTED = """async ([parts, count]) => {
  while (document.querySelectorAll(parts).length < count) await new Promise(requestAnimationFrame);
  await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
  return performance.now();
}"""


def _spikes_shown(page, view, spikes):
    if view == "sites":
        return page.locator("tbody path.late").get_attribute("d").count("M")
    rounds = page.evaluate("document.querySelector('line-chart').spec.series[0].x")
    return len(spikes.intersection(rounds))


@contextmanager
def viewers(url):
    """Yields the bytes that each reading viewer has had."""
    parts, received = urlsplit(url), [0] * len(VIEWS)

    def connect(view, stalled=False):
        link = stack.enter_context(socket.socket())
        if stalled:  # a real link's buffers, which fill at once; loopback's take megabytes
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        link.connect((parts.hostname, parts.port))
        stack.callback(link.shutdown, socket.SHUT_RDWR)
        link.sendall(f"GET /api/stream?{parts.query}&{view} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        return link

    def read(index, link):
        with suppress(OSError):
            while data := link.recv(1 << 20):
                received[index] += len(data)

    with ExitStack() as stack:
        connect(CHARTS, stalled=True)
        for index, view in enumerate(VIEWS):
            threading.Thread(target=read, args=[index, connect(view)], daemon=True).start()
        yield received


def watching(pairs, seconds):
    """Spells with no viewer and with ten take turns in one run."""
    with rig() as bench, bench.federation() as client:
        for index in range(WORKERS):
            task = ["--task", f"{made_up.__file__}:Bowl", "--part", f"{index + 1}/{WORKERS}"]
            bench.worker(client, index, *task)
        url, run = start_dashboard(bench, "dashboard"), client.submit(ENDLESS)
        bench.until(lambda: client.describe(run)["record"]["rounds"] > 500)

        def reading():
            cpu = (sum(bench.processes[name].cpu_times()[:2]) for name in ("server", "dashboard"))
            return np.array([time.monotonic(), client.describe(run)["record"]["rounds"], *cpu])

        def spell():
            before = reading()
            time.sleep(seconds)
            return reading() - before

        alone, watched = [], []
        for _ in range(pairs):
            alone.append(spell())
            with viewers(url) as received:
                watched.append(spell())
            assert min(received) > 1000 * seconds, "a viewer got no updates"

    def row(name, spells):
        elapsed, rounds, coordinator, dashboard = np.sum(spells, axis=0)
        rates = [each[1] / each[0] for each in spells]
        baseline = sum(each[1] for each in alone) / sum(each[0] for each in alone)
        return [
            name,
            f"{rounds / elapsed:.0f} ({min(rates):.0f} to {max(rates):.0f})",
            f"{1 - rounds / elapsed / baseline:.1%}",
            f"{1e6 * coordinator / rounds:.0f}",
            f"{dashboard / elapsed:.1%}",
        ]

    print_table(
        ["Viewers", "rounds/s", "slower by", "coordinator µs a round", "dashboard's use of a core"],
        [row("none", alone), row("ten, one stalled", watched)],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["opening", "watching"])
    only = parser.parse_args().only
    if only != "watching":
        opening(repeats=3)
    if only != "opening":
        watching(pairs=7, seconds=4)
