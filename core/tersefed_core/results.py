"""The result folder: the record, the model, its tables, and their checksums."""

import csv
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from tersefed_core.coordinator.instructions import Row
from tersefed_core.coordinator.record import RESULT_FORMAT, Outcome
from tersefed_core.csv_text import as_text, write_columns
from tersefed_core.documents import Document
from tersefed_core.errors import DamagedError, InputError, too_new
from tersefed_core.files import file_checksum, sync_file, sync_folder, writing_to

RECORD, MODEL, CURVE = "result.json", "model.safetensors", "metrics.csv"
COEFFICIENTS, REPORT, CHECKSUMS = "coefficients.csv", "report.html", "SHA256SUMS"
FILES = (MODEL, COEFFICIENTS, CURVE, CHECKSUMS, RECORD)
"""The files in the order of writing, so that a folder with a result.json is whole."""
MODEL_FORMAT = 1
_ASIDE = ".tersefed"
"""It goes before the suffix of a file whose usual name the user's own file has."""
_STAGING = ".writing-"
MAX_LISTED = 250_000
"""A table's model with more parameters gets no coefficients.csv."""

COUNTS = ("round", "bytes_up", "bytes_down", "bytes_float32")
COLUMNS = ("round", "seconds", "residual", "loss", *COUNTS[1:], "operator_calls")
CurvePoint = dict[str, float | None]
"""The COLUMNS, and any of the task's metrics that were measured in that round."""


def curve_point(row: Row) -> CurvePoint:
    return {column: getattr(row, column) for column in COLUMNS}


def write_curve(file: TextIO, points: Iterable[CurvePoint], metrics: Iterable[str]) -> None:
    columns = list(dict.fromkeys([*COLUMNS, *metrics]))
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(as_text, columns))
    writer.writerows([point.get(column) for column in columns] for point in points)


def save_model(model: Document, path: Path) -> None:
    Document({"format": MODEL_FORMAT} | model.fields, model.arrays).save(path)


def load_model(path: Path) -> Document:
    try:
        model = Document.load(path, MODEL_FORMAT)
    except OSError:
        raise InputError(
            f"{path} is missing or is not a tersefed model. Export it again."
        ) from None
    except DamagedError:
        raise DamagedError(
            f"{path} is damaged or is not a tersefed model. Export it again."
        ) from None
    model.fields.pop("format", None)
    return model


def check_vacant(folder: Path, overwrite: bool, files: Sequence[str] = FILES) -> None:
    """Call it before the work, so that no result is computed and then has nowhere to go."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write a result under {nearest}. Name another folder.")
    if not overwrite and any((folder / name).exists() for name in files):
        raise InputError(
            f"{folder} already holds a result. Name another folder, or add --overwrite."
        )


@contextmanager
def staged(folder: Path, overwrite: bool, files: Sequence[str] = FILES) -> Iterator[Path]:
    """A scratch folder whose files replace the result in `folder` once all are written."""
    check_vacant(folder, overwrite, files)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for left_by_a_kill in folder.glob(f"{_STAGING}*"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=_STAGING) as name:
            scratch = Path(name)
            yield scratch
            written = [file for file in files if (scratch / file).exists()]
            for file in written:
                sync_file(scratch / file)
            for file in reversed(files):
                (folder / file).unlink(missing_ok=True)
            for file in written:
                (scratch / file).replace(folder / file)
        sync_folder(folder)


def write_result(
    folder: Path, outcome: Outcome, curve: list[CurvePoint], overwrite: bool
) -> dict[str, str]:
    """Returns the name that each of the further files got, by its usual one."""
    check_vacant(folder, overwrite)
    texts = further_files(outcome)
    with writing_to(folder):
        earlier = _earlier_files(folder, texts) if overwrite else []
        names = {name: name if _is_free(folder, name, earlier) else _aside(name) for name in texts}
    files = list(dict.fromkeys([*FILES[:-2], *earlier, *names.values(), *FILES[-2:]]))
    with staged(folder, True, files) as scratch:
        if outcome.model:
            save_model(outcome.model, scratch / MODEL)
            if lists_coefficients(outcome):
                with (scratch / COEFFICIENTS).open("w", encoding="utf-8", newline="") as file:
                    write_coefficients(outcome.model, file)
        for name, text in texts.items():
            (scratch / names[name]).write_bytes(text.encode(errors="replace"))
        with (scratch / CURVE).open("w", encoding="utf-8", newline="") as file:
            write_curve(file, curve, (name for point in curve for name in point))
        (scratch / RECORD).write_text(json.dumps(outcome.record, indent=2) + "\n", "utf-8")
        lines = [f"{file_checksum(path)}  {path.name}\n" for path in sorted(scratch.iterdir())]
        (scratch / CHECKSUMS).write_bytes("".join(lines).encode())
    return names


def lists_coefficients(outcome: Outcome) -> bool:
    from tersefed_core.tables.exhibits import has_coefficients

    model, size = outcome.model, outcome.record["parameters"] or 0
    return model is not None and has_coefficients(model) and size <= MAX_LISTED


def write_coefficients(model: Document, file: TextIO) -> None:
    from tersefed_core.tables.report.coefficients import coefficient_table

    write_columns(file, coefficient_table(model))


def further_files(outcome: Outcome) -> dict[str, str]:
    """By name, the text of a table's report and of its exhibits."""
    from tersefed_core.tables.exhibits import is_table

    if not (outcome.model and is_table(outcome.model)):
        return {}
    from tersefed_core.tables.page.analysis import Analysis
    from tersefed_core.tables.page.page import render

    analysis = Analysis(outcome.record, outcome.model, lists_coefficients(outcome))
    return {REPORT: render(analysis), **_exhibit_files(outcome.model)}


def _exhibit_files(model: Document) -> dict[str, str]:
    from tersefed_core.tables.exhibits import exhibits_of

    return {f"{name}.csv": exhibit.csv() for name, exhibit in exhibits_of(model).items()}


def _earlier_files(folder: Path, texts: dict[str, str]) -> list[str]:
    """The further files of the result that is there.

    A user's data may well be called survival.csv, so ours must also begin as we write them.
    """
    from tersefed_core.tables.page import FIRST_LINE

    texts = {REPORT: FIRST_LINE} | texts
    with suppress(InputError, DamagedError):
        if any(path.name not in FILES for path in folder.glob("*.csv")):  # a model may be vast
            texts = texts | _exhibit_files(load_model(folder / MODEL))
    ours = [name for name, text in texts.items() if _begins_as(folder / name, text)]
    return [*ours, *(name for name in map(_aside, texts) if (folder / name).is_file())]


def _begins_as(path: Path, text: str) -> bool:
    line = text.partition("\n")[0].encode(errors="replace")
    with suppress(OSError), path.open("rb") as file:
        return file.readline(len(line) + 2).rstrip(b"\r\n") == line
    return False


def _is_free(folder: Path, name: str, earlier: list[str]) -> bool:
    return name not in FILES and (name in earlier or not os.path.lexists(folder / name))


def _aside(name: str) -> str:
    return name.replace(".", f"{_ASIDE}.")


def read_result(folder: Path) -> tuple[Outcome, list[CurvePoint]]:
    try:
        record = json.loads((folder / RECORD).read_text("utf-8"))
        _check_format(record["format"], RESULT_FORMAT, folder)
        _check_sums(folder)
        curve = _read_curve(folder / CURVE) if (folder / CURVE).exists() else []
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder} holds no readable result. Give the folder that --out wrote."
        ) from None
    has_model = record["parameters"] or (folder / MODEL).exists()
    return Outcome(record, load_model(folder / MODEL) if has_model else None), curve


def _check_sums(folder: Path) -> None:
    """Of the files that are read. A folder may lack the list, as one of an earlier version does."""
    if not (folder / CHECKSUMS).exists():
        return
    lines = (folder / CHECKSUMS).read_text("utf-8", "replace").splitlines()
    for path in (folder / name for name in (RECORD, MODEL, CURVE)):
        if path.exists() and f"{file_checksum(path)}  {path.name}" not in lines:
            raise DamagedError(
                f"{path} is damaged: it does not match {CHECKSUMS}. Export the run again, or "
                f"delete {CHECKSUMS} if the file was changed on purpose."
            )


def _read_curve(path: Path) -> list[CurvePoint]:
    with path.open(encoding="utf-8", newline="") as file:
        return [
            {
                name: (int if name in COUNTS else float)(cell) if cell else None
                for name, cell in row.items()
                if cell or name in COLUMNS
            }
            for row in csv.DictReader(file)
        ]


def _check_format(found: int, known: int, path: Path) -> None:
    if found > known:
        raise too_new(f"{path} (format {found})")
