"""The levels of the groupings that the sites share. A group under the floor is left out."""

from collections.abc import Mapping

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError
from tersefed_core.tables.schema.columns import Profiles, Shared, merge, name_of, with_levels
from tersefed_core.tables.schema.schema import Column
from tersefed_core.tables.settings import SITE, TableSettings
from tersefed_core.tables.spelling import Names


def gather(settings: TableSettings, profiles: Profiles) -> dict[str, Shared]:
    """By role, those that are columns."""
    found = {}
    for role in (role for role in settings.shared_groupings if role in settings.roles):
        views = {site: own.groups[role] for site, own in profiles.items() if role in own.groups}
        name = name_of(settings, views)
        found[role] = Shared(name, 0, views, settings.entry_of(name, Names([name])), True, None)
    return found


def outline(
    settings: TableSettings, groups: Mapping[str, Shared], profiles: Profiles
) -> dict[str, Column]:
    """With every level of the census, or the sites' names."""
    by_site = Column(name=SITE, levels=list(profiles))
    roles = (role for role in settings.shared_groupings if role in settings.groupings)
    return {role: _some(role, merge(groups[role])) if role in groups else by_site for role in roles}


def common(
    groups: Mapping[str, Shared],
    levels: Mapping[str, Column],
    rows: Mapping[str, Array],
    floor: int,
) -> dict[str, Column]:
    """With the levels that enough of the usable rows have."""
    kept = dict(levels)
    for role, shared in groups.items():
        known = zip(levels[role].known, rows[role], strict=True)
        enough = [level for level, count in known if count >= max(floor, 1)]
        kept[role] = _some(role, with_levels(shared, enough, levels[role].aliases))
    return kept


def _some(role: str, column: Column) -> Column:
    if not column.levels:
        raise InputError(
            f"No value of '{column.name}' has enough rows at all sites together (--min-count). "
            f"Group its values with `recode` in [task.columns], or change task.{role}."
        )
    return column
