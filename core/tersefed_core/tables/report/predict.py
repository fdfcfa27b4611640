"""Applies a model to a file or a frame: one prediction for each row, in their order."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError, listing, suggest
from tersefed_core.tables.design.rows import Matrix, Rows
from tersefed_core.tables.formula.evaluate import Evaluator
from tersefed_core.tables.notation.functions import columns_in
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.choice import locate, resolve
from tersefed_core.tables.read.formats import open_source
from tersefed_core.tables.read.frames import Frame, read_frame
from tersefed_core.tables.read.header import Hints, NamesError
from tersefed_core.tables.read.levels import Levels, Values, as_levels, is_missing
from tersefed_core.tables.read.libsvm import from_one, is_libsvm, read_libsvm
from tersefed_core.tables.read.quantities import are_fractions, as_numbers, unit_of
from tersefed_core.tables.read.recode import holds
from tersefed_core.tables.read.source import Source
from tersefed_core.tables.read.table import (
    RawColumn,
    hints_of,
    read_columns,
    study_names,
)
from tersefed_core.tables.report.first_version import read_as_first_version
from tersefed_core.tables.report.model import Model
from tersefed_core.tables.schema.schema import Column
from tersefed_core.tables.spelling import Names, fold
from tersefed_core.tasks.task import Site

_MANY_ROWS = 30
_POPULATION = "The predictions are at the population level: each group's intercept is taken as 0."


def predict(
    model: Model, table: Path | Frame, reader: Site, keep: Sequence[str]
) -> tuple[dict[str, Array], list[str]]:
    """The columns in `keep` as text and then the predictions, and notes on rows that were guessed.

    `reader` has the file's encoding and sheet, and the name of the site that it is from, if any.
    """
    schema, site = model.schema, reader.name or None
    sites = [*schema.sites] if schema.site_intercepts else model.sites
    if site is not None and site not in {*sites, *model.sites}:
        hint = suggest(site, sites) if sites else "Leave the site out."
        raise InputError(f"The model has no intercept or codes of a site '{site}'. {hint}")
    if (isinstance(table, Path) and is_libsvm(table, reader.encoding)) != bool(schema.indices):
        form = "LIBSVM" if schema.indices else "a table with named columns"
        raise InputError(f"The model's data was {form}, and this is not. Give one that is.")
    if isinstance(table, Path) and schema.indices:
        if keep:
            raise InputError("A LIBSVM file has no named columns to keep. Leave out --keep.")
        features, doubts = _indexed(model, table, reader)
        return _apply(model, features, site), doubts
    hints = hints_of(model.settings, *(column.name for column in schema.columns))
    try:
        read = _read(model, table, reader, hints)
    except NamesError as error:
        others = [name for name in hints.header or () if fold(name) != fold(schema.target.name)]
        if error.width != len(others):
            raise InputError(
                "The file has no header that names the model's columns. Add one."
            ) from None
        hints = replace(hints, header=others)
        read = _read(model, table, reader, hints)
    values, offsets, count = read
    predictions = _apply(model, model.design.matrix(values.get, count), site, offsets)
    kept = _kept(table, reader, hints, keep) if keep else {}
    if twice := kept.keys() & predictions:
        raise InputError(
            f"The output has a column '{min(twice)}' of its own. Rename the file's column, or "
            "take it out of --keep."
        )
    notes = [note for column in schema.columns for note in _guessed(column, values[column.name])]
    return kept | predictions, notes + [_POPULATION] * bool(model.settings.random_intercept)


def _apply(
    model: Model, features: Matrix, site: str | None, offsets: Array | None = None
) -> dict[str, Array]:
    scores = Rows(features, np.empty(0)).scores(model.tensors["weights"])
    if model.schema.form == "auc":
        return {"score": scores[0]}
    scores += (model.design.intercept_mix(site) @ model.tensors["intercepts"])[:, None]
    if offsets is not None:
        scores += model.family.shift(offsets)
    return model.family.predictions(scores)


def _opened(table: Path | Frame, reader: Site, hints: Hints) -> AbstractContextManager[Source]:
    if isinstance(table, Path):
        return open_source(table, reader, hints)
    return nullcontext(read_frame(table))


def _kept(table: Path | Frame, reader: Site, hints: Hints, keep: Sequence[str]) -> dict[str, Array]:
    with _opened(table, reader, hints) as source:
        places = locate(Names(source.header.names), keep)
        return {cells.name: cells.as_written() for cells in source.read(places, places).values()}


def _read(
    model: Model, table: Path | Frame, reader: Site, hints: Hints
) -> tuple[dict[str, Values], Array | None, int]:
    """The values of the model's columns, any offsets, and the number of rows."""
    settings, site = model.settings, reader.name or None
    derived = {
        own.name: settings.derived[own.name]
        for own in model.schema.columns
        if own.name in settings.derived
    }
    with _opened(table, reader, hints) as source:
        names = study_names(source.header, settings, site)
        offset = [resolve(settings.offset, names)] if settings.offset else []
        columns = [own for own in model.schema.columns if own.name not in derived]
        columns += _inputs(model, columns, columns_in(*derived.values(), *offset))
        if not columns:
            return {}, None, len(source.read([0])[0])
        places = locate(names, [column.name for column in columns])
        if len(places) < len(columns):
            raise InputError("The model has columns that differ only in case. Give each of them.")
        categories = [n for n, c in zip(places, columns, strict=True) if c.levels is not None]
        if model.schema.version == 1:
            values = read_as_first_version(source, names, places, columns, settings)
            return values, None, len(is_missing(values[columns[0].name]))
        raw = read_columns(source, names, places, settings, site, categories)
    values, count = {}, len(raw[places[0]].cells)
    for column, place in zip(columns, places, strict=True):
        if not site:
            _require_site(model, raw[place].cells, names)
        values[column.name] = _values(column, raw.pop(place))
    spelling = Names(values).spelling
    rows = Evaluator(lambda name: values[spelling(name)], count)
    offsets = next((np.asarray(rows.values(node)) for node in offset), None)
    if offsets is not None and len(lacking := np.flatnonzero(np.isnan(offsets))):
        raise InputError(
            f"Data row {lacking[0] + 1:,} has no value for the offset, {settings.offset}. Fill it "
            "in, or take the row out."
        )
    return values | {name: rows.variable(call) for name, call in derived.items()}, offsets, count


def _inputs(model: Model, features: list[Column], needed: list[str]) -> list[Column]:
    """Those of the `needed` columns that are not among the features."""
    known = {fold(own.name): own for own in model.schema.inputs}
    held = {fold(own.name) for own in features}
    wanted = {fold(name): name for name in needed if fold(name) not in held}
    return [known.get(key, Column(name=name)) for key, name in wanted.items()]


def _values(column: Column, raw: RawColumn) -> Values:
    if column.levels is None:
        # A new row may well lie beyond the range that the study's rows had.
        entry = raw.entry.model_copy(update={"range": raw.entry.range and (-np.inf, np.inf)})
        numbers = as_numbers(raw.cells, entry, raw.notation, "empty the cell")
        unit, known = unit_of(raw.cells), numbers[~np.isnan(numbers)]
        shares = not known.any() or (are_fractions(known, unit) and abs(column.mean) > 0.01)
        if (unit == "%") != column.percent and not (column.percent and shares):
            written = (
                "percentages, which count in hundredths" if column.percent else "plain numbers"
            )
            raise InputError(
                f"The model was fitted to '{column.name}' as {written}, and this file has it "
                "otherwise. Write it as the sites did."
            )
        return numbers
    return as_levels(raw.cells, raw.entry.levels, strict=False)


def _require_site(model: Model, cells: Cells, names: Names) -> None:
    """Some sites have codes of their own. A file that could be in those must say whose it is."""
    for entry in model.settings.entries(cells.name, names):
        only_recoded = set(entry.recode.values()) - entry.recode.keys() - {""}
        if entry.sites and holds(cells, entry.recode) and not holds(cells, only_recoded):
            raise InputError(
                f"Column '{cells.name}' has values that the job recodes at {listing(entry.sites)} "
                f"only. Say whose codes these are with --site: {listing(model.sites)}."
            )


def _guessed(column: Column, values: Values) -> list[str]:
    notes, name = [], column.name
    if isinstance(values, Levels):
        places = values.translate(column.places(), unknown=-1, missing=0)
        if count := np.count_nonzero(places < 0):
            notes.append(
                f"Rows whose '{name}' is a category that the model does not know: {count}."
            )
    if not column.flag and (count := np.count_nonzero(is_missing(values))):
        filling = "the mean" if column.levels is None else "no level"
        notes.append(f"Rows that lack '{name}', and are predicted with {filling}: {count}.")
    return notes


def _indexed(model: Model, path: Path, reader: Site) -> tuple[Matrix, list[str]]:
    assert model.schema.indices
    (first, stop), matrix = model.schema.indices, read_libsvm(path, reader.encoding)[1]
    has_zero, shifts = bool((matrix.indices == 0).any()), model.settings.zero_based
    if shifted := bool(shifts and (has_zero or model.settings.counts_from_zero(reader.name))):
        matrix = from_one(matrix)
    start = 0 if shifted else first
    if model.schema.version > 1 and (
        has_zero if start else matrix.shape[1] == stop + 1 and not has_zero
    ):
        raise InputError(
            f"The model's LIBSVM indices start at {start}, and this file's seem to start at "
            f"{1 - start}. Number the features as the sites did."
        )
    doubt = (
        "The sites' LIBSVM indices start at 0, and no row here has index 0. Check the numbering."
    )
    doubtful = not (start or has_zero) and matrix.shape[0] >= _MANY_ROWS
    return model.design.indexed_matrix(matrix), [doubt] * doubtful
