"""The schema as people see it before round 1: its tables, its count of rows, and its notes."""

from collections.abc import Mapping, Sequence

from pydantic import Field

from tersefed_core.errors import listing
from tersefed_core.tables.schema.columns import Profiles
from tersefed_core.tables.schema.counts import Counts
from tersefed_core.tables.schema.notes import Seen, on_columns, on_left_out, on_levels, on_sites
from tersefed_core.tables.schema.records import Record
from tersefed_core.tables.schema.schema import Column, Fields, Schema
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks.agreement import Table

_SIDE_BY_SIDE = 6


class Description(Fields):
    tables: list[Table] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    """Each is a reason to look at the data. Clean data has none."""
    rows: str = ""
    """How many rows are used, left out and filled in."""
    filled: int | None = None
    """The last of those."""

    @property
    def for_result(self) -> list[str]:
        """The notes, after the count of rows even where no row was left out or filled in."""
        return list(dict.fromkeys(filter(None, [self.rows, *self.notes])))


def describe(
    settings: TableSettings,
    schema: Schema,
    profiles: Profiles,
    left_out: Mapping[str, str],
    seen: Sequence[Seen],
    counts: Counts,
    holders: Mapping[Record, list[str]],
    doubts: Sequence[str],
) -> Description:
    """`seen` ends with the target. `holders` are the sites of its `odd_ways`."""
    usable = sum(own.usable for own in profiles.values())
    missing = {own.column.name: own.shared.facts.missing / usable for own in seen[:-1]}
    tables = [_sites(profiles), _columns(seen[:-1], missing)]
    tables += [_target(settings, schema)] if settings.has_target else []
    tables += [_bases(schema), _steps(profiles)]
    filled = counts.filled * settings.has_target
    rows, touched = _rows(profiles, filled, missing, schema, _idle(settings))
    notes = [
        *[rows] * touched,
        *on_left_out(left_out),
        *doubts,
        *on_sites(settings, schema, profiles, counts),
        *on_levels(seen, settings.has_target),
        *on_columns(settings, seen, holders),
    ]
    tables = [table for table in tables if table.rows]
    return Description(tables=tables, notes=notes, rows=rows, filled=filled)


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _sites(profiles: Profiles) -> Table:
    counts = _counts(profiles)
    shown = {title: [f"{n:,}" for n in column] for title, column in counts.items() if any(column)}
    rows = zip(profiles, *shown.values(), strict=True)
    return Table("Sites", ["site", *shown], [list(row) for row in rows])


def _steps(profiles: Profiles) -> Table:
    """From the files to the fit. With more sites than fit side by side, see the sites' table."""
    counts = _counts(profiles)
    train, test = counts.pop("training rows"), counts.pop("test rows")
    steps = {"in the files": list(map(sum, zip(train, test, *counts.values(), strict=True)))}
    steps |= {step: own for step, own in (counts | {"held out": test}).items() if any(own)}
    sites = list(profiles) if 1 < len(profiles) <= _SIDE_BY_SIDE else []
    rows = [
        [step, *(f"{count:,}" for count in [sum(own), *own[: len(sites)]])]
        for step, own in (steps | {"used": train}).items()
    ]
    return Table("Rows", ["step", "all sites", *sites], rows)


def _bases(schema: Schema) -> Table:
    knots = {own.name: own.basis.knots for own in schema.columns if own.basis and own.basis.knots}
    rows = [
        [name, ", ".join(f"{n:.6g}" for n in own[1:-1]), f"{own[0]:.6g}, {own[-1]:.6g}"]
        for name, own in knots.items()
    ]
    return Table("Splines", ["term", "knots", "boundary knots"], rows)


def _counts(profiles: Profiles) -> dict[str, list[int]]:
    return {
        "training rows": [profile.train_rows for profile in profiles.values()],
        "test rows": [profile.test_rows for profile in profiles.values()],
        "left out: where": [profile.outside for profile in profiles.values()],
        "left out: no target": [profile.no_target for profile in profiles.values()],
        "left out: incomplete": [profile.incomplete for profile in profiles.values()],
        "left out: rare label": [profile.unlabelled for profile in profiles.values()],
        "left out: no weight": [profile.weightless for profile in profiles.values()],
    }


def _rows(
    profiles: Profiles, filled: int, missing: Mapping[str, float], schema: Schema, idle: str
) -> tuple[str, bool]:
    """The sentence, and whether any row is left out or filled in."""
    train, test, *lost = map(sum, _counts(profiles).values())
    gappy = sorted(missing, key=lambda name: -missing[name])
    features = [f"'{name}'" for name in gappy if missing[name]]
    gaps = listing(features, 4) or "a feature"
    roles = [f"'{name}'" for own in profiles.values() for name in own.lacking]
    needed = (
        listing(dict.fromkeys(roles + ([] if filled or not schema.target.name else features)), 4)
        or gaps
    )
    rare = f"with a label{' or a group' * bool(schema.groups)} that no site reports"
    causes = "by task.where", "with no target", f"that lack {needed}", rare, idle
    text = f"Rows: {train + test:,} used"
    text += f" ({train:,} to train and {test:,} to test)" if test else ""
    text += f", {sum(lost):,} left out"
    if any(lost):
        text += f" ({'; '.join(f'{n:,} {why}' for n, why in zip(lost, causes, strict=True) if n)})"
    text += f", {filled:,} filled in"
    if filled:
        text += f' (they lack {gaps}: a number becomes the mean, and a category "(missing)")'
    return f"{text}.", bool(filled or any(lost[1:]))


def _idle(settings: TableSettings) -> str:
    causes = {"weights": "with a weight of 0", "entry": "that end no later than their entry"}
    return " or ".join(cause for role, cause in causes.items() if role in settings.quantities)


def _columns(seen: Sequence[Seen], missing: Mapping[str, float]) -> Table:
    rows = [[own.column.name, _type(own.column), percent(missing[own.column.name])] for own in seen]
    return Table("Columns", ["column", "type", "missing"], rows)


def _type(column: Column) -> str:
    if column.levels is None:
        return "number" if column.scale else "constant, no weight"
    return f"category ({len(column.known):,}, against {column.reference})"


def _target(settings: TableSettings, schema: Schema) -> Table:
    target, rule = schema.target, settings.positive_above
    shares = zip(schema.labels, schema.prior, strict=True)
    values = listing((f"{label} ({percent(share)})" for label, share in shares), most=20)
    row = [target.name if rule is None else f"{target.name} above {rule:g}"]
    row.append(values or f"mean {target.mean:.4g}")
    if schema.indices:
        features = f"{schema.indices[1] - schema.indices[0]:,}, sparse and not scaled"
        return Table("Target", ["column", "values", "LIBSVM features"], [[*row, features]])
    return Table("Target", ["column", "values"], [row])
