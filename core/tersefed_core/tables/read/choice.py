"""Which of a file's columns a job uses, and for what."""

from collections.abc import Sequence
from dataclasses import dataclass

from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.tables.notation.functions import columns_in
from tersefed_core.tables.notation.keys import read_expression
from tersefed_core.tables.notation.syntax import DOT, Call, Name, Node
from tersefed_core.tables.read.quantities import entry_for
from tersefed_core.tables.settings import SITE, TARGET_ROLE, TableSettings
from tersefed_core.tables.spelling import Names


@dataclass(frozen=True)
class Choice:
    """Columns are given by their places in the file."""

    roles: dict[str, int]
    """The target is one."""
    computed: dict[str, Node]
    """The roles that are expressions."""
    features: list[int]
    derived: list[Call]
    """The features that are expressions."""
    inputs: list[int]
    """What the expressions are made from."""


def choose(names: Names, settings: TableSettings) -> Choice:
    sources = ({TARGET_ROLE: settings.outcome} if settings.outcome else {}) | settings.roles
    nodes = {
        role: resolve(source, names) if role in settings.computable else Name(source)
        for role, source in sources.items()
    }
    places = {role: locate(names, columns_in(node)) for role, node in nodes.items()}
    computed: dict[str, Node] = {
        role: node for role, node in nodes.items() if not isinstance(node, Name)
    }
    roles = {role: own[0] for role, own in places.items() if role not in computed}
    taken = {place for own in places.values() for place in own}
    features, derived = _features(names, settings, taken, roles.get(TARGET_ROLE))
    expressions = filter(None, [settings.condition, *computed.values(), *derived])
    return Choice(roles, computed, features, derived, locate(names, columns_in(*expressions)))


def resolve(source: str, names: Names) -> Node:
    """A key's text is a column's name if the file has such a column, and else an expression."""
    if names.find(source):
        return Name(source)
    try:
        node = read_expression(source)
    except ValueError as error:
        if "(" not in source:
            return Name(source)
        raise InputError(
            f"The file has no column '{source}'. As an expression, {str(error).rstrip('.')}."
        ) from None
    return node if "(" in source or any(map(names.find, columns_in(node))) else Name(source)


def locate(names: Names, wanted: Sequence[str]) -> list[int]:
    """Where each wanted column is."""
    found = {name: names.find(name) for name in wanted}
    if absent := [name for name in wanted if not found[name]]:
        known = list(filter(None, names.names))
        hint, other = suggest(absent[0], known), entry_for(absent[0], 'name = "..."')
        # What stands in place of a header might be a row of data, so no list of it leaves.
        raise InputError(
            f"The file has no column {listing(map(repr, absent))}. "
            + (hint if hint.endswith("?") else "Check its header, and the names given.")
            + f" If it has another name there, write {other}.",
            f"The file's columns are: {listing(known, most=40)}.",
        )
    if twice := [name for name in wanted if len(found[name]) > 1]:
        raise InputError(
            f"The file has two columns named '{twice[0]}'. Spell the name as the file does if "
            "they differ in letter case, and otherwise rename one or list it in task.ignore."
        )
    return list(dict.fromkeys(found[name][0] for name in wanted))


def _features(
    names: Names, settings: TableSettings, taken: set[int], target: int | None
) -> tuple[list[int], list[Call]]:
    """A column that is `taken` by a role is a feature only where the job names it."""
    if not settings.has_features:
        return [], []
    ignored = {place for name in settings.ignore for place in names.find(name)}
    listed = locate(names, settings.features or [])
    if target in ignored.union(listed):
        raise InputError(f"'{settings.outcome}' is the target. Take it out of features and ignore.")
    others = listed or [n for n, name in enumerate(names.names) if name and n not in taken]
    used = [names.names[place] for place in others if place not in ignored]
    if (formula := settings.model) is None:
        return locate(names, used), []
    if SITE in formula.variables and not names.find(SITE):
        raise InputError(
            f"The file has no column '{SITE}'. For an intercept at each site, take it out of the "
            "formula and set task.site_intercepts = true."
        )
    for place in locate(names, columns_in(*(set(formula.variables.values()) - {DOT}))):
        if place == target or place in ignored:
            what = "is the target" if place == target else "is in task.ignore"
            raise InputError(f"'{names.names[place]}' {what}. Take it out of the formula's terms.")
    kept = dict.fromkeys(name for term in formula.terms(used, names.spelling) for name in term)
    derived = [call for name, call in settings.derived.items() if name in kept]
    return sorted(locate(names, [name for name in kept if name not in settings.derived])), derived
