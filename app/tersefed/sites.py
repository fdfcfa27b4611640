"""From what the user gave as data to a list of named sites."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tersefed_core.errors import InputError
from tersefed_core.tasks.task import Site, numbered_names

if TYPE_CHECKING:
    from tersefed_core.tables.read.frames import Frame

Table: TypeAlias = "str | Path | Frame"
Data: TypeAlias = "Table | Sequence[Table] | Mapping[str, Table]"
_COMPRESSED = (".gz", ".bz2")


def name_files(data: "Data | None", scratch: Path | None = None) -> dict[str, Path]:
    """Each file under its site's name: its stem, or as much more as tells the files apart.

    Frames are taken only where there is a `scratch` folder to save them in.
    """
    given = list(data.values() if isinstance(data, Mapping) else _listed(data))
    names = numbered_names(len(given))
    paths = [_path(own, scratch and scratch / name) for own, name in zip(given, names, strict=True)]
    if isinstance(data, Mapping):
        files = dict(zip(map(str, data), paths, strict=True))
    else:
        for path, count in Counter(path.resolve() for path in paths).items():
            if count > 1:
                raise InputError(f"{path.name} is given {count} times. Give each site's file once.")
        files = dict(zip(_distinct_names(paths), paths, strict=True))
    for path in files.values():
        if not path.exists():
            raise InputError(f"There is no file {path}. Check the path given as data.")
    return files


def _listed(data: object) -> Iterable[object]:
    if isinstance(data, Sequence | Set | ValuesView | Iterator) and not isinstance(data, str):
        return data
    return [] if data is None else [data]


def _path(given: object, stem: Path | None) -> Path:
    if isinstance(given, str | os.PathLike):
        return Path(given)
    from tersefed_core.tables.read.frames import SNAPSHOT, columns_of, is_frame, save_columns

    if stem is None or not is_frame(given):
        raise InputError(
            f"data takes the paths of files, but got {type(given).__name__}. Save each site's data "
            "to a file, or load it inside your own task. A job on tables also takes data frames."
        )
    save_columns(columns_of(given), path := stem.with_suffix(SNAPSHOT))
    return path


def _distinct_names(paths: list[Path]) -> list[str]:
    options = [
        (
            Path(path.stem).stem if path.suffix.lower() in _COMPRESSED else path.stem,
            path.name,
            f"{path.resolve().parent.name}/{path.stem}",
            f"{path.stem}-{number}",
        )
        for number, path in enumerate(paths, 1)
    ]
    taken = Counter(name for names in options for name in set(names))
    return [next((name for name in names if taken[name] == 1), names[-1]) for names in options]


def sites_of_files(files: Mapping[str, Path], owner: Site) -> list[Site]:
    """`owner` holds the settings that all sites share."""
    return [
        replace(owner, name=name, data=path, index=index, count=len(files))
        for index, (name, path) in enumerate(files.items())
    ]


def sites_of_parts(path: Path | None, count: int, owner: Site) -> list[Site]:
    """For a user's task, which takes its own part of one data set."""
    return [
        replace(owner, name=name, data=path, index=index, count=count)
        for index, name in enumerate(numbered_names(count))
    ]
