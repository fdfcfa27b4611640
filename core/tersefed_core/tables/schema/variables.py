"""At the coordinator: a formula's variables among the columns, and its terms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from math import inf

from tersefed_core.errors import InputError, listing
from tersefed_core.tables.codebook import Entry
from tersefed_core.tables.formula.evaluate import TRUTH
from tersefed_core.tables.notation.functions import (
    Cut,
    is_logical,
    labels_of,
    operands,
    parts_of,
    reference_of,
    spelled,
    table_of,
)
from tersefed_core.tables.notation.model import uses_contrasts
from tersefed_core.tables.notation.syntax import Call, Literal, Name, Node, bare, is_call
from tersefed_core.tables.schema.bases import with_basis
from tersefed_core.tables.schema.columns import (
    Profiles,
    Shared,
    look_up,
    merge,
    name_of,
    no_such_level,
)
from tersefed_core.tables.schema.notes import Seen
from tersefed_core.tables.schema.schema import Basis, Column, ModelTerm
from tersefed_core.tables.schema.screening import require_one_kind
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import Names, fold

_WRAPPERS = ("factor", "as.factor", "relevel", "I", "(")
_ANY_NUMBER = Entry.model_construct(range=(-inf, inf))


def gather_inputs(settings: TableSettings, profiles: Profiles) -> list[Shared]:
    """The columns that expressions are made from. They must mean the same at every site."""
    inputs = []
    for key in dict.fromkeys(fold(view.name) for own in profiles.values() for view in own.inputs):
        views = {s: v for s, own in profiles.items() for v in own.inputs if fold(v.name) == key}
        name = name_of(settings, views)
        inputs.append(Shared(name, 0, views, settings.entry_of(name, Names([name])), False, None))
        require_one_kind(inputs[-1], profiles, [])
    return inputs


def merge_inputs(
    settings: TableSettings, inputs: Sequence[Shared]
) -> tuple[list[Column], list[str]]:
    """With notes. Stops where a job compares a column with a level that nobody reports."""
    columns, names, notes = list(map(merge, inputs)), Names(own.name for own in inputs), []
    for name, level, is_listed in _levels_named(settings):
        for column in (columns[place] for place in names.find(name)):
            if column.levels is not None and look_up(level, column) is None:
                if not is_listed:
                    raise no_such_level(level, column.name, column.known)
                notes.append(f"'{level}' in '{column.name}'")
    text = (
        f"Few rows or none have these values (--min-count): {listing(notes)}. Check the spelling."
    )
    percent = [any(view.unit == "%" for view in own.views.values()) for own in inputs]
    return [
        Column(name=own.name, levels=None if own.levels is None else [], percent=hundredths)
        for own, hundredths in zip(columns, percent, strict=True)
    ], [text] * bool(notes)


def with_declared(settings: TableSettings, column: Shared) -> Shared:
    """A variable has the levels, their order and the reference that its expression gives."""
    if (node := settings.derived.get(column.name)) is None:
        return column
    levels, reference = _declared(settings, node)
    entry = _ANY_NUMBER if column.is_number else Entry.model_construct(levels=levels)
    return replace(column, entry=entry, categorical=True, reference=column.reference or reference)


def require_named(settings: TableSettings, left_out: Mapping[str, str]) -> None:
    """Only a column that the dot stands for can be left out."""
    named = Names(settings.model.variables if settings.model else ())
    for name, reason in left_out.items():
        if named.alike(name):
            raise InputError(f"task.formula has '{name}', but {reason}. Take it out.")


def expand(settings: TableSettings, columns: Sequence[Shared]) -> list[tuple[str, ...]]:
    """The formula's terms, as names of these columns."""
    if settings.model is None:
        return []
    names = Names(own.name for own in sorted(columns, key=lambda own: own.position))
    dot = [name for name in names.names if name not in settings.derived]
    terms = settings.model.terms(dot, names.spelling)
    return [term for term in terms if all(map(names.find, term))]


def arranged(
    seen: Sequence[Seen], terms: Sequence[tuple[str, ...]], bases: Mapping[str, Basis]
) -> list[Seen]:
    """With their bases, and with their places in the formula as their positions."""
    places = {name: n for n, name in enumerate(dict.fromkeys(chain.from_iterable(terms)))}
    found = []
    for own in seen:
        name = own.column.name
        column = with_basis(own.column, bases[name]) if name in bases else own.column
        if name in places:
            column = column.model_copy(update={"position": places[name]})
        found.append(replace(own, column=column))
    return found


def coded(
    settings: TableSettings, terms: Sequence[tuple[str, ...]], columns: Sequence[Column]
) -> list[ModelTerm]:
    """With the categories that keep their reference level in each."""
    categories = {own.name: own for own in columns if own.levels is not None}
    named = Names(settings.model.variables if settings.model else ())
    for name in (v for term in terms for v in term if term[1:] or named.alike(v)):
        if (
            name in categories
            and settings.has_target
            and len(categories[name].known) + categories[name].other < 2
        ):
            raise InputError(
                f"'{name}' never varies in the rows used. Take it out of task.formula."
            )
    return [
        ModelTerm(
            variables=list(term),
            whole=[
                v for v in term if v in categories and not uses_contrasts(v, term, terms[:place])
            ],
        )
        for place, term in enumerate(terms)
    ]


def _declared(settings: TableSettings, node: Node) -> tuple[list[str] | None, str | None]:
    if is_logical(node):
        return TRUTH, None
    if isinstance(node, Name):
        names = Names([node.name])
        wishes = (own for key, own in settings.reference.items() if names.find(key))
        return settings.entry_of(node.name, names).levels, next(wishes, None)
    if isinstance(node, Call) and node.function == "cut":
        return Cut.of(node).labels, None
    if not isinstance(node, Call) or node.function not in _WRAPPERS:
        return None, None
    if node.function == "factor" and (labels := labels_of(node)):
        return list(labels.values()), None
    levels, reference = _declared(settings, operands(node)[0])
    return levels, reference_of(node) if node.function == "relevel" else reference


def _levels_named(settings: TableSettings) -> Iterator[tuple[str, str, bool]]:
    """A column, a value that it is compared with, and whether that is one of a list."""
    roots = filter(None, [settings.condition, *settings.expressions])
    for call in (part for root in roots for part in parts_of(root) if isinstance(part, Call)):
        sides = list(map(bare, operands(call)))
        for column in (side.name for side in sides if isinstance(side, Name)):
            if is_call(call, "==", "!="):
                texts = (own.value for own in sides if isinstance(own, Literal))
                yield from ((column, spelled(own), not isinstance(own, str)) for own in texts)
            elif call.function == "%in%":
                yield from ((column, spelled(own), True) for own in table_of(call))
