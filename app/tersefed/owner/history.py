"""The log's entries, gathered by run."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from tersefed.owner import contents, prospect
from tersefed.owner.prospect import Facts
from tersefed_client.owner.chain import Entry
from tersefed_client.owner.requests import Request

_VERDICTS = {
    "undecided": "It waited for the owner's approval",
    "refused": "It was turned down, as the owner had refused this job before",
    "left": "It was turned down, as the owner had left the run",
}
_ACTS = {
    "approved": "approved the job",
    "refused": "refused the job",
    "left": "left the run",
    "paused": "paused the site",
    "resumed": "resumed the site",
    "budget": "set the privacy budget",
}


@dataclass
class Sending:
    """The messages of one `sends` entry."""

    entry: Entry
    count: int
    among: int
    is_private: bool
    size: int | None = None
    """Known once the count is exact. Until then that is the most that can have left."""

    def row(self) -> list[str]:
        what, by_name = contents.what(self.entry), contents.by_name(self.entry)
        if self.is_private and self.entry["what"] == "open":
            what, by_name = "That it takes part", "nothing about the rows"
        masks = f"masked among {self.among:,}" if self.among > 1 else "NOT masked"
        return [
            what,
            masks if self.entry.get("sums") else "",
            by_name,
            f"{'at most ' * (self.size is None)}{self.count:,}",
            "" if self.size is None else f"{self.size:,}",
        ]


COLUMNS = ["What was sent", "As part of a sum", "Under this site's name", "Times", "Bytes"]


@dataclass
class Run:
    """One run at this site, under one set of the worker's options."""

    request: Request
    verdict: str
    acts: list[Entry] = field(default_factory=list)
    sendings: list[Sending] = field(default_factory=list)
    last: float = 0.0
    epsilon: float = 0.0

    @property
    def title(self) -> str:
        return f"Run {self.request.run}: {prospect.name(self.request)}"

    @property
    def rows(self) -> str:
        counts = [own.entry["rows"] for own in self.sendings if "rows" in own.entry]
        return ", then ".join(f"{count:,}" for count in dict.fromkeys(counts))

    @property
    def masks(self) -> str:
        sums = [own for own in self.sendings if own.entry.get("sums") or own.among]
        if not sums:
            return "No sums were sent"
        fewest, most = min(own.among for own in sums), max(own.entry["among"] for own in sums)
        if fewest < 2:
            return "NOT masked" if most < 2 else "Partly NOT masked"
        return f"Masked among {fewest:,}{f' to {most:,}' * (most > fewest)} sites"

    @property
    def spent(self) -> str:
        if self.request.is_private:
            return f"ε = {self.epsilon:.4g}"
        return "Exact, with no noise" if self.rows else ""

    @property
    def outcome(self) -> str:
        last = self.acts[-1]["event"] if self.acts else self.verdict
        if self.rows:
            return "Rows were used" + f", until the owner {last}" * (last in ("refused", "left"))
        if self.sendings:
            return "Only an error was sent"
        return {"undecided": "Not approved", "refused": "Refused"}.get(last, "Nothing was sent")

    def facts(self) -> Facts:
        request = self.request
        entries = [own.entry for own in self.sendings]
        columns = dict.fromkeys(name for entry in entries for name in entry.get("columns", ()))
        methods = dict.fromkeys(entry["method"]["name"] for entry in entries if "method" in entry)
        facts = [
            ("Asked", f"{moment(request.time)}, by {prospect.asker(request)}"),
            ("Job id", request.id),
            ("Members", prospect.members(request)),
            ("Worker", prospect.options(request.worker)),
            ("Decision", " ".join([f"{self._first_verdict()}.", *map(act, self.acts)])),
            ("Rows used", self.rows or ("None. Only an error was sent" if entries else "None")),
            ("Columns used", ", ".join(columns)),
            ("Method", ", ".join(methods)),
            ("Masks", self.masks if entries else ""),
            (
                "Also shown",
                dict(prospect.prospect(request)).get("Also shown", "") * bool(self.rows),
            ),
            ("Privacy spent", self.spent),
            ("Last entry", moment(self.last) if entries else ""),
        ]
        return [(label, text) for label, text in facts if text]

    def _first_verdict(self) -> str:
        if self.request.worker["approve"]:
            return _VERDICTS.get(self.verdict, "The owner had approved this job before")
        return _VERDICTS.get(self.verdict, "The worker needed no approval")


@dataclass
class History:
    """Both lists are oldest first."""

    runs: list[Run]
    acts: list[Entry]
    """All that the owner did."""


def gather(entries: Iterable[Entry]) -> History:
    history, latest, sendings = History([], []), dict[int, Run](), dict[int, tuple[Run, Sending]]()
    for entry in entries:
        event, run = entry["event"], latest.get(entry.get("run", 0))
        if event == "asked":
            request = Request.model_validate(entry)
            if not run or run.request != request.model_copy(update={"time": run.request.time}):
                history.runs.append(Run(request, entry["verdict"]))
                latest[request.run] = history.runs[-1]
        elif event in _ACTS:
            history.acts.append(entry)
            for each in history.runs:
                if _bears_on(entry, each):
                    each.acts.append(entry)
        elif event == "sends" and run:
            run.sendings.append(
                Sending(entry, entry["up_to"], entry["among"], run.request.is_private)
            )
            sendings[entry["n"]] = run, run.sendings[-1]
        elif event == "sends more" and entry["of"] in sendings:
            run, sending = sendings[entry["of"]]
            sending.count, sending.among = entry["up_to"], entry["among"]
        elif event == "sent":
            for number, count, size in entry["counts"]:
                if number in sendings:
                    run, sending = sendings[number]
                    sending.count, sending.size = count, size
        elif event == "spends" and run:
            run.epsilon += entry["epsilon"]
        if run and event in ("sends", "sends more", "sent"):
            run.last = entry["time"]
    return history


def _bears_on(entry: Entry, run: Run) -> bool:
    """A decision is on a job, and so also on its other runs that were waiting."""
    if entry.get("uid") == run.request.uid:
        return True
    waits = run.verdict == "undecided" and not run.acts
    return waits and entry["event"] != "left" and entry.get("job") == run.request.job


def act(entry: Entry) -> str:
    text = _ACTS[entry["event"]]
    if entry["event"] == "budget":
        epsilon = entry["max_epsilon"]
        text = "lifted the privacy budget" if epsilon is None else f"{text} to ε = {epsilon:g}"
    reason = f": {entry['reason'].rstrip('.')}" if entry.get("reason") else ""
    return f"On {moment(entry['time'])}, {entry['by']} {text}{reason}."


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))
