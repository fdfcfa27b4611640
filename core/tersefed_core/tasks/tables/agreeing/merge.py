"""From the sites' profiles to one schema."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.tasks.tables.agreeing.profile import ColumnProfile, Moments, Profile
from tersefed_core.tasks.tables.reading.spelling import (
    DASHES,
    fold,
    fold_value,
    in_order,
    parse_number,
)
from tersefed_core.tasks.tables.schema import NO, YES, Column
from tersefed_core.tasks.tables.spec import EVERY_COLUMN, TableSpec

BySite = dict[str, ColumnProfile]
_MOST_ENTRIES = 1000
_FREE_TEXT = "it holds identifiers or free text (task.categorical can ask for it)"
_YES_OR_NO = {"1", "yes", "y", "true", "t", "0", "no", "n", "false", "f"}


def columns_by_site(profiles: Mapping[str, Profile]) -> dict[str, BySite]:
    """Under folded names, in the order of the first site that has each."""
    columns: dict[str, BySite] = defaultdict(dict)
    for site, profile in profiles.items():
        for column in profile.columns:
            columns[fold(column.name)][site] = column
    return dict(columns)


def merge_columns(
    spec: TableSpec, profiles: Mapping[str, Profile], rows: Mapping[str, int]
) -> tuple[list[Column], dict[str, str]]:
    """The features, and why each other column is left out. `rows` holds the training sites'."""
    by_key = columns_by_site(profiles)
    _check_names(spec, profiles, by_key)
    columns, left_out = {}, {}
    for position, (key, views) in enumerate(by_key.items()):
        name = _commonest([view.name for view in views.values()])
        if not (reason := _unusable(views, profiles)):
            if absent := [site for site in profiles if site not in views]:
                others = [own.name for own in profiles[absent[0]].columns]
                hint = suggest(name, [n for n in others if len(by_key[fold(n)]) < len(profiles)])
                raise InputError(
                    f"Column '{name}' is missing at {listing(absent)}. "
                    f"{hint + ' ' if hint.endswith('?') else ''}"
                    "Add or rename it there, or list it in task.ignore."
                )
            column = _merge_column(spec, name, views, rows)
            if column and (
                len(column.entries) <= _MOST_ENTRIES or key in map(fold, spec.categorical)
            ):
                columns[key] = column.model_copy(update={"position": position})
                continue
            reason = _FREE_TEXT if column else "no site has enough of its values (--min-count)"
        if spec.features is not None:
            raise InputError(f"task.features lists '{name}', but {reason}. Take it out.")
        left_out[name] = reason
    if not columns:
        reasons = "".join(f" '{name}': {reason}." for name, reason in list(left_out.items())[:3])
        raise InputError(f"The tables have no column to predict from.{reasons}")
    return [columns[key] for key in sorted(columns)], left_out


def _check_names(
    spec: TableSpec, profiles: Mapping[str, Profile], by_key: Mapping[str, BySite]
) -> None:
    known = {*by_key, fold(spec.target or ""), EVERY_COLUMN}
    known |= {fold(name) for profile in profiles.values() for name in profile.unused}
    for key in ("ignore", "categorical", "missing", "reference"):
        for name in getattr(spec, key):
            if fold(name) not in known:
                raise InputError(
                    f"task.{key} names '{name}', but no site has such a column. "
                    + suggest(fold(name), by_key)
                )


def _unusable(views: BySite, profiles: Mapping[str, Profile]) -> str:
    sites = defaultdict(list)
    for site, view in views.items():
        sites[view.kind].append(site)
    if sites["excluded"]:
        return f"the owner of {listing(sites['excluded'])} excludes it"
    if len(sites["empty"]) == len(views):
        return "it is empty"
    if sites["identifier"]:
        return "its name says that it is an identifier (task.features can ask for it)"
    if sites["date"]:
        return f"it holds dates or times at {listing(sites['date'])}"
    text, categories = (sum(profiles[s].rows for s in sites[k]) for k in ("text", "category"))
    if text > categories and not sites["number"]:
        return _FREE_TEXT
    return ""


def _merge_column(
    spec: TableSpec, name: str, views: BySite, rows: Mapping[str, int]
) -> Column | None:
    numeric = [site for site, view in views.items() if view.kind == "number"]
    wordy = [site for site, view in views.items() if view.kind == "text" or _has_words(view)]
    if numeric and wordy:
        raise InputError(
            f"Column '{name}' holds numbers at {listing(numeric)} but text at {listing(wordy)}. "
            "Write it one way everywhere, or list it in task.categorical or task.ignore."
        )
    trained = [views[site] for site in rows]
    gaps = any(view.missing or view.kind in ("empty", "text") for view in trained)
    wish = next((level for own, level in spec.reference.items() if fold(own) == fold(name)), None)
    if numeric:
        if wish is not None:
            raise InputError(f"task.reference names '{name}'. List it in task.categorical too.")
        if not (parts := [view.moments for view in trained if view.moments]):
            return None
        pooled = Moments.pooled(parts)
        # Missing numbers become the mean, and so add rows but no spread.
        scale = pooled.deviation * (pooled.count / sum(rows.values())) ** 0.5
        flag = spec.on_missing == "indicator" and (gaps or any(view.levels for view in trained))
        return Column(name=name, mean=pooled.mean, scale=scale, flag=flag)
    if not (levels := union(view.levels for view in trained)):
        return None
    if _mixes_yes_and_no(levels) and fold(name) not in map(fold, spec.categorical):
        raise InputError(
            f"Column '{name}' is written in different ways: {_ways(views)}. "
            "Write it one way everywhere, or list it in task.categorical or task.ignore."
        )
    reference = None
    if spec.l2 == 0:
        reference = levels[0] if wish is None else _find(wish, levels, f"category of '{name}'")
        levels.remove(reference)
    other = any(view.withheld or view.kind == "text" for view in trained)
    return Column(name=name, levels=levels, reference=reference, other=other, flag=gaps)


def _has_words(view: ColumnProfile) -> bool:
    return view.kind == "category" and (view.withheld or not set(map(fold, view.levels)) <= DASHES)


def merge_target(profiles: Mapping[str, Profile]) -> Column:
    """`profiles` are the training sites', here and below."""
    views = [profile.target for profile in profiles.values()]
    name = _commonest([view.name for view in views])
    if views[0].kind == "category":
        return Column(name=name)
    parts = [view.moments for view in views if view.moments]
    if not parts or not (pooled := Moments.pooled(parts)).deviation:
        raise InputError(f"The target '{name}' never varies, so there is nothing to learn.")
    return Column(name=name, mean=pooled.mean, scale=pooled.deviation)


def merge_labels(
    spec: TableSpec, name: str, profiles: Mapping[str, Profile]
) -> tuple[list[str], list[float]]:
    """The labels, and each one's share of the rows."""
    labels = union(profile.target.levels for profile in profiles.values())
    if len(labels) < 2:
        raise InputError(_too_few_labels(spec, name, profiles))
    counts = dict.fromkeys(map(fold_value, labels), 0.0)
    for profile in profiles.values():
        own = dict(zip(map(fold_value, profile.target.levels), profile.label_counts, strict=True))
        rest = max(0, profile.rows - sum(own.values())) / max(1, len(counts) - len(own))
        for key in counts:
            counts[key] += own.get(key, rest)
    total = sum(counts.values())
    if spec.positive is None:
        _check_one_spelling(name, labels, profiles)
        return labels, [count / total for count in counts.values()]
    chosen = {_find(label, labels, f"label of '{name}'") for label in spec.positive}
    if not (others := [label for label in labels if label not in chosen]):
        raise InputError("task.positive lists every label. Leave some for the negative class.")
    share = sum(counts[fold_value(label)] for label in labels if label in chosen) / total
    if len(chosen) > 1:
        return [NO, YES], [1 - share, share]
    positive = chosen.pop()
    return [others[0] if len(others) == 1 else f"not {positive}", positive], [1 - share, share]


def _too_few_labels(spec: TableSpec, name: str, profiles: Mapping[str, Profile]) -> str:
    start = f"The target '{name}' has only one class"
    if rare := [site for site, profile in profiles.items() if profile.target.withheld]:
        return (
            f"{start}, or none, that a site holds often enough to report. Add rows, merge labels, "
            f"or ask the owner of {listing(rare)} to lower --min-count."
        )
    remedy = "task.target" if spec.positive_above is None else "task.positive_above"
    return f"{start}, and a logistic model needs two or more. Check {remedy}."


def _check_one_spelling(name: str, labels: list[str], profiles: Mapping[str, Profile]) -> None:
    """Sites that write the same two classes differently must not train a model of four."""
    numeric = {
        site: {parse_number(label) is not None for label in profile.target.levels}
        for site, profile in profiles.items()
    }
    apart = {True} in numeric.values() and {False} in numeric.values()
    apart = apart and {True, False} not in numeric.values()
    if (apart and len(labels) > 2) or _mixes_yes_and_no(labels):
        views = {site: profile.target for site, profile in profiles.items()}
        raise InputError(
            f"The target '{name}' is written in different ways: {_ways(views)}. "
            "Write it one way everywhere, or list the positive labels in task.positive."
        )


def _mixes_yes_and_no(values: list[str]) -> bool:
    return len(values) > 2 and set(map(fold_value, values)) <= _YES_OR_NO


def _ways(views: BySite) -> str:
    ways = {listing(view.levels): site for site, view in views.items() if view.levels}
    return "; ".join(f"{way} at {site}" for way, site in list(ways.items())[:4])


def union(lists: Iterable[list[str]]) -> list[str]:
    spellings = defaultdict(list)
    for values in lists:
        for value in values:
            spellings[fold_value(value)].append(value)
    return in_order(map(_commonest, spellings.values()))


def _commonest(spellings: list[str]) -> str:
    """Ties go to the shortest, and then to the one that is not in capitals."""
    votes = Counter(spellings)
    return min(votes, key=lambda spelling: (-votes[spelling], len(spelling), spelling.isupper()))


def _find(wish: str, values: list[str], noun: str) -> str:
    for value in values:
        if fold_value(value) == fold_value(wish):
            return value
    raise InputError(f"No site reports '{wish}' as a {noun}. {suggest(wish, values)}")
