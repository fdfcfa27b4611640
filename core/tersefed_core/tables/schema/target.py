"""From the sites' labels to the model's classes."""

from collections.abc import Sequence

import numpy as np

from tersefed_core.errors import InputError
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
    look_up,
    merge_levels,
    name_of,
    no_such_level,
    with_levels,
)
from tersefed_core.tables.schema.counts import Counts
from tersefed_core.tables.schema.schema import NO, YES, Column, Schema
from tersefed_core.tables.schema.screening import too_few_or_many
from tersefed_core.tables.schema.words import is_the_event
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names, tidy


def gather_target(settings: TableSettings, profiles: Profiles) -> Shared:
    views = {site: profile.target for site, profile in profiles.items()}
    name = name_of(settings, views)
    others = (view.name for profile in profiles.values() for view in profile.columns)
    names = Names([name, *others])
    entry = settings.entry_of(name, names)
    reference = next((own for n, own in settings.reference.items() if 0 in names.find(n)), None)
    return Shared(name, 0, views, entry, False, reference)


def merge_target(settings: TableSettings, column: Shared, floor: int) -> Schema:
    """A schema with the target and the classes of the census, and nothing else yet."""
    name, views, ways = column.name, column.views, column.ways
    if not settings.has_target:
        return Schema(target=Column(name=name))
    declared = column.entry.levels or column.entry.range
    require_one_unit(name, views, dict(column.facts.fractions))
    require_same_captions(name, ways)
    if column.is_number:
        if column.reference is not None:
            raise InputError(
                f"task.reference names the target '{name}', which has no classes. Take it out."
            )
        if not declared:
            require_one_numbering(name, views, ways)
        require_enough(name, too_few_or_many(column, floor))
        return Schema(target=Column(name=name))
    levels, level_of = merge_levels(column)
    schema = with_classes(settings, column, levels, level_of)
    positive = schema.positive or ()
    # A job that finds both classes at every site has said what each site's labels mean.
    varied = (way.levels for way in ways if len(way.levels) > 1)
    told = all(len({level_of.get(level) in positive for level in own}) == 2 for own in varied)
    if not declared:
        require_one_numbering(name, views, ways, pairs=not told)
    if not (declared or told):
        require_one_wording(name, column.spellings, ways, level_of, fewest=1 if positive else 2)
    return schema


def with_classes(
    settings: TableSettings, column: Shared, levels: list[str], level_of: dict[str, str]
) -> Schema:
    known, declared = with_levels(column, levels, level_of), column.entry.levels
    # One part of the positive class may be too rare to name. The counts show whether it exists.
    positive = [look_up(label, known) or tidy(label) for label in settings.positive or ()]
    positive = list(dict.fromkeys(positive))
    levels = list(dict.fromkeys([*levels, *positive]))
    if len(levels) == 1 and not positive and not settings.needs_both_classes:
        positive = [own for own in levels if own in ("1", "2") or is_the_event(own, "")]
    if len(levels) < 2 and not positive:
        raise _too_few_labels(settings, column.name)
    if column.reference is not None:
        levels.sort(key=find_level(column.reference, known).__ne__)
    elif len(levels) == 2 and not declared and is_the_event(*levels):
        levels.reverse()
    labels = _classes(levels, positive) if positive else levels
    target = with_levels(column, levels, level_of)
    return Schema(target=target, labels=labels, positive=positive or None)


def common_labels(schema: Schema, counts: Counts, floor: int) -> list[str]:
    """Those that enough of the usable rows have. A holdout has no say, or it would move rows."""
    return [
        own for own, n in zip(schema.labels, counts.labelled, strict=True) if n >= max(floor, 1)
    ]


def require_classes(
    settings: TableSettings, schema: Schema, counts: Counts, floors: Sequence[int]
) -> None:
    name, positive = schema.target.name, schema.positive or []
    if not all(counts.found):
        absent = [own for own, found in zip(positive, counts.found, strict=True) if not found]
        raise no_such_level(absent[0], name, [n for n in schema.target.known if n not in absent])
    if positive and not settings.positive and counts.unknown:
        raise InputError(
            f"Nearly all rows have one value of '{name}', so it is unclear which is the event. "
            "Name it in task.positive."
        )
    if positive and not settings.needs_both_classes:
        if counts.labels[1] < max(min(floors), 1):
            raise _too_few_labels(settings, name)
        return
    if positive and not counts.labelled[0] and len(schema.target.known) > 1:
        raise InputError("task.positive lists every label. Leave some for the negative class.")
    if common_labels(schema, counts, min(floors)) != schema.labels:
        raise _too_few_labels(settings, name)
    if not counts.labels.all():
        raise InputError(
            f"task.holdout leaves no training row with the label "
            f"'{schema.labels[np.argmin(counts.labels)]}'. Lower it, or use another seed."
        )
    if settings.objective == "auc" and len(schema.labels) > 2:
        raise InputError(
            f"The objective \"auc\" needs two classes, but '{name}' has {len(schema.labels)}. "
            "Name the positive ones in task.positive."
        )


def require_enough(name: str, reason: str) -> None:
    if reason:
        raise InputError(f"The target '{name}' cannot be used, as {reason}. Add rows or sites.")


def _classes(levels: list[str], positive: list[str]) -> list[str]:
    if len(positive) > 1:
        return [NO, YES]
    others = [level for level in levels if level not in positive]
    return [others[0] if len(others) == 1 else f"not {positive[0]}", positive[0]]


def _too_few_labels(settings: TableSettings, name: str) -> InputError:
    if not settings.needs_both_classes:
        return InputError(
            f"All sites together have too few events in '{name}' (--min-count). Check task.event "
            "and task.positive, or add rows."
        )
    key = "task.target" if settings.positive_above is None else "task.positive_above"
    return InputError(
        f"The target '{name}' has only one class, or none, that all sites together hold often "
        f"enough (--min-count), and a logistic model needs two or more. Check {key}, "
        "merge labels, or add rows."
    )
