"""A first codebook, from a sample or a dummy file."""

import json
from math import ceil, floor, log10
from textwrap import wrap

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.errors import InputError, printable
from tersefed_core.tables.local_data import read
from tersefed_core.tables.read.levels import Levels
from tersefed_core.tables.read.table import RawColumn
from tersefed_core.tables.schema.kinds import settle
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tables.spelling import as_key
from tersefed_core.tasks.task import Site

WARNING = (
    "The codebook is public: every site, the coordinator and the model's readers see it, and no "
    "noise covers it. Draft it from a dummy file or a public sample, never from secret rows. "
    "Then correct each range and list of levels from what you know of the study."
)
_MOST_LEVELS = 50


def draft(site: Site, settings: TableSettings) -> str:
    """The [task.columns] section as TOML."""
    table = read(settings, site)
    if table.sparse is not None:
        raise InputError("A LIBSVM file has no named columns. Give a table with a header.")
    lines = [_line(column, True) for column in table.columns]
    lines += [_line(table.target, False)] if table.target else []
    warning = wrap(WARNING, 100, initial_indent="# ", subsequent_indent="# ")
    return "\n".join(["", *warning, "[task.columns]", *lines, ""])


def _line(column: RawColumn, is_feature: bool) -> str:
    key = as_key(column.cells.name)
    try:
        values = settle(column).values
    except InputError as error:
        return f"# {key} is left out. {printable(str(error))}"
    if isinstance(values, Levels) and 0 < len(values.names) <= _MOST_LEVELS:
        return f"{key} = {{ levels = [{', '.join(map(_quoted, values.names))}] }}"
    if isinstance(values, np.ndarray) and not np.isnan(values).all():
        # As a number, a rare flag would be scaled up, and its noise with it.
        if is_feature and np.isin(values[~np.isnan(values)], (0, 1)).all():
            return f'{key} = {{ levels = ["0", "1"] }}'
        return "{} = {{ range = [{:.12g}, {:.12g}] }}".format(key, *_rounded_out(values))
    return f"# {key} is left out, as it is empty or has too many different values."


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _rounded_out(values: Array) -> tuple[float, float]:
    """Round numbers, as the least and the greatest value are each one row's own."""
    low, high = np.nanmin(values), np.nanmax(values)
    unit = 10.0 ** floor(log10(high - low or abs(high) or 1))
    return floor(low / unit) * unit, max(ceil(high / unit), floor(low / unit) + 1) * unit
