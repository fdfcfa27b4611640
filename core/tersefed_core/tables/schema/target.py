"""From the sites' labels to the model's classes."""

import re
from collections.abc import Sequence

from tersefed_core.errors import InputError, listing
from tersefed_core.tables.read.spellings import likeness, plainest
from tersefed_core.tables.schema.codings import (
    require_one_numbering,
    require_one_unit,
    require_one_wording,
)
from tersefed_core.tables.schema.columns import (
    Profiles,
    Shared,
    find_level,
    merge_levels,
    only_of,
)
from tersefed_core.tables.schema.schema import NO, YES, Column, Schema
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names, fold

_EVENT = re.compile(
    "y|yes|true|ja|oui|si|da|case|cases|cas|caso|fall|event|pos|positive|present|dead|died|death"
    "|deceased|expired|ill|sick|disease|diseased|cancer|abnormal|malignant|infected|affected|fraud"
)
_NO_EVENT = re.compile(
    "n|no|false|nein|nee|nej|non|net|controls?|ctrl|controle|kontrolle|temoin|neg|negative|absent"
    "|none|alive|living|survived|survivor|censored|healthy|well|normal|benign"
)
_NEGATION = re.compile(r"(no|not|non|without|never)[-_ ].+")


def merge_target(settings: TableSettings, profiles: Profiles, trainers: Sequence[str]) -> Schema:
    """A schema with the target and the classes, and nothing else yet."""
    views = {site: profile.target for site, profile in profiles.items()}
    name = plainest([view.name for view in views.values()])
    others = (view.name for profile in profiles.values() for view in profile.columns)
    entry = settings.entry(name, Names([name, *others]))
    column, declared = Shared(name, 0, views, entry, False, None), entry.levels or entry.range
    require_one_unit(name, views)
    if column.is_number:
        if not declared:
            require_one_numbering(name, views)
        return Schema(target=Column(name=name))
    levels, aliases = merge_levels(column, trainers)
    if len(levels) < 2:
        raise InputError(_too_few_labels(settings, column))
    if len(levels) == 2 and not declared and _eventful(levels[0]) > _eventful(levels[1]):
        levels.reverse()
    target = Column(name=name, levels=levels, aliases=only_of(levels, aliases))
    positive = [find_level(label, target, views) for label in settings.positive or ()]
    level_of = {level: aliases.get(level, level) for v in views.values() for level in v.levels}
    # A job that finds both classes at every site has said what each site's labels mean.
    classes = ({level_of[level] in positive for level in view.levels} for view in views.values())
    told = all(
        len(own) == 2 for own, v in zip(classes, views.values(), strict=True) if v.levels[1:]
    )
    if not declared:
        require_one_numbering(name, views, pairs=not told)
    if not (declared or told):
        require_one_wording(name, views, level_of)
    labels = _classes(levels, list(dict.fromkeys(positive))) if positive else levels
    if settings.objective == "auc" and len(labels) > 2:
        raise InputError(
            f"The objective \"auc\" needs two classes, but '{name}' has {len(labels)}. "
            "Name the positive ones in task.positive."
        )
    return Schema(target=target, labels=labels, positive=positive or None)


def _eventful(label: str) -> int:
    """1 for a word that says that something happened, and −1 for one that says it did not."""
    if _NO_EVENT.fullmatch(likeness(label)) or _NEGATION.fullmatch(fold(label)):
        return -1
    return int(bool(_EVENT.fullmatch(likeness(label))))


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
