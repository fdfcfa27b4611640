"""Applies a model to a file: one prediction for each row, in the file's order."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError, suggest
from tersefed_core.tasks.tables.encode import Matrix, Rows, encode_features
from tersefed_core.tasks.tables.fitted.model import Model
from tersefed_core.tasks.tables.losses import loss_of
from tersefed_core.tasks.tables.reading.cells import Levels, Values
from tersefed_core.tasks.tables.reading.files import open_grid
from tersefed_core.tasks.tables.reading.header import Hints, NamesError
from tersefed_core.tasks.tables.reading.libsvm import is_libsvm, read_libsvm
from tersefed_core.tasks.tables.reading.spelling import fold
from tersefed_core.tasks.tables.reading.table import hints_of, locate
from tersefed_core.tasks.tables.schema import Column

log = logging.getLogger("tersefed.predict")


def predict(
    model: Model, path: Path, site: str | None, encoding: str | None, keep: Sequence[str]
) -> dict[str, Array]:
    """The file's columns that are named in `keep`, as text, and then the predictions."""
    schema = model.schema
    if site is not None and not (schema.site_intercepts and site in schema.sites):
        hint = suggest(site, schema.sites) if schema.site_intercepts else "Leave the site out."
        raise InputError(f"The model has no intercept for a site '{site}'. {hint}")
    if is_libsvm(path, encoding) != bool(schema.indices):
        form = "LIBSVM" if schema.indices else "a table with named columns"
        raise InputError(f"The model's data was {form}, and this file is not. Give one that is.")
    if schema.indices:
        if keep:
            raise InputError("A LIBSVM file has no named columns to keep. Leave out --keep.")
        matrix = read_libsvm(path, encoding)[1]
        features = encode_features(schema, {}, matrix, slice(None), matrix.shape[0])
        return _apply(model, features, site)
    hints = hints_of(model.spec, *(column.name for column in schema.columns))
    try:
        features = _features(model, path, encoding, hints)
    except NamesError as error:
        others = [name for name in hints.header or () if fold(name) != fold(schema.target.name)]
        if error.width != len(others):
            raise InputError("The file has no header, or not the model's. Add one.") from None
        hints = replace(hints, header=others)
        features = _features(model, path, encoding, hints)
    predictions = _apply(model, features, site)
    kept = _kept(path, encoding, hints, keep) if keep else {}
    if twice := kept.keys() & predictions:
        raise InputError(f"The output has a column '{min(twice)}' of its own. Rename the file's.")
    return kept | predictions


def _apply(model: Model, features: Matrix, site: str | None) -> dict[str, Array]:
    schema = model.schema
    scores = Rows(features, np.empty(0)).scores(model.tensors["weights"])
    if schema.form == "auc":
        return {"score": scores[0]}
    scores += (schema.intercept_mix(site) @ model.tensors["intercepts"])[:, None]
    means = loss_of(schema).mean(scores)
    if not schema.labels:
        return {"prediction": means[0] * schema.target.scale + schema.target.mean}
    if schema.outputs == 1:
        means = np.vstack([loss_of(schema).mean(-scores), means])
    chances = {f"p_{label}": own for label, own in zip(schema.labels, means, strict=True)}
    return {"prediction": np.array(schema.labels, object)[means.argmax(axis=0)]} | chances


def _kept(path: Path, encoding: str | None, hints: Hints, keep: Sequence[str]) -> dict[str, Array]:
    with open_grid(path, encoding, replace(hints, as_text=True)) as grid:
        cells: dict[int, list[str]] = {place: [] for place in locate(grid.header, list(keep))}
        for chunk in grid.chunks():
            for place, own in cells.items():
                own += map(str.strip, chunk[place])
    return {grid.header.names[place]: np.array(own, object) for place, own in cells.items()}


def _features(model: Model, path: Path, encoding: str | None, hints: Hints) -> Matrix:
    schema, columns = model.schema, dict[str, Values]()
    with open_grid(path, encoding, hints) as grid:
        places = locate(grid.header, [column.name for column in schema.columns])
        read = grid.read(places)
    for column, place in zip(schema.columns, places, strict=True):
        cells = read.pop(place).without(model.spec.missing_codes(column.name))
        if column.levels is None:
            columns[fold(column.name)] = cells.as_numbers("empty the cell")
        else:
            columns[fold(column.name)] = levels = cells.as_levels()
            _mention_unseen(column, levels)
    return encode_features(schema, columns, None, slice(None), len(cells.numbers))


def _mention_unseen(column: Column, levels: Levels) -> None:
    known = [*(column.levels or ()), *filter(None, [column.reference])]
    if count := np.count_nonzero(levels.translate(known, unknown=-1, missing=0) < 0):
        log.warning(
            "Rows whose '%s' is a category that the model does not know: %s.", column.name, count
        )
