"""A site's rows for one job: typed, parted into training and test rows, and summarised."""

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.seeds import derive_seed
from tersefed_core.tasks.agreement import LocalData, StandAside, Summary
from tersefed_core.tasks.tables.agreeing.kinds import Kind, settle
from tersefed_core.tasks.tables.agreeing.profile import ColumnProfile, Profile
from tersefed_core.tasks.tables.encode import Rows, encode_features, encode_target
from tersefed_core.tasks.tables.objectives import make_task
from tersefed_core.tasks.tables.reading.cells import Cells, Levels, Values, is_missing
from tersefed_core.tasks.tables.reading.spelling import fold
from tersefed_core.tasks.tables.reading.table import RawTable, read_table
from tersefed_core.tasks.tables.schema import NO, YES, Schema
from tersefed_core.tasks.tables.spec import TableSpec
from tersefed_core.tasks.task import Site, Task

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_LABELS = 1000


class UnderFloorError(InputError):
    """The site has too few rows to take part."""


@dataclass(frozen=True)
class SiteRows:
    profile: Profile
    target: Values
    columns: dict[str, Values]
    """By folded name."""
    sparse: "csr_array | None"
    train: Array
    test: Array


def hold(spec: TableSpec, site: Site) -> LocalData:
    if site.data is None:
        raise InputError(f"A {spec.kind} job needs a table. Start the worker with --data FILE.")
    try:
        rows = prepare(read_table(site.data, spec, site), spec, site)
    except UnderFloorError as error:
        if not spec.skip_small_sites:
            raise InputError(
                f"The table is too small: {error} Add rows, or set task.skip_small_sites = true."
            ) from None
        raise StandAside(str(error)) from None
    return LocalData(summarise(rows.profile, site), partial(_build, rows, spec, site))


def summarise(profile: Profile, site: Site) -> Summary:
    assert site.data
    with site.data.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return Summary(profile.rows, digest, Document(profile.dump()))


def prepare(table: RawTable, spec: TableSpec, site: Site) -> SiteRows:
    if table.target is None:
        raise InputError('The job needs task.target, the column to predict: target = "name".')
    target = read_target(table.target, spec)
    labelled = ~is_missing(target)
    columns = settle_columns(table, spec, labelled)
    kept, cause = _complete(labelled, columns) if spec.on_missing == "drop" else (labelled, "")
    if labelled.sum() < site.floor.min_rows <= len(labelled):
        cause = f" The target '{table.target.name}' is missing in the others."
    if kept.sum() < site.floor.min_rows:
        raise UnderFloorError(
            f"it has fewer usable rows than its floor of {site.floor.min_rows} (--min-rows).{cause}"
        )
    train, test = _hold_out(np.flatnonzero(kept), spec, site)
    described = _selector(train if len(train) else test, len(kept))
    least = site.floor.min_count
    kind: Kind = "category" if isinstance(target, Levels) else "number"
    aim = ColumnProfile.of(table.target.name, kind, target[described], least)
    label_counts = []
    if isinstance(target, Levels):
        counts = dict(zip(target.names, target[described].counts().tolist(), strict=True))
        label_counts = [counts[label] for label in aim.levels]
    named = {fold(name) for name in (*spec.ignore, *spec.categorical, *spec.missing)}
    names, sparse = table.header.names, table.sparse
    profile = Profile(
        rows=len(train) or len(test),
        test_rows=len(test),
        no_target=int((~labelled).sum()),
        incomplete=int(labelled.sum() - kept.sum()),
        titles=table.header.titles,
        unnamed=names.count(""),
        min_rows=site.floor.min_rows,
        min_count=least,
        target=aim,
        label_counts=label_counts,
        columns=[
            ColumnProfile.of(name, kind, None if values is None else values[described], least)
            for name, (kind, values) in columns.items()
        ],
        unused=[name for name in names if fold(name) in named and not spec.uses(name)],
        indices=None if sparse is None else (min(1, int(sparse.indices.min())), sparse.shape[1]),
    )
    usable = {fold(name): values for name, (_, values) in columns.items() if values is not None}
    return SiteRows(profile, target, usable, sparse, train, test)


def read_target(cells: Cells, spec: TableSpec) -> Values:
    if spec.kind == "linear":
        return cells.as_numbers('use kind = "logistic" for labels')
    if spec.positive_above is not None:
        numbers = cells.as_numbers("name the positive label in task.positive")
        return Levels(np.where(np.isnan(numbers), -1, numbers > spec.positive_above), [NO, YES])
    numbers = np.unique(cells.numbers[~np.isnan(cells.numbers)])
    continuous = len(numbers) > 20 and (numbers != np.round(numbers)).any()
    if continuous or len(numbers) + len(cells.words) > MAX_LABELS:
        raise InputError(
            f"The target '{cells.name}' has too many different values to be labels. "
            'Use kind = "linear", or make it yes or no with task.positive_above.'
        )
    return cells.as_levels()


def settle_columns(
    table: RawTable, spec: TableSpec, rows: Array
) -> dict[str, tuple[Kind, Values | None]]:
    """Only `rows` have a say in a column's type."""
    categorical, everything = set(map(fold, spec.categorical)), rows.all()
    columns = {
        cells.name: settle(
            cells if everything else cells.only(rows),
            fold(cells.name) in categorical,
            spec.features is not None,
        )
        for cells in table.columns
    }
    return columns | dict.fromkeys(table.excluded, ("excluded", None))


def _complete(rows: Array, columns: dict[str, tuple[Kind, Values | None]]) -> tuple[Array, str]:
    """The rows that lack no feature, and a sentence on the column that costs the most."""
    kept, worst, most = rows.copy(), "", 0
    for name, (kind, values) in columns.items():
        if kind in ("number", "category", "empty"):
            gaps = rows if values is None else rows & is_missing(values)
            kept &= ~gaps
            if gaps.sum() > most:
                worst, most = name, gaps.sum()
    return kept, f" on_missing = \"drop\" takes the most for column '{worst}'." if worst else ""


def _hold_out(rows: Array, spec: TableSpec, site: Site) -> tuple[Array, Array]:
    if site.name in spec.holdout_sites:
        return rows[:0], rows
    count = round(spec.holdout * len(rows))
    if count < site.floor.min_rows:
        return rows, rows[:0]
    if len(rows) - count < site.floor.min_rows:
        raise UnderFloorError(
            f"task.holdout leaves it fewer training rows than its floor of {site.floor.min_rows}."
        )
    if spec.holdout_rows == "random":
        # Raw words, as NumPy keeps no other stream the same between its versions.
        draws = np.random.PCG64(derive_seed(site.seed, "holdout")).random_raw(len(rows))
        rows = rows[np.argsort(draws, kind="stable")]
    return np.sort(rows[:-count]), np.sort(rows[-count:])


def _selector(rows: Array, total: int) -> Array | slice:
    """A slice where that will do, as it copies nothing."""
    return slice(None) if len(rows) == total else rows


def _build(data: SiteRows, spec: TableSpec, site: Site, terms: Document) -> Task:
    schema = Schema.model_validate(terms.fields)
    targets = encode_target(schema, data.target)
    parts = {}
    for part, rows in {"train": data.train, "test": data.test}.items():
        known = rows[targets[rows] >= 0] if schema.labels else rows
        if len(known) >= site.floor.min_rows:
            chosen = _selector(known, len(targets))
            features = encode_features(schema, data.columns, data.sparse, chosen, len(known))
            parts[part] = Rows(features, targets[chosen], len(rows) - len(known))
    if ("train" if len(data.train) else "test") not in parts:
        raise InputError(
            "Too few of its rows have a label that any site holds often enough to report "
            "(--min-count). Merge the rare labels, or leave this site out."
        )
    return make_task(schema, spec, site, parts)
