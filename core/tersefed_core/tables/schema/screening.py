"""Which columns a model cannot use, and why: identifiers, dates, free text, and too few values."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.tables.read.quantities import entry_for
from tersefed_core.tables.schema.columns import Profiles, Shared
from tersefed_core.tables.schema.counts import Tally
from tersefed_core.tables.schema.identifiers import Hint
from tersefed_core.tables.schema.schema import Column
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import fold

_MOST_LEVELS = 1000
_SERIAL, _ENOUGH_ROWS = 8, 30
"""Evidence and rows that make numbers serial ones. A short run may be an experiment's design."""
_FREE_TEXT = (
    "it holds free text or codes with very many values (to use it, list it in task.categorical)"
)
_TOO_FEW = "none of its values has enough rows at all sites together (--min-count)"
_ONE_SIDED = "all sites together have too few rows with one of its two values (--min-count)"
_IF_NOT = "(if not, give its range in [task.columns], or list it in task.categorical)"


def screen(columns: list[Shared], profiles: Profiles) -> dict[str, str]:
    """Why columns are left out, as far as their types show that."""
    left_out = {}
    for column in columns:
        if reason := _unusable(column, profiles):
            left_out[column.name] = reason
        elif not may_be_serial(column, profiles):
            require_one_kind(column, profiles, columns)
    return left_out


def choose(columns: list[Shared], profiles: Profiles, floor: int) -> dict[str, str]:
    """Why more are left out, after the survey and the census."""
    left_out = {}
    for column in columns:
        if not (reason := _serial(column, profiles)):
            require_one_kind(column, profiles, columns)
            reason = too_few_or_many(column, floor)
        if reason:
            left_out[column.name] = reason
    return left_out


def without(
    settings: TableSettings, columns: list[Shared], left_out: Mapping[str, str]
) -> list[Shared]:
    """Stops if the job lists one that is left out, or if none remains."""
    if left_out and settings.features is not None:
        name, reason = next(iter(left_out.items()))
        raise InputError(f"task.features lists '{name}', but {reason}. Take it out.")
    kept = [column for column in columns if column.name not in left_out]
    if not kept and not settings.is_analysis:
        reasons = "".join(f" '{name}': {reason}." for name, reason in list(left_out.items())[:3])
        raise InputError(f"The tables have no column to predict from.{reasons}")
    return kept


def too_thin(column: Column, tally: Tally, floors: Sequence[int]) -> str:
    """Why its training rows do not bear a column out. A level's name has met a floor already."""
    if column.levels is not None:
        return "" if max(tally.levels) >= max(min(floors), 1) else _TOO_FEW
    if 0 < min(tally.levels, default=0) < max(floors):
        return _ONE_SIDED
    return "" if tally.values >= max(*floors, 1) else _TOO_FEW


def looks_serial(evidence: float, rows: int) -> bool:
    """Whether a column's whole numbers are too even to be measured."""
    return evidence >= _SERIAL and rows >= _ENOUGH_ROWS


def may_be_serial(column: Shared, profiles: Profiles) -> bool:
    """Whether the sites that flag it so have nearly all of its rows."""
    numeric = sum(profiles[s].usable for s, view in column.views.items() if view.kind == "number")
    return _serial_rows(column, profiles) >= max(0.9 * numeric, _ENOUGH_ROWS)


def too_few_or_many(column: Shared, floor: int) -> str:
    if column.is_number:
        if column.facts.in_doubt and len(column.spellings) < 2:
            return _ONE_SIDED
        return "" if column.facts.values >= floor else _TOO_FEW
    levels = {fold(own.name) for own in column.spellings}
    if len(levels) > _MOST_LEVELS and not (column.categorical or column.entry.levels):
        return _FREE_TEXT
    return "" if levels else _TOO_FEW


def _unusable(column: Shared, profiles: Profiles) -> str:
    sites = defaultdict(list)
    for site, view in column.views.items():
        sites[view.kind].append(site)
    if sites["excluded"]:
        return f"the owner of {listing(sites['excluded'])} excludes it"
    if len(sites["empty"]) == len(column.views):
        return "it is empty"
    if sites["identifier"]:
        return (
            "it is an identifier: its values tell rows or people apart at "
            f"{listing(sites['identifier'])} {_IF_NOT}"
        )
    if sites["date"]:
        return f"it holds dates or times at {listing(sites['date'])} {_IF_NOT}"
    text, categories = (sum(profiles[s].usable for s in sites[k]) for k in ("text", "category"))
    return _FREE_TEXT if text > categories and not sites["number"] else ""


def _serial_rows(column: Shared, profiles: Profiles) -> int:
    return sum(profiles[site].usable for site, view in column.views.items() if view.serial)


def _serial(column: Shared, profiles: Profiles) -> str:
    if not looks_serial(column.facts.serial, _serial_rows(column, profiles)):
        return ""
    sites = sum(view.kind == "number" for view in column.views.values())
    # Far out in the tail of χ² with one degree of freedom for each site.
    bound = sites + 6 * sites**0.5 + 4
    if Hint(column.name).counts or column.facts.association > bound:
        quantity = entry_for(column.name, "range = [least, greatest]")
        raise InputError(
            f"Column '{column.name}' has a different whole number in every row, as identifiers "
            "do, and yet it may bear on the target. If it is an identifier, list it in "
            f"task.ignore. If it is a quantity, such as a day's number, write {quantity}."
        )
    return (
        "it is an identifier: it has a different whole number in every row, which measured values "
        "would not (if it is a quantity, give its range in [task.columns])"
    )


def require_one_kind(column: Shared, profiles: Profiles, columns: list[Shared]) -> None:
    if absent := [site for site in profiles if site not in column.views]:
        spare = (c for c in columns if absent[0] in c.views and len(c.views) < len(profiles))
        hint = suggest(column.name, [other.views[absent[0]].name for other in spare])
        entry = entry_for(column.name, f'name = "...", sites = ["{absent[0]}"]')
        raise InputError(
            f"Column '{column.name}' is missing at {listing(absent)}. "
            f"{hint + ' ' if hint.endswith('?') else ''}"
            f"If it has another name there, write {entry}. If not, list it in task.ignore."
        )
    name, views = column.name, column.views
    wordy = [site for site, view in views.items() if view.kind in ("text", "category")]
    if wordy and column.is_number:
        numeric = [site for site, view in views.items() if view.kind == "number"]
        what = "codes" if views[wordy[0]].digits else "text"
        raise InputError(
            f"Column '{name}' holds numbers at {listing(numeric)} but {what} at "
            f"{listing(wordy)}. Recode one kind in [task.columns], give its range there if it is a "
            "quantity, or list it in task.categorical or task.ignore."
        )
