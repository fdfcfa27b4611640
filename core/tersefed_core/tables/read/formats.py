"""Opens a file by what its name says that it is."""

import codecs
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from tersefed_core.errors import InputError
from tersefed_core.memory import safe_share
from tersefed_core.tables.read.delimited import read_delimited
from tersefed_core.tables.read.frames import SNAPSHOT, load_columns
from tersefed_core.tables.read.header import Hints
from tersefed_core.tables.read.packages import PACKAGES, read_package
from tersefed_core.tables.read.parquet import PARQUET, Parquet
from tersefed_core.tables.read.source import Source
from tersefed_core.tables.read.workbook import WORKBOOKS, read_workbook
from tersefed_core.tasks.task import Site
from tersefed_core.unpacking import PACKED, open_limited

_NOT_READ = {
    suffix: name
    for name, suffixes in {
        "R's own format": ".rds .rdata .rda",
        "JSON": ".json .jsonl .ndjson",
        "XML or HTML": ".xml .html .htm",
        "Arrow or Feather": ".arrow .feather .ipc",
        "ORC or Avro": ".orc .avro",
        "HDF5 or NetCDF": ".h5 .hdf5 .hdf .nc",
        "MATLAB's own format": ".mat",
        "NumPy's own format": ".npy .npz",
        "a Python pickle": ".pkl .pickle",
        "a database": ".db .sqlite .sqlite3 .duckdb .mdb .accdb .dbf",
        "Apple Numbers": ".numbers",
        "JMP, Minitab or Weka": ".jmp .mtw .mpx .arff",
        "a document": ".pdf .doc .docx .odt .rtf",
        "an archive": ".zip .7z .rar .tar .tgz .xz .zst",
    }.items()
    for suffix in suffixes.split()
}
_TYPED = {SNAPSHOT, *PARQUET, *WORKBOOKS, *PACKAGES}


def is_text(path: Path) -> bool:
    return path.suffix.lower() not in _TYPED


@contextmanager
def open_source(path: Path, owner: Site, hints: Hints) -> Iterator[Source]:
    suffix = path.suffix.lower()
    if suffix == SNAPSHOT:
        yield load_columns(path)
    elif suffix in PARQUET:
        yield Parquet(path)
    elif suffix in WORKBOOKS:
        yield read_workbook(path, hints, owner.sheet, owner.max_memory)
    elif suffix in PACKAGES:
        yield read_package(path, owner.encoding)
    else:
        with open_text(path, owner.encoding, owner.max_memory) as file:
            yield read_delimited(file, hints)


@contextmanager
def open_text(path: Path, encoding: str | None, memory: int | None = None) -> Iterator[TextIO]:
    """`memory` is the most that the job may hold."""
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise InputError(f"Unknown --encoding '{encoding}'. Try cp1252 or utf-16.") from None
    if path.is_dir():
        raise InputError(
            "Its data is a folder, but a table must be one file. Give each site the path of its "
            "own file."
        )
    suffix = (Path(path.stem) if path.suffix.lower() in PACKED else path).suffix.lower()
    if suffix in _TYPED:
        raise InputError(f"A packed {suffix} file is not read. Unpack it.")
    if suffix in _NOT_READ:
        raise InputError(
            f"The file is {_NOT_READ[suffix]} ({suffix}), which tersefed does not read. Give the "
            "table as CSV, Parquet, Excel, Stata, SPSS or SAS."
        )
    try:
        with open_limited(path, memory or safe_share()) as file:
            yield io.TextIOWrapper(file, encoding or "utf-8-sig", newline="")
    except UnicodeError:
        raise InputError(
            f"The file is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding "
            "with --encoding, such as cp1252 or utf-16. If it is no text at all, give it the "
            "ending of its format, such as .xlsx, .parquet or .dta."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, or not what its name says"
        raise InputError(f"The file cannot be read: {reason}.", str(error)) from None
