"""What a job would use and send at this site, from the job and the worker's options alone."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tersefed.offers import from_typed
from tersefed_client.owner.requests import Request
from tersefed_core.coordinator.consent import bar_in_job, why_bytes_matter
from tersefed_core.errors import InputError, listing
from tersefed_core.job import MethodChoice, parse_task
from tersefed_core.privacy.settings import Privacy
from tersefed_core.protocol.opening import job_of
from tersefed_core.site.offer import picked
from tersefed_core.tables.notation.model import read_formula
from tersefed_core.tasks.agreement import TaskSpec

Facts = list[tuple[str, str]]
"""Labels with their texts."""
_ROLES = ["target", "time", "event", "entry", "weights", "offset"]
_ROLES += ["by", "strata", "cluster", "random_intercept"]
_BY_SITE = {
    "site_intercepts": "Its own intercept, which shows its mean outcome, also to the other sites",
    "strata": "Totals of its own, as each site is a stratum",
    "cluster": "Totals of its own, as each site is a cluster",
    "random_intercept": "Its own intercept, which shows its mean outcome",
    "folds": "Totals of its own, as each site is a fold",
    "by": "Its own figures, as the result is by site",
}
_RISK_SETS = (
    "Sums over the patients still at risk at all sites, at times between which at least "
    "--min-count of them leave. The site takes those counts on the coordinator's word"
)


def asker(request: Request) -> str:
    return str(request.opening.get("by") or "the coordinator's operator")


def name(request: Request) -> str:
    return str(request.opening.get("name", "job"))


def members(request: Request) -> str:
    names, count = _members(request)
    if count > len(names):
        digest = request.opening["members"].get("sha256")
        return f"{count:,} sites, among them {', '.join(names)}. Their list has SHA-256 {digest}"
    return f"{count:,} site{'s' * (count != 1)}: {', '.join(names)}"


def whole_job(request: Request) -> list[str]:
    start = ["# It starts from an earlier model."] if request.opening.get("init") else []
    return [*_settings(job_of(request.opening)), *start]


def prospect(request: Request) -> Facts:
    facts = [("Asked by", asker(request)), ("Members", members(request))]
    try:
        spec = parse_task(request.opening.get("task"))
        privacy = Privacy.parse(request.section("privacy"), "privacy")
        spec = spec.private() if privacy.epsilon else spec
    except InputError as error:
        return [*facts, ("Unreadable", f"This site could not run it. {error}")]
    task = spec.model_dump(mode="json")
    facts += [("Reads", _reads(task, request)), ("Masks", _masks(spec, privacy, request))]
    facts.append(("Sent by name", _by_name(task, request.worker, request.is_private)))
    shown = [text for key, text in _BY_SITE.items() if {True, "site"} & {*_all(task, key)}]
    shown += [_RISK_SETS] if task.get("clock") else []
    shown += [exposure[0]] if (exposure := spec.exposure()) else []
    facts += [("Also shown", f"{'; '.join(shown)}.")] if shown else []
    return [*facts, ("Noise", _noise(privacy, request.worker["max_epsilon"]))]


def options(worker: Mapping[str, Any]) -> str:
    """The worker's, as they would be typed."""
    words = []
    for key, value in worker.items():
        for each in value if isinstance(value, list) else [value]:
            if each not in (None, False):
                words.append(f"--{key.replace('_', '-')}{'' if each is True else f' {each}'}")
    return " ".join(words)


def _reads(task: dict[str, Any], request: Request) -> str:
    worker = request.worker
    try:
        data = picked(from_typed(worker["data"]), task["data"], "task.data", "--data")
        if task["kind"] == "custom":
            code = picked(from_typed(worker["task"]), task["name"], "task.name", "--task")
            given = f", and is given {data}" if data else ""
            return f"Whatever this site's own code reads. That is {code}{given}."
    except InputError as error:
        return f"Nothing, as this site will refuse it. {error}"
    roles = [f"{own} ({key})" for key in _ROLES for own in _all(task, key) if own != "site"]
    formula = task.get("formula")
    roles += [f"the columns in {formula}"] if formula else []
    if task.get("features"):
        roles.append(", ".join(task["features"]))
    elif request.is_private:
        roles.append(f"the codebook's columns, which are {', '.join(task['columns'])}")
    elif task["kind"] != "kaplan-meier" and (not formula or read_formula(formula).has_dot):
        barred = ", ".join(dict.fromkeys([*worker["exclude"], *task.get("ignore", ())]))
        roles.append("EVERY other column" + (f" but {barred}" if barred else ""))
    rows = f"the rows where {task['where']}" if task.get("where") else "all rows"
    return f"For a {task['kind']} job, {rows} of {data}: {'; '.join(roles)}."


def _all(task: dict[str, Any], key: str) -> list[Any]:
    """A key may hold one value or several."""
    return own if isinstance(own := task.get(key) or [], list) else [own]


def _masks(spec: TaskSpec, privacy: Privacy, request: Request) -> str:
    worker, (names, count) = request.worker, _members(request)
    partners, optional = worker["partners"], privacy.leaves_masks_open
    alone = request.opening.get("alone") and not partners
    trainers = count - len(names) + len(spec.trainers(names))
    bar = bar_in_job(privacy, request.section("method"))
    if bar or trainers < 2:
        cause = bar[0] if bar else "only one site trains"
        if worker["allow_unmasked"] or alone:
            return f"NONE, as {cause}. The coordinator sees this site's own sums."
        return f"None, as {cause}. So this site will refuse it, even if you approve."
    if alone:
        return "NOT ASSURED: the coordinator calls this its only site, and so may ask for none."
    if worker["allow_unmasked"] and optional and _is_about_bytes(request):
        return (
            "NONE if every member allows that, as the job names a method or a codec. The "
            "coordinator then sees this site's own sums."
        )
    text = "Yes. The coordinator sees only sums over sites"
    rules = request.section("sites")
    if partners:
        text += f", each of which holds {listing(partners)}"
    elif rules.get("quorum") or rules.get("fraction"):
        text += ". The job can go on without some members, so a sum may hold as few as two"
    if count == 2:
        text += ". With two sites, each can work out the other's part"
    if worker["allow_unmasked"]:
        text += ". But under --allow-unmasked this site would also answer without masks"
    return f"{text}."


def _is_about_bytes(request: Request) -> bool:
    try:
        return bool(why_bytes_matter(MethodChoice.parse(request.section("method"), "method")))
    except InputError:  # a plug-in's, which is not loaded here
        return True


def _by_name(task: dict[str, Any], worker: Mapping[str, Any], is_private: bool) -> str:
    if is_private:
        return "That it takes part, and any error. No figure on its rows leaves without noise."
    if task["kind"] == "custom":
        parts = ["its number of rows", "the model's shapes and first values"]
    else:
        parts = [
            "its counts of rows",
            "the columns' names and types, with flags on any that look odd",
            f"where sites write a column differently, values that {worker['min_count']} rows have",
        ]
    parts += ["a fingerprint of the file"] if worker["data"] else []
    if not worker["partners"] or worker["allow_unmasked"]:
        parts.append("how well the model does on its rows")
    return f"{'; '.join(parts).capitalize()}; and any error."


def _noise(privacy: Privacy, budget: float | None) -> str:
    refusal = " That is beyond this site's budget, so it will refuse the job even if you approve."
    if privacy.epsilon is None:
        return "None: the result is exact, and not differentially private." + refusal * bool(budget)
    text = f"Differentially private, with ε = {privacy.epsilon:g} and δ = {privacy.delta:g}."
    limit = f"out of a budget of {budget:g}" if budget else "and this site has no --max-epsilon"
    return f"{text} Each run of it costs that again, {limit}."


def _members(request: Request) -> tuple[list[str], int]:
    told = request.section("members")
    names = [*map(str, told["names"])] if isinstance(told.get("names"), list) else []
    return names, told["count"] if isinstance(told.get("count"), int) else len(names)


def _settings(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in values.items():
        spelled = key if key.isidentifier() else json.dumps(key, ensure_ascii=False)
        if isinstance(value, dict) and value:
            yield from _settings(value, f"{prefix}{spelled}.")
        else:
            yield f"{prefix}{spelled} = {json.dumps(value, ensure_ascii=False)}"
