"""The set-up, and its account of rows and columns, which must give no withheld count back."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tersefed_core.aggregation.fields import Dialogue
from tersefed_core.errors import InputError, listing
from tersefed_core.floor import Floor
from tersefed_core.tables.describe.sums import BY, Outline, Variable, find_codes
from tersefed_core.tables.schema.description import Description
from tersefed_core.tables.schema.negotiation import Negotiated, negotiate, read_profile
from tersefed_core.tables.schema.notes import CONSTANT, on_left_out
from tersefed_core.tables.schema.schema import Column, Fields
from tersefed_core.tables.settings import SITE, TableSettings
from tersefed_core.tables.spelling import fold
from tersefed_core.tasks.agreement import Summary, Table

MOST_GROUPS = 200


class SetUp(Fields):
    """All that it found. A checkpoint holds it."""

    outline: Outline
    description: Description
    rows: dict[str, int]
    floor: Floor
    """The highest of the sites'."""
    known_gaps: list[str]
    """The categories that are made from a column whose missing values are counted as a number's."""
    ungrouped: str = ""
    """What the table says of the rows that are in no group."""


def set_up(settings: TableSettings, summaries: Mapping[str, Summary]) -> Dialogue[SetUp]:
    profiles = {site: read_profile(summary.document) for site, summary in summaries.items()}
    found = yield from negotiate(settings, profiles)
    groups, sites = found.schema.groups.get(BY), found.profiles.values()
    if groups and len(groups.known) > MOST_GROUPS:
        raise InputError(
            f"'{groups.name}' has {len(groups.known):,} groups, and a table holds at most "
            f"{MOST_GROUPS}. Merge them with `recode` in [task.columns], or change task.by."
        )
    if not (columns := [_in_order(own.column) for own in found.seen[:-1]]):
        left_out = on_left_out(found.left_out)
        raise InputError(" ".join(["The tables have no column to describe.", *left_out]))
    variables = yield from find_codes(found.selection, columns)
    least = max(own.min_count for own in sites)
    # To say that a count is under 2 would be to give it.
    floor = Floor(max(own.min_rows for own in sites), 3 if least == 2 else least)
    description, ungrouped = _account(found, variables, floor)
    return SetUp(
        outline=Outline(selection=found.selection, groups=groups, variables=variables),
        description=description,
        rows={site: own.rows for site, own in found.profiles.items()},
        floor=floor,
        known_gaps=_known_gaps(settings, variables),
        ungrouped=ungrouped,
    )


def _in_order(column: Column) -> Column:
    """A model's reference, which is the first level, has no place among the others."""
    if column.reference is None:
        return column
    levels = list(dict.fromkeys([column.reference, *column.known]))
    return column.model_copy(update={"levels": levels, "reference": None})


def _known_gaps(settings: TableSettings, variables: Sequence[Variable]) -> list[str]:
    """Refuses two cross-tabs of one column, as each could show what the other withholds."""
    made_from: dict[str, list[Variable]] = defaultdict(list)
    for variable in variables:
        for source in settings.sources(variable.column.name):
            made_from[fold(source)].append(variable)
    known = []
    for source, own in made_from.items():
        categories = [each.column.name for each in own if each.levels]
        if len(categories) > 1:
            raise InputError(
                f"'{categories[0]}' and '{categories[1]}' are both categories of '{source}', so "
                "each could show a count that the other withholds. Keep one in task.formula."
            )
        known += categories * (len(own) > 1)
    return known


def _account(
    found: Negotiated, variables: Sequence[Variable], floor: Floor
) -> tuple[Description, str]:
    sites, groups = found.profiles, found.schema.groups.get(BY)
    used = sum(own.rows for own in sites.values())
    lost = sum(own.incomplete + own.unlabelled for own in sites.values())
    outside, ungrouped = sum(own.outside for own in sites.values()), ""
    left_out = [f"{outside:,} left out (they do not meet task.where)"] * bool(outside)
    if lost and groups:
        count = f"{lost:,}" if lost >= floor.min_count else f"fewer than {floor.min_count}"
        cause = f"lack '{groups.name}' or are in a group under the floor (--min-count)"
        left_out.append(f"{count} left out (they {cause})")
        ungrouped = f"{count.capitalize()} rows {cause}, and are in no column."
    rows = f"Rows: {used:,} used, {', '.join(left_out) or '0 left out'}, 0 filled in."
    tables = [
        Table("Sites", [SITE, "rows"], [[site, f"{own.rows:,}"] for site, own in sites.items()]),
        Table("Columns", ["column", "type"], [[v.column.name, _type(v)] for v in variables]),
    ]
    theirs = (note for note in found.description.notes if note != found.description.rows)
    notes = [
        *[rows] * bool(left_out),
        *theirs,
        *_on_variables(found, variables),
    ]
    return Description(tables=tables, notes=notes, rows=rows), ungrouped


def _type(variable: Variable) -> str:
    return "codes, as a category" if variable.codes else "category" if variable.levels else "number"


def _on_variables(found: Negotiated, variables: Sequence[Variable]) -> Iterator[str]:
    pairs = list(zip(found.seen, variables, strict=False))
    if rare := [f"'{own.column.name}'" for own, _ in pairs if own.rare]:
        yield (
            'These columns have levels too rare to name (--min-count), which count as "(other)": '
            f"{listing(rare, 50)}."
        )
    numbers = (own for own, variable in pairs if own.constant and not variable.levels)
    if constant := [f"'{own.column.name}' ({listing(own.constant, 4)})" for own in numbers]:
        yield CONSTANT.format(listing(constant, 50))
