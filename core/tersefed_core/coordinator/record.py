"""A run as people and programs see it: the content of result.json, and of a live status."""

from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any

from tersefed_core.coordinator.checkpoint import RunState
from tersefed_core.coordinator.plan import Plan
from tersefed_core.coordinator.traffic import SiteTraffic, Traffic
from tersefed_core.documents import Document
from tersefed_core.errors import listing
from tersefed_core.tasks.agreement import Findings
from tersefed_core.tasks.metrics import Metrics

RESULT_FORMAT = 1
Record = dict[str, Any]
_DOMINANT = 0.9


@dataclass(frozen=True)
class Outcome:
    """What an ended run leaves."""

    record: Record
    model: Document | None
    """None if the run ended before the sites agreed on one."""


def make_record(
    status: str,
    message: str,
    job: Record,
    traffic: Traffic | None = None,
    state: RunState | None = None,
    reasons: dict[str, str] | None = None,
    bad_input: bool = False,
) -> Record:
    """`reasons` say why the run does not wait for some sites."""
    traffic, findings = traffic or Traffic(), state.findings if state else Findings()
    plan = state and state.plan
    left_out, notes, ended = reasons or {}, [], status not in ("running", "waiting")
    shares = _shares(plan) if plan else {}
    if state:
        left_out = _left_out(state.plan, traffic, left_out, ended)
        notes = [
            *state.plan.agreement.notes,
            *state.plan.notes,
            *state.method.notes,
            *findings.notes,
            *_on_shares(state.plan, shares),
        ]
        # A converged model is exactly its members'. Any other is what its rounds made of it.
        if ended and status != "converged":
            notes += _attendance(state.plan, traffic)
    sites = {
        site: {
            "rows": None if plan and plan.private else rows,
            "share": shares.get(site),
            **asdict(traffic.sites[site]),
            "metrics": finite(findings.site_metrics.get(site, {})),
        }
        for site, rows in (sorted(plan.agreement.rows.items()) if plan else [])
    }
    return {
        "format": RESULT_FORMAT,
        "name": job.get("name", "job"),
        "status": status,
        "message": message,
        "bad_input": bad_input,
        "method": plan.method.settings.name if plan else job.get("method", {}).get("name", "auto"),
        "method_reason": plan.reason if plan else "",
        "rounds": traffic.rounds,
        "repeats": traffic.repeats,
        "seconds": traffic.seconds,
        "residual": state.progress.best_residual if state else None,
        "loss": state.progress.loss if state else None,
        "parameters": plan.agreement.parameters if plan else None,
        "operator_calls": traffic.operator_calls,
        "local_steps": traffic.local_steps,
        "bytes_up": traffic.bytes_up,
        "bytes_down": traffic.bytes_down,
        "bytes_setup": traffic.bytes_setup,
        "bytes_float32_up": traffic.bytes_up + traffic.saved_up,
        "bytes_float32_down": traffic.bytes_down + traffic.saved_down,
        "privacy": _privacy(plan, traffic) if plan else None,
        "metrics": finite(findings.metrics),
        "sites": sites,
        "left_out": left_out,
        "agreement": plan.description if plan else {"tables": [], "notes": []},
        "notes": notes,
        "job": plan.resolved(job) if plan else job,
    }


def _privacy(plan: Plan, traffic: Traffic) -> Record:
    sites = len(plan.problem.shares)
    fewest = traffic.fewest_summed or sites
    exposure = plan.agreement.spec.exposure() if plan.masked else None
    if not plan.masked:
        summary = f"Not masked, as {plan.unmasked}. The coordinator saw each site's own figures."
    elif fewest < 2:
        summary = (
            f"Masked among {sites} sites, but not throughout: with the owners' consent, the "
            "coordinator saw some figures of a single site."
        )
    else:
        each = "" if fewest == sites else f", each of at least {fewest}"
        summary = f"Masked among {sites} sites: the coordinator saw only sums{each}."
    if exposure:
        summary += f" But with the owners' consent, {exposure[0]}."
    epsilon, delta = plan.private.privacy.promise if plan.private else (None, None)
    if epsilon:
        summary = (
            f"Differentially private for each row, with ε = {epsilon:g} and δ = {delta:g}. "
            + (summary.replace("own figures", "own noisy sums"))
        )
    return {
        "epsilon": epsilon,
        "delta": delta,
        "secure_aggregation": plan.masked and fewest > 1,
        "sites": sites,
        "fewest_in_a_sum": fewest if plan.masked else 1,
        "exceptions": plan.masked and (fewest < 2 or bool(exposure)),
        "summary": summary,
    }


def _shares(plan: Plan) -> dict[str, float]:
    """Each member's weight in the model. A private run's sites tell no rows to weigh by."""
    shares = plan.problem.shares
    if plan.private:
        return {}
    if getattr(plan.method.settings, "trim", None):
        shares = dict.fromkeys(shares, 1 / len(shares))
    return {site: shares.get(site, 0.0) for site in plan.summaries}


def _on_shares(plan: Plan, shares: dict[str, float]) -> list[str]:
    """A table's rows are counted by tersefed, but a task's are whatever its code says."""
    rows = plan.agreement.rows
    if plan.agreement.spec.kind != "custom" or len(shares) < 2:
        return []
    if most := plan.most_rows:
        held = [site for site in rows if rows[site] > most]
        return [f"sites.max_share makes these sites weigh as {most:,} rows each: {listing(held)}."]
    return [
        f"{site} says that it has {rows[site]:,} rows, which makes it {share:.1%} of the model. "
        "If that is not meant, set sites.max_share."
        for site, share in shares.items()
        if share > _DOMINANT
    ]


def _left_out(plan: Plan, traffic: Traffic, reasons: dict[str, str], ended: bool) -> dict[str, str]:
    """The sites whose data the model does not hold."""
    updates = _updates(plan, traffic)
    if ended and any(updates.values()):
        reasons = {s: _why_idle(traffic.sites[s]) for s in updates if not updates[s]} | reasons
    # A member that was late in the end still has its data in the model.
    return {site: reasons[site] for site in sorted(reasons) if not updates.get(site)}


def _why_idle(own: SiteTraffic) -> str:
    return "it met a NaN in each of its rounds" if own.non_finite else "it never sent an update"


def _attendance(plan: Plan, traffic: Traffic) -> list[str]:
    """Notes on the sites that weigh more or less in the model than their rows say."""
    notes, updates = [], _updates(plan, traffic)
    if gone := [site for site, own in traffic.sites.items() if own.updates and site not in updates]:
        notes.append(f"The model keeps what it learned in earlier rounds from {listing(gone)}.")
    most = max(updates.values())
    short = [f"{site} (in {own} of {most})" for site, own in updates.items() if 0 < own < most]
    if short and not plan.method.exact and plan.sample == len(updates):
        notes.append(f"Sites that missed rounds weigh less in the model: {listing(short)}.")
    for count, text in (
        ("non_finite", "Left out of the rounds in which they met a NaN or an infinity"),
        ("hurried", "Too slow to finish some rounds, which used the steps that they had taken"),
    ):
        times = {site: getattr(own, count) for site, own in traffic.sites.items()}
        if named := [f"{site} ({own}×)" for site, own in times.items() if own]:
            notes.append(f"{text}: {listing(named)}.")
    return notes


def _updates(plan: Plan, traffic: Traffic) -> dict[str, int]:
    return {site: traffic.sites[site].updates for site in plan.problem.shares}


def headline(record: Record) -> Record:
    """The part of a record that a list of runs shows."""
    bulky = ("format", "sites", "agreement", "notes", "job")
    stop = record["job"].get("stop", {})
    goal = {"tolerance": stop.get("tolerance"), "round_budget": stop.get("rounds")}
    kind = {"kind": record["job"].get("task", {}).get("kind")}
    return {key: value for key, value in record.items() if key not in bulky} | goal | kind


def finite(metrics: Metrics) -> dict[str, float | None]:
    """The metrics with None for what is not finite, as JSON has no NaN."""
    return {name: value if isfinite(value) else None for name, value in metrics.items()}
