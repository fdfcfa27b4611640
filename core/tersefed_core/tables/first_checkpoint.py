"""The schema of a checkpoint of format 1, which holds only the sites' summaries of that time.

It is rebuilt by the rules that made it, so that the saved point keeps its meaning. The sites then
agree afresh, and the model is carried over.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from tersefed_core.tables.read.numerals import parse_number
from tersefed_core.tables.report.first_version import level_key
from tersefed_core.tables.schema.description import Description
from tersefed_core.tables.schema.negotiation import Negotiated
from tersefed_core.tables.schema.profile import ColumnProfile, Profile
from tersefed_core.tables.schema.sample import Selection
from tersefed_core.tables.schema.schema import NO, YES, Column, Schema
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import fold
from tersefed_core.tasks.agreement import Summary

View = Mapping[str, Any]
"""A profile, or one of its columns, as format 1 has it."""
_MOST_FEATURES = 1000


def renegotiate(settings: TableSettings, summaries: Mapping[str, Summary]) -> Negotiated:
    told = {site: summary.document.fields for site, summary in summaries.items()}
    trained = {site: own for site, own in told.items() if site not in settings.holdout_sites}
    by_key: dict[str, dict[str, View]] = defaultdict(dict)
    for site, profile in told.items():
        for view in profile.get("columns", ()):
            by_key[fold(view["name"])][site] = view
    columns = {
        key: column.model_copy(update={"position": position})
        for position, (key, views) in enumerate(by_key.items())
        if _is_usable(views, told) and (column := _column(settings, views, trained))
    }
    spans = [own["indices"] for own in trained.values() if "indices" in own]
    schema = Schema(
        columns=[columns[key] for key in sorted(columns)],
        indices=(min(first for first, _ in spans), max(stop for _, stop in spans))
        if spans
        else None,
        **_target(settings, list(trained.values())),
    )
    target = ColumnProfile(name=schema.target.name, kind="empty")
    profiles = {
        site: Profile(
            target=target,
            train_rows=own["rows"],
            min_rows=own["min_rows"],
            min_count=own["min_count"],
        )
        for site, own in told.items()
    }
    return Negotiated(schema, Selection(), profiles, Description())


def _is_usable(views: Mapping[str, View], told: Mapping[str, View]) -> bool:
    rows = Counter[str]()
    for site, view in views.items():
        rows[view["kind"]] += told[site]["rows"]
    barred = rows.keys() & {"excluded", "identifier", "date"} or rows.keys() == {"empty"}
    return not barred and (rows["text"] <= rows["category"] or "number" in rows)


def _column(
    settings: TableSettings, views: Mapping[str, View], trained: Mapping[str, View]
) -> Column | None:
    name, own = _commonest([view["name"] for view in views.values()]), [views[s] for s in trained]
    gaps = any(view.get("missing") or view["kind"] in ("empty", "text") for view in own)
    if any(view["kind"] == "number" for view in views.values()):
        flag = settings.on_missing == "indicator" and (gaps or any("levels" in v for v in own))
        column = _standardised(name, own, sum(profile["rows"] for profile in trained.values()))
        return column and column.model_copy(update={"flag": flag})
    levels, reference = _union(view.get("levels", ()) for view in own), None
    if levels and settings.l2 == 0:
        wishes = (level for key, level in settings.reference.items() if fold(key) == fold(name))
        [reference] = _chosen(levels, [next(wishes, levels[0])])
    other = any(view.get("withheld") or view["kind"] == "text" for view in own)
    weighted = [level for level in levels if level != reference]
    wanted = fold(name) in map(fold, settings.categorical)
    if not levels or (len(weighted) + other + gaps > _MOST_FEATURES and not wanted):
        return None
    return Column(name=name, levels=weighted, reference=reference, other=other, flag=gaps)


def _standardised(name: str, views: list[View], rows: int | None = None) -> Column | None:
    if not (parts := [view["moments"] for view in views if "moments" in view]):
        return None
    count, first = sum(part["count"] for part in parts), parts[0]["mean"]
    mean = first + sum(part["count"] * (part["mean"] - first) for part in parts) / count
    squares = sum(p["count"] * (p["deviation"] ** 2 + (p["mean"] - mean) ** 2) for p in parts)
    return Column(name=name, mean=mean, scale=(squares / (rows or count)) ** 0.5)


def _target(settings: TableSettings, profiles: list[View]) -> dict[str, Any]:
    views = [profile["target"] for profile in profiles]
    name = _commonest([view["name"] for view in views])
    if target := _standardised(name, views):
        return {"target": target}
    labels, counts = _union(view.get("levels", ()) for view in views), Counter[str]()
    for profile, view in zip(profiles, views, strict=True):
        for label, count in zip(
            view.get("levels", ()), profile.get("label_counts", ()), strict=True
        ):
            counts[level_key(label)] += count
    prior = [counts[level_key(label)] / counts.total() for label in labels]
    if positive := _chosen(labels, settings.positive or ()):
        share = sum(own for label, own in zip(labels, prior, strict=True) if label in positive)
        others = [label for label in labels if label not in positive]
        negative = others[0] if len(others) == 1 else f"not {positive[0]}"
        labels, prior = [NO, YES] if positive[1:] else [negative, *positive], [1 - share, share]
    return {
        "target": Column(name=name),
        "labels": labels,
        "prior": prior,
        "positive": positive or None,
    }


def _chosen(levels: list[str], wishes: Iterable[str]) -> list[str]:
    keys = set(map(level_key, wishes))
    return [level for level in levels if level_key(level) in keys]


def _union(lists: Iterable[Iterable[str]]) -> list[str]:
    spellings = defaultdict(list)
    for level in (level for own in lists for level in own):
        spellings[level_key(level)].append(level)
    order = sorted(spellings, key=lambda key: ((n := parse_number(key)) is None, n or 0.0, key))
    return [_commonest(spellings[key]) for key in order]


def _commonest(spellings: list[str]) -> str:
    votes = Counter(spellings)
    return min(votes, key=lambda spelling: (-votes[spelling], len(spelling), spelling.isupper()))
