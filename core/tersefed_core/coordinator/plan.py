"""From a job and the members' summaries to a problem, a method and resolved settings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import ceil
from typing import Any

from tersefed_core.codecs import make_codec
from tersefed_core.codecs.codec import Space
from tersefed_core.coordinator.shares import capped
from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.faults import own_code
from tersefed_core.job import Job
from tersefed_core.methods import METHODS
from tersefed_core.methods.auto import choose
from tersefed_core.methods.method import Method, MethodSettings
from tersefed_core.methods.private.method import PrivateMethod
from tersefed_core.methods.solvers.direct import Direct
from tersefed_core.tasks.agreement import Agreement, Problem, Summary, shares_by_rows


@dataclass(frozen=True)
class Plan:
    """All that follows from the job and one set of members."""

    summaries: Mapping[str, Summary]
    """The members' summaries, in name order."""
    agreement: Agreement
    method: Method[MethodSettings]
    reason: str
    """Why `auto` chose the method."""
    sample: int
    """How many sites one round asks."""
    tolerance: float
    rounds: int
    """The run's budget of rounds."""
    description: dict[str, Any]
    unmasked: str
    """Why the run has no masks, or nothing if it has."""
    notes: list[str]
    keeps_best: bool
    """Whether the job names a metric by which the best model is kept."""

    @property
    def masked(self) -> bool:
        return not self.unmasked

    @cached_property
    def by_rows(self) -> bool:
        """Whether the sites' shares follow their rows. Otherwise they are equal."""
        return self.problem.shares == shares_by_rows(self.problem.rows)

    @cached_property
    def weights(self) -> int:
        """The total of the weights that the sites give themselves under masks."""
        if self.private:
            return 1  # its sums have no weights
        return sum(self.problem.rows.values()) if self.by_rows else len(self.problem.shares)

    @cached_property
    def most_rows(self) -> int | None:
        """What a site's rows count for at most, if the job's cap holds any site back."""
        rows = self.problem.rows
        held_back = self.agreement.spec.kind == "custom" and rows != self.agreement.rows
        return max(rows.values()) if held_back else None

    @property
    def problem(self) -> Problem:
        return self.agreement.problem

    @property
    def tolerates_absence(self) -> bool:
        return not (self.method.exact or self.method.keeps_sums or self.private)

    @property
    def private(self) -> PrivateMethod[MethodSettings] | None:
        """The method, if the run is differentially private."""
        return self.method if isinstance(self.method, PrivateMethod) else None

    @property
    def saves_every_round(self) -> bool:
        return bool(self.private and self.private.saves_every_round)

    @property
    def turns(self) -> int:
        """How many rounds it takes to ask every training site."""
        return 1 if self.method.samples else ceil(len(self.problem.shares) / self.sample)

    @property
    def finish_after(self) -> int | None:
        """The round from which the task finishes the fit by itself, if it does."""
        if isinstance(self.method, Direct):
            return 0
        return self.problem.finish_after if self.method.hands_over else None

    @property
    def method_rounds(self) -> int:
        """The method's part of the budget."""
        return self.rounds if self.finish_after is None else min(self.rounds, self.finish_after)

    def resolved(self, job: dict[str, Any]) -> dict[str, Any]:
        """The job with every `auto` filled in."""
        return job | {
            "task": self.agreement.spec.model_dump(mode="json", exclude_none=True),
            "method": self.method.settings.model_dump(mode="json", exclude_none=True),
            "stop": job.get("stop", {}) | {"tolerance": self.tolerance, "rounds": self.rounds},
        }


def check_job(job: Job, sites: list[str]) -> None:
    """Refuses at once what can be refused before any data is read."""
    if not sites:
        raise InputError("The job has no sites. Invite one first, with `tersefed invite NAME`.")
    if (job.sites.quorum or 0) > len(sites):
        raise InputError(
            f"sites.quorum is {job.sites.quorum}, but there are only {len(sites)} sites. Lower it."
        )
    job.task.check_sites(sites)
    if not isinstance(job.method.codec_up, str):
        for site in job.method.codec_up.keys() - {"default", *sites}:
            raise InputError(
                f"method.codec_up has '{site}', which is not a site of this job. "
                f"{suggest(site, sites)}"
            )
    if job.method.name != "auto":
        _settings(job, job.method.name)
    if job.privacy.epsilon:
        _check_private(job)
    if job.stop.rounds == 0 and job.task.kind != "custom":
        raise InputError(
            "stop.rounds = 0 evaluates a custom task's model. Raise it. To try a table's model on "
            "other rows, use `tersefed predict`."
        )
    if job.sites.max_share and job.task.kind != "custom":
        raise InputError(
            "This kind of task counts every row equally, as if all were in one file, so only a "
            "custom task can cap a site's share. Remove sites.max_share."
        )


def _check_private(job: Job) -> None:
    if job.report.every:
        raise InputError("A private run has no ε to spare for reports. Remove report.every.")
    if job.stop.metric or job.stop.rounds == 0:
        key = job.stop.metric_key if job.stop.metric else "rounds"
        raise InputError(f"A private run has no ε to spare for metrics. Remove stop.{key}.")
    if job.sites.max_share:
        raise InputError(
            "In a private run no site reveals how many rows it has. Remove sites.max_share."
        )
    if job.sites.fraction < 1:
        raise InputError(
            "In a private run every site must add its noise in every round. Remove sites.fraction."
        )
    if job.method.codec_up != "auto":
        raise InputError("A private run sends its noisy sums as they are. Remove method.codec_up.")
    job.task.check_privacy(job.privacy)


def make_plan(
    job: Job, summaries: Mapping[str, Summary], agreement: Agreement, unmasked: str
) -> Plan:
    with own_code():
        tables, notes = agreement.describe()
    if job.privacy.epsilon:
        agreement.problem = replace(agreement.problem, privacy=job.privacy)
    if job.sites.max_share:
        agreement.problem = capped(agreement.problem, agreement.rows, job.sites.max_share)
    problem = agreement.problem
    name, reason = _choose(job, problem)
    cls, agreement.is_direct = METHODS.find(name), name == "direct"
    sample = max(1, int(job.sites.fraction * len(problem.shares) + 0.5))
    remarks = []
    if sample == 1 and cls.samples and not unmasked:
        sample, remarks = 2, ["Each round asks two sites, as masks hide nothing in a sum of one."]
    if problem.layout.statistics and not cls.averages:
        raise InputError(
            f"{name} cannot carry the model's buffers ({listing(problem.layout.statistics, 3)}). "
            "Use a local-step method such as fedavg, or a model with no BatchNorm or other buffer."
        )
    if job.stop.metric and (cls.exact or problem.has_local):
        exact = f"{name} finds the one exact answer"
        cause = (
            exact if cls.exact else "The sites keep only the latest values of their local= tensors"
        )
        key = job.stop.metric_key
        raise InputError(f"{cause}, so there is no best round to keep. Remove stop.{key}.")
    asked = job.stop.rounds
    settings, rounds = cls.plan_within(_settings(job, name), problem, sample, asked or None)
    method = cls(settings, problem.layout)
    if isinstance(method, PrivateMethod):
        method.keep_within(job.privacy)
    if not unmasked:
        method.mask()
        if method.sums_packets:
            remarks.append(
                "method.codec_up saved no bytes, because what it compresses cannot be masked and "
                "summed. Each site undid the compression before sending. Remove method.codec_up."
            )
    default = problem.tolerance if cls.exact else 0.0
    tolerance = default if job.stop.tolerance is None else job.stop.tolerance
    description = {"tables": [asdict(table) for table in tables], "notes": notes}
    return Plan(
        summaries,
        agreement,
        method,
        reason,
        sample,
        tolerance,
        0 if asked == 0 else rounds,
        description,
        unmasked,
        remarks,
        keeps_best=bool(job.stop.metric),
    )


def _choose(job: Job, problem: Problem) -> tuple[str, str]:
    name, reason = job.method.name, ""
    if name == "auto":
        steered = bool(
            job.report.every or job.stop.metric or job.method.model_dump(exclude_defaults=True)
        )
        seldom = job.sites.fraction <= 1 / 2 and job.method.codec_down == "auto"
        name, reason = choose(problem, steered, seldom)
    if problem.finish_after == 0 and name != "direct":
        raise InputError(f"This task is solved directly, and not by {name}. Remove method.name.")
    if name == "direct" and job.report.every:
        raise InputError(
            "This task is solved directly, and measured only at the end. Remove report.every."
        )
    return name, reason


def _settings(job: Job, name: str) -> MethodSettings:
    cls = METHODS.find(name)
    if job.privacy.epsilon and not issubclass(cls, PrivateMethod):
        raise InputError(
            f"{name} adds no noise, so it is not private. Remove method.name, or privacy.epsilon."
        )
    if issubclass(cls, PrivateMethod) and not job.privacy.epsilon:
        raise InputError(f"{name} is for private jobs. Add [privacy] with an epsilon, such as 1.")
    settings = cls.Settings.parse(job.method.model_dump() | {"name": name}, "method")
    if job.stop.tolerance and not cls.exact:
        raise InputError(
            f"{name} runs for a set number of rounds and has no tolerance. Remove stop.tolerance, "
            "and give the number as stop.rounds."
        )
    for spec in settings.codecs():
        try:
            make_codec(spec, Space(((64, 64),)), cls.form)
        except InputError as error:
            raise InputError(f"Method {name}: {error}") from None
    return settings
