"""Cox's model and Kaplan-Meier curves against R's survival on the pooled file.

    python benchmarks/paper_survival.py speed [--rows 100000 1000000] [--only cox]
    python benchmarks/paper_survival.py clock [--studies 40]

`speed` runs each side in a process of its own, from its start to the result, with the reading.
Ours is `simulate` on four sites, with masks, so its time is that of all five parties together.
`clock` measures what a coarse clock costs in accuracy. `speed` needs R, with data.table.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tables import heading, show

SITES, TERMS = 4, [f"x{n}" for n in range(9)]
RIGHT = " + ".join([*TERMS, "arm"])
CASES = {
    "cox, by site": ({"strata": "site"}, f"coxph(Surv(time, status) ~ {RIGHT} + strata(site), d)"),
    "cox, one baseline": ({}, f"coxph(Surv(time, status) ~ {RIGHT}, d)"),
    "cox, robust": ({"errors": "robust"}, f"coxph(Surv(time, status) ~ {RIGHT}, d, robust = TRUE)"),
    "cox, clock": ({"clock": "auto"}, f"coxph(Surv(time, status) ~ {RIGHT}, d)"),
    "curves": ({"kind": "kaplan-meier", "by": "arm"}, ""),
    "curves, clock": ({"kind": "kaplan-meier", "by": "arm", "clock": "auto"}, ""),
}
CURVES = "survfit(Surv(time, status) ~ arm, d); m <- survdiff(Surv(time, status) ~ arm, d)"
OURS = """
import json, sys, tersefed
from tersefed_core.site.participant import Participant
replies, handle = [], Participant.handle
def counted(self, message):
    reply = handle(self, message)
    replies.append(reply is not None)
    return reply
Participant.handle = counted
task, files = json.loads(sys.argv[1]), sys.argv[2:]
result = tersefed.simulate({"task": task}, files)
assert result.status in ("converged", "finished"), result.message
if task["kind"] == "cox":
    table = result.coefficient_table()
    figures = [*table["coefficient"], *table["standard_error"]]
else:
    figures = [*result.table("log_rank")["chi_squared"]]
print(json.dumps([figures, sum(replies) / len(files), result.bytes / len(files)]))
"""
THEIRS = """
suppressMessages(library(survival))
d <- data.table::fread("{file}", nThread = 1, data.table = FALSE)
m <- {call}
figures <- if (inherits(m, "coxph")) c(coef(m), sqrt(diag(vcov(m)))) else m$chisq
cat("[", paste(format(figures, digits = 15), collapse = ","), "]")
"""


def study(rows, seed, days):
    """About 70% have the event. In `days` the times have some 3,000 values."""
    random = np.random.default_rng(seed)
    x, arm = random.normal(size=(rows, len(TERMS))).round(3), random.integers(2, size=rows)
    event = random.exponential(700 * np.exp(0.4 * arm - x @ np.linspace(-0.3, 0.4, len(TERMS))))
    end = random.uniform(200, 3000, rows)
    time = np.minimum(event, end)
    columns = dict(zip(TERMS, x.T, strict=True)) | {"arm": arm, "status": (event <= end) * 1}
    return columns | {"time": np.ceil(time) if days else time.round(6) + 1e-6}


def write(columns, folder):
    import pandas as pd

    frame = pd.DataFrame(columns)
    homes = np.arange(len(frame)) % SITES
    frame.assign(site=homes).to_csv(folder / "pooled.txt", index=False, float_format="%.12g")
    files = [folder / f"site{site}.csv" for site in range(SITES)]
    for site, file in enumerate(files):
        frame[homes == site].to_csv(file, index=False, float_format="%.12g")
    return files


def timed(*command):
    """What it prints, its CPU seconds and its peak MB."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, command[0]
    return json.loads(printed), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def speed(folder, sizes, only):
    heads = "CPU s", "R's", "Ratio", "Peak MB", "R's", "Trips", "MB a site", "Largest gap"
    heading("Job", "Times", "Rows", *heads)
    for rows in sizes:
        for times in ("days", "continuous"):
            files, in_r = None, {}
            for name, (keys, call) in CASES.items():
                if only not in f"{name}, {times}":
                    continue
                if not files:  # in a child, whose memory the later ones do not inherit
                    subprocess.run(
                        [sys.executable, __file__, "write", folder, str(rows), times], check=True
                    )
                    files = sorted(folder.glob("*.csv"))
                task = json.dumps({"kind": "cox", "time": "time", "event": "status"} | keys)
                (ours, trips, sent), cpu, peak = timed(sys.executable, "-c", OURS, task, *files)
                if call not in in_r:
                    code = THEIRS.format(file=folder / "pooled.txt", call=call or CURVES)
                    in_r[call] = timed("Rscript", "-e", code)
                theirs, their_cpu, their_peak = in_r[call]
                gap = abs(np.array(ours) / theirs - 1).max()
                cost = f"{cpu:.1f}", f"{their_cpu:.1f}", f"{cpu / their_cpu:.2f}"
                size = f"{peak:.0f}", f"{their_peak:.0f}", f"{trips:.0f}", f"{sent / 1e6:.1f}"
                show(name, times, f"{rows:,}", *cost, *size, f"{gap:.0e}")


def clock(folder, studies):
    """The same studies with exact times and with clock = "auto". Gaps are in standard errors."""
    from tersefed import simulate

    heading("Rows", "Hazard ratio: mean gap", "RMS gap", "Curve at its ticks: mean gap", "RMS gap")
    for rows in (200, 1000, 10_000):
        gaps = []
        for seed in range(studies):
            files, both = write(study(rows, seed, True), folder), []
            for keys in ({}, {"clock": "auto"}):
                task = {"time": "time", "event": "status"} | keys
                cox = simulate({"task": task | {"kind": "cox", "features": ["arm"]}}, files)
                curve = simulate({"task": task | {"kind": "kaplan-meier"}}, files)
                both.append((cox.coefficient_table(), curve.table("survival")))
            (exact, steps), (coarse, ticks) = both
            at = np.searchsorted(steps["time"], ticks["time"], "right") - 1
            curve = (ticks["survival"] - steps["survival"][at]) / steps["standard_error"][at]
            effect = (coarse["coefficient"] - exact["coefficient"]) / exact["standard_error"]
            gaps.append([effect[0], effect[0] ** 2, np.nanmean(curve), np.nanmean(curve**2)])
        means = np.mean(gaps, axis=0) ** [1, 0.5, 1, 0.5]
        show(f"{rows:,}", *(f"{own:.2f}" for own in means))


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write(study(int(sys.argv[3]), 0, sys.argv[4] == "days"), Path(sys.argv[2]))
        sys.exit()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "clock"])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--only", default="")
    parser.add_argument("--studies", type=int, default=40)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.what == "speed":
            speed(Path(scratch), options.rows, options.only)
        else:
            clock(Path(scratch), options.studies)
