"""From the sites' labels to the model's classes."""

from collections.abc import Sequence

from tersefed_core.errors import InputError, listing
from tersefed_core.tables.read.spellings import plainest
from tersefed_core.tables.schema.codings import (
    require_one_numbering,
    require_one_unit,
    require_one_wording,
    require_same_captions,
)
from tersefed_core.tables.schema.columns import (
    Profiles,
    Shared,
    find_level,
    merge_levels,
    with_levels,
)
from tersefed_core.tables.schema.schema import NO, YES, Column, Schema
from tersefed_core.tables.schema.words import is_the_event
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names


def merge_target(settings: TableSettings, profiles: Profiles, trainers: Sequence[str]) -> Schema:
    """A schema with the target and the classes, and nothing else yet."""
    views = {site: profile.target for site, profile in profiles.items()}
    name = plainest([view.name for view in views.values()])
    others = (view.name for profile in profiles.values() for view in profile.columns)
    names = Names([name, *others])
    entry = settings.entry(name, names)
    reference = next((own for n, own in settings.reference.items() if 0 in names.find(n)), None)
    column, declared = Shared(name, 0, views, entry, False, None), entry.levels or entry.range
    require_one_unit(name, views)
    require_same_captions(name, views)
    if column.is_number:
        if reference is not None:
            raise InputError(f"task.reference names the target '{name}', which has no classes.")
        if not declared:
            require_one_numbering(name, views)
        return Schema(target=Column(name=name))
    levels, aliases = merge_levels(column, trainers)
    if len(levels) < 2:
        raise InputError(_too_few_labels(settings, column))
    if reference is not None:
        levels.sort(key=find_level(reference, with_levels(column, levels, aliases)).__ne__)
    elif len(levels) == 2 and not declared and is_the_event(*levels):
        levels.reverse()
    target = with_levels(column, levels, aliases)
    positive = [find_level(label, target) for label in settings.positive or ()]
    level_of = {level: aliases.get(level, level) for v in views.values() for level in v.levels}
    # A job that finds both classes at every site has said what each site's labels mean.
    varied = (view.levels for view in views.values() if len(view.levels) > 1)
    told = all(len({level_of[level] in positive for level in own}) == 2 for own in varied)
    if not declared:
        require_one_numbering(name, views, pairs=not told)
    if not (declared or told):
        require_one_wording(name, views, level_of, fewest=1 if positive else 2)
    labels = _classes(levels, list(dict.fromkeys(positive))) if positive else levels
    if settings.objective == "auc" and len(labels) > 2:
        raise InputError(
            f"The objective \"auc\" needs two classes, but '{name}' has {len(labels)}. "
            "Name the positive ones in task.positive."
        )
    return Schema(target=target, labels=labels, positive=positive or None)


def _classes(levels: list[str], positive: list[str]) -> list[str]:
    if not (others := [level for level in levels if level not in positive]):
        raise InputError("task.positive lists every label. Leave some for the negative class.")
    if len(positive) > 1:
        return [NO, YES]
    return [others[0] if len(others) == 1 else f"not {positive[0]}", positive[0]]


def _too_few_labels(settings: TableSettings, column: Shared) -> str:
    start = f"The target '{column.name}' has only one class"
    if rare := [site for site, view in column.views.items() if view.withheld]:
        return (
            f"{start}, or none, that a site holds often enough to report. Add rows, merge labels, "
            f"or ask the owner of {listing(rare)} to lower --min-count."
        )
    remedy = "task.target" if settings.positive_above is None else "task.positive_above"
    return f"{start}, and a logistic model needs two or more. Check {remedy}."
