"""A site's side of a job on tables: it reads its file, answers the set-up, and builds its task."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.files import file_checksum
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.design.rows import Rows
from tersefed_core.tables.read.levels import Levels, Values
from tersefed_core.tables.read.table import RawTable, read_table
from tersefed_core.tables.schema.negotiation import answer
from tersefed_core.tables.schema.profile import Profile
from tersefed_core.tables.schema.sample import LocalTable, Selection
from tersefed_core.tables.schema.schema import Schema
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks.agreement import LocalData, Summary
from tersefed_core.tasks.task import Site, Task

MakeTask = Callable[[Design, Site, Mapping[str, Rows]], Task]


def open_table(settings: TableSettings, site: Site, make_task: MakeTask) -> LocalData:
    table = LocalTable(read(settings, site), settings, site)
    return opened(table, partial(_build, table, make_task, site))


def opened(table: LocalTable, build: Callable[[Document], Task]) -> LocalData:
    summary = summarise(table.profile(), table.site)
    held = [table.target, *table.columns, *table.roles.values(), *table.inputs.columns]
    names = dict.fromkeys(own.name for own in held if own.values is not None)
    used = [name for name in names if name and name not in table.settings.derived]
    rows = len(table.with_target)
    return LocalData(summary, build, answer=partial(answer, table), columns=used, rows=rows)


def read(settings: TableSettings, site: Site) -> RawTable:
    if site.data is None:
        raise InputError(f"A {settings.kind} job needs a table. Start the worker with --data FILE.")
    labels = settings.labelled and settings.positive_above is None
    return read_table(site.data, settings, site, labels)


def summarise(profile: Profile, site: Site) -> Summary:
    assert site.data
    return Summary(profile.rows, file_checksum(site.data)[:16], Document(profile.dump()))


def _build(table: LocalTable, make_task: MakeTask, site: Site, terms: Document) -> Task:
    design = Design(Schema.model_validate(terms.fields["schema"]))
    if design.schema.terms:
        site.require_memory(8 * len(table.with_target) * design.filled, "The formula's matrix")
    sample = table.select(Selection.model_validate(terms.fields["selection"]))
    if isinstance(table.outcomes, Levels):
        targets = table.classes(design.schema)
    else:
        targets = (table.outcomes - design.schema.target.origin) / design.schema.target.scale
    parts = {"train": sample.train, "test": sample.test}
    roles = table.role_values(design.schema, sample)
    rows = {part: _rows(table, design, targets, roles, numbers) for part, numbers in parts.items()}
    return make_task(design, site, rows)


def _rows(
    table: LocalTable, design: Design, targets: Array, roles: Mapping[str, Array], numbers: Array
) -> Rows:
    chosen = table.as_index(numbers)
    targets, roles = targets[chosen], {role: own[chosen] for role, own in roles.items()}
    if not len(numbers):
        return Rows(np.zeros((0, design.width)), targets, roles)
    if table.sparse is not None:
        return Rows(design.indexed_matrix(table.sparse[chosen]), targets, roles)

    def values_of(name: str) -> Values | None:
        return None if (values := table.values(name)) is None else values[chosen]

    return Rows(design.matrix(values_of, len(numbers)), targets, roles)
