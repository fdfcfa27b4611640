"""How the run went: what a reader must know first, what was protected, and the job."""

import json
from collections.abc import Iterator, Mapping

from tersefed_core.tables.page.analysis import Analysis
from tersefed_core.tables.page.markup import Html, h
from tersefed_core.tables.page.wording import capital, plural, power, series
from tersefed_core.tables.spelling import as_key

MOST_NOTES = 500
_ENDINGS = {
    "converged": "Converged",
    "finished": "Not checked for convergence",
    "unconverged": "Not converged",
    "stopped": "Stopped early",
}
_BEFORE_MASKS = "Not masked. The coordinator saw each site's own figures."


def at_a_glance(analysis: Analysis) -> Html:
    privacy, rows = analysis.privacy, analysis.rows
    masks = "Not masked", "a site's own figures were seen"
    if privacy.get("secure_aggregation"):
        but = ", with exceptions" * analysis.has_exceptions
        masks = "Masked", f"among {plural(privacy['sites'], 'site')}{but}"
    facts = [("Rows", f"{rows:,}", "in the fit" if analysis.is_fit else "analysed")] if rows else []
    facts += [
        ("Sites", f"{analysis.site_count:,}", _absent(analysis)),
        ("Fit" if analysis.is_fit else "Run", _ending(analysis), ""),
        ("Sites' statistics", *masks),
    ]
    if analysis.is_private:
        promise = f"ε = {privacy['epsilon']:g}", f"δ = {power(privacy['delta'])}"
        facts.append(("Differential privacy", *promise))
    tiles = (h("div", h("dt", a), h("dd", b), c and h("dd", c)) for a, b, c in facts)
    return h("dl.glance", tiles)


def _absent(analysis: Analysis) -> str:
    counts = {
        "left out": len(analysis.record["left_out"]),
        "for testing": len(analysis.task.get("holdout_sites", ())),
    }
    return ", ".join(f"{count:,} more {why}" for why, count in counts.items() if count)


def _ending(analysis: Analysis) -> str:
    status = analysis.record["status"]
    if analysis.is_whole and (status != "converged" or not analysis.is_fit):
        return "Complete"
    return _ENDINGS.get(status) or capital(status)


def cautions(analysis: Analysis) -> Iterator[Html]:
    """What changes how the figures may be read."""
    record = analysis.record
    if not analysis.is_whole:
        head = f"{_ending(analysis)}: do not publish these figures. "
        yield h("p.caution.grave", h("strong", head), record["message"])
    if analysis.is_private:
        yield h(
            "p.caution",
            h("strong", "Every figure here holds random noise, "),
            "which protects each individual row. Another run would give somewhat different "
            "figures.",
        )
    if left_out := record["left_out"]:
        head = f"{plural(len(left_out), 'site')} left out: "
        yield h("p.caution", h("strong", head), series(list(left_out)), ". The notes say why.")
    for warning in analysis.model.fields.get("warnings", ()):
        yield h("p.caution", warning)


def notes(analysis: Analysis) -> Html | None:
    absent = analysis.record["left_out"].items()
    own = [*analysis.notes, *(f"Left out: {site}, as {why.rstrip('.')}." for site, why in absent)]
    if len(own) > MOST_NOTES:
        own[MOST_NOTES:] = [f"result.json has {len(own) - MOST_NOTES:,} more."]
    return h("ul.notes", (h("li", note) for note in own)) if own else None


def computation(analysis: Analysis) -> Html:
    record = analysis.record
    facts = {
        "Outcome": f"{_ending(analysis)}. {record['message']}",
        "Privacy": analysis.privacy.get("summary", _BEFORE_MASKS),
    }
    if analysis.is_fit:
        size, rounds = plural(record["parameters"], "parameter"), plural(record["rounds"], "round")
        facts["Solver"] = f"{record['method']}: {size} in {rounds}."
    return h("dl.facts", (h("div", h("dt", name), h("dd", text)) for name, text in facts.items()))


def job(analysis: Analysis) -> Html:
    """In TOML, without the keys of [task] that are off or empty."""
    given = dict(analysis.record["job"])
    given["task"] = {k: v for k, v in analysis.task.items() if not (v is False or v in ([], {}))}
    if not analysis.is_private and "privacy" in given:
        given["privacy"] = {k: v for k, v in given["privacy"].items() if k != "delta"}
    sections = {name: own for name, own in given.items() if isinstance(own, Mapping)}
    lines = [*_pairs({key: own for key, own in given.items() if key not in sections})]
    for name, own in sections.items():
        lines += ["", f"[{name}]", *_pairs(own)]
    return h("pre", "\n".join(lines))


def _pairs(values: Mapping[str, object]) -> Iterator[str]:
    for key, value in values.items():
        if value is not None:
            yield f"{as_key(key)} = {_toml(value)}"


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_pairs(value))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)
