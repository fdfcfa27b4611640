"""The files of Stata, SPSS and SAS, through pyreadstat, with their labels and missing codes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tersefed_core.errors import InputError
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.frames import as_text
from tersefed_core.tables.read.source import InMemory

PACKAGES = {
    ".dta": ("Stata", "read_dta"),
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".por": ("SPSS", "read_por"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS", "read_xport"),
}


def read_package(path: Path, encoding: str | None) -> InMemory:
    form, reader = PACKAGES[path.suffix.lower()]
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f'{form} files need pyreadstat. Install it with: pip install "tersefed[stats]"'
        ) from None
    options = {"encoding": encoding} if encoding and reader != "read_por" else {}
    try:
        # By default it blanks the codes that the file declares missing.
        columns, about = getattr(pyreadstat, reader)(path, output_format="dict", **options)
        labels = about.variable_value_labels
        if form == "SAS" and (catalog := _catalog_beside(path)):
            formats = pyreadstat.read_sas7bcat(catalog, output_format="dict")[1].value_labels
            used = about.original_variable_types
            labels = {name: formats.get((used[name] or "").rstrip(".0123456789")) for name in used}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OSError) as error:
        raise InputError(
            f"The file cannot be read as {form}'s. Save it again, or name its --encoding.",
            str(error),
        ) from None
    types = about.readstat_variable_types
    return InMemory(form, [_cells(n, columns[n], types[n], labels.get(n) or {}) for n in columns])


def _catalog_beside(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own."""
    places = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
    return next(filter(Path.exists, places), None)


def _cells(name: str, values: Sequence[Any], kind: str, labels: Mapping[Any, str]) -> Cells:
    if isinstance(next((value for value in values if value is not None), 0), int | float):
        cells = Cells.of_numbers(name, np.array(values, np.float32 if kind == "float" else float))
    else:
        cells = Cells.of_texts(name, map(as_text, values))
    if not labels:
        return cells
    codes = sorted(labels, key=lambda code: (isinstance(code, str), code))
    return replace(cells.spelled(), labels={as_text(code): labels[code] for code in codes})
