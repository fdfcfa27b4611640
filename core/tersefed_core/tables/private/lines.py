"""The job's columns of a site's file. Only the header decides how a row is read.

The usual reader weighs many rows to find a separator or a decimal mark, and stops at a doubtful
cell. Either would tell of a row.
"""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from tersefed_core.errors import listing
from tersefed_core.privacy.errors import PublicError
from tersefed_core.tables.private.study import Study
from tersefed_core.tables.read.cells import Cells
from tersefed_core.tables.read.formats import is_text, open_source, open_text
from tersefed_core.tables.read.header import Header, Hints, Row, name_columns
from tersefed_core.tables.read.numerals import parse_number
from tersefed_core.tables.read.table import excluded_places, study_names
from tersefed_core.tables.read.workbook import WORKBOOKS
from tersefed_core.tasks.task import Site

_SEPARATORS = ",;\t| "


@dataclass(frozen=True)
class Lines:
    columns: dict[str, Cells]
    decimal_commas: bool = False
    """Whether the header has semicolons, so that 1,234 is taken to have a decimal comma."""
    misshapen: int = 0
    """Lines that have too few cells or too many."""


def read_lines(study: Study, site: Site) -> Lines:
    if site.data is None:
        raise PublicError("The job needs a table. Start the worker with --data FILE.")
    if site.data.suffix.lower() in WORKBOOKS:
        raise PublicError(
            "A private job cannot read a workbook, in which one row can change how others are "
            "read. Save the sheet as CSV."
        )
    if not is_text(site.data):
        with open_source(site.data, site, Hints()) as source:
            places = _places(source.header, study, site)
            cells = source.read(places.values(), places.values())
        return Lines({name: cells[place].spelled() for name, place in places.items()})
    with open_text(site.data, site.encoding, site.max_memory) as file:
        assert isinstance(file, io.TextIOWrapper)
        file.reconfigure(errors="replace")
        return _read_text(filter(str.strip, file), study, site)


def _read_text(lines: Iterator[str], study: Study, site: Site) -> Lines:
    """Only the first line can be the header, and only if it holds no number.

    Were it sought by the job's names, a job could guess at a row's cells, and see from whether it
    is refused if they are there. That would cost it no ε.
    """
    first = next(lines, "")
    separator = max(_SEPARATORS[:-1], key=lambda own: len(_split(first, own)))
    separator = separator if len(_split(first, separator)) > 1 else " "
    row, given = _split(first, separator), study.settings.header
    is_header = all(parse_number(cell, mark) is None for cell in row for mark in ".,")
    header = Header(name_columns(row if is_header else []), row)
    if given and _lacking(header, study, site):
        lines = chain([first] if first else [], lines)
        return _rows(lines, Header(name_columns(given), None), _SEPARATORS, study, site)
    return _rows(lines, header, separator, study, site)


def _rows(lines: Iterator[str], header: Header, separators: str, study: Study, site: Site) -> Lines:
    """A line is a row. With no header, each has the first separator that gives it its cells."""
    places, width = _places(header, study, site), len(header.names)
    columns: dict[str, list[str]] = {name: [] for name in places}
    texts: dict[str, str] = {}  # one copy of each
    misshapen = 0
    for line in lines:
        for separator in separators:
            row = _split(line, separator)
            if len(row) >= width and not "".join(row[width:]).strip():
                for name, place in places.items():
                    columns[name].append(texts.setdefault(row[place], row[place]))
                break
        else:
            misshapen += 1
    cells = {name: Cells.of_texts(name, own) for name, own in columns.items()}
    return Lines(cells, separators == ";", misshapen)


def _split(line: str, separator: str) -> Row:
    line = line.rstrip("\r\n")
    if '"' not in line:
        return line.split(separator if separator != " " else None)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _lacking(header: Header, study: Study, site: Site) -> Sequence[str]:
    names = study_names(header, study.settings, site.name)
    return [name for name in study.columns if len(names.find(name)) != 1]


def _places(header: Header, study: Study, site: Site) -> dict[str, int]:
    if lacking := _lacking(header, study, site):
        # What stands in place of a header might be a row, so the names stay at the site.
        raise PublicError(
            "Its file's header lacks one of the job's columns, or has one twice. In a private job "
            "the header is the first line, and holds no number. Its owner can see which columns "
            "are lacking with `tersefed check FILE --job JOB`.",
            f"The header lacks {listing(map(repr, lacking))}, or has it twice.",
        )
    names, excluded = (
        study_names(header, study.settings, site.name),
        excluded_places(header, site.exclude),
    )
    places = {name: names.find(name)[0] for name in study.columns}
    if barred := [name for name, place in places.items() if place in excluded]:
        raise PublicError(f"The site's owner excludes {listing(barred)}. Take it out of the job.")
    return places
