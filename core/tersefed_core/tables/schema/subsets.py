"""Two results on nearly the same rows give the few other rows away, so a site refuses such subsets.

A daemon remembers each subset as its `where`, with the keys that say how to read its columns. It
applies them to the file as that is now. So nothing on disk rests on a row, and the file may be
sorted anew or grow.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from tersefed_core.arrays import Array
from tersefed_core.documents import Document
from tersefed_core.errors import DamagedError, InputError, too_new
from tersefed_core.files import replacing
from tersefed_core.tables.notation.functions import columns_in
from tersefed_core.tables.notation.keys import read_expression
from tersefed_core.tables.read.levels import Levels
from tersefed_core.tables.read.table import read_named
from tersefed_core.tables.schema.inputs import Inputs
from tersefed_core.tables.settings import EVERY_COLUMN, TableSettings
from tersefed_core.tables.spelling import fold
from tersefed_core.tasks.task import Site

log = logging.getLogger("tersefed.site")

FILE, FORMAT = "subsets.json", 1
MAX_SUBSETS, MAX_BYTES = 2000, 1 << 22
Subset = dict[str, Any]


def admit(
    settings: TableSettings, site: Site, inputs: Inputs, inside: Array, usable: Sequence[Array]
) -> None:
    """Raises an InputError, or else the subset is on disk.

    Rows that the job cannot use hide nobody, so it compares within each set of `usable` ones too.
    """

    def is_near(other: Array | bool) -> bool:
        differ = inside != other
        counts = (np.count_nonzero(differ & among) for among in (True, *usable))
        return any(0 < count < site.floor.min_rows for count in counts)

    few = f"by fewer usable rows than its floor of {site.floor.min_rows} (--min-rows)"
    if is_near(True):
        raise InputError(
            f"The rows of task.where differ from its whole table's {few}, so two results would "
            "give those rows away. Remove task.where, or make it leave out more."
        )
    if site.state is None:
        return
    path, own = site.state / FILE, _subset(settings, inputs)
    try:
        with FileLock(path.with_suffix(".lock"), mode=0o600):
            known = _load(path)
            # Only the earlier ones count, so a subset that was allowed stays so.
            for earlier, rows in _apply(known[: known.index(own)] if own in known else known, site):
                if len(rows) == len(inside) and is_near(rows):
                    raise InputError(
                        f"The rows of task.where differ from an earlier job's {few}, so the two "
                        "results would give those rows away. Select the same rows, or make the "
                        "two selections differ by more.",
                        f"The earlier job had where = {earlier!r:.200}.",
                    )
            if own not in known:
                _save(path, [*known, own])
    except OSError as error:
        raise InputError(
            "It cannot save which rows the job uses, so it sends nothing. Its owner should check "
            "that the state folder is writable and has free space.",
            f"Cannot write to the state folder: {error}",
        ) from None


def _subset(settings: TableSettings, inputs: Inputs) -> Subset:
    assert settings.condition
    names = columns_in(settings.condition)
    keys = settings.model_dump(mode="json", exclude_defaults=True)
    folded = {EVERY_COLUMN, *map(fold, names)}
    reading: dict[str, Any] = {
        key: keys[key] for key in ("header", "sheet", "decimal") if key in keys
    }
    for key in ("columns", "missing"):
        reading[key] = {
            name: own for name, own in keys.get(key, {}).items() if fold(name) in folded
        }
    typed = filter(None, map(inputs.column, names))
    reading["categorical"] = [own.name for own in typed if isinstance(own.values, Levels)]
    return {"where": settings.where, "reading": reading}


def _apply(subsets: list[Subset], site: Site) -> Iterator[tuple[str, Array]]:
    """Each one's rows. The file is read once for those that read it alike."""
    alike = defaultdict(list)
    for own in subsets:
        alike[json.dumps(own["reading"], sort_keys=True)].append(own["where"])
    for reading, wheres in alike.items():
        yield from _rows(json.loads(reading), wheres, site)


def _rows(reading: dict[str, Any], wheres: list[str], site: Site) -> Iterator[tuple[str, Array]]:
    settings = TableSettings.model_validate(reading | {"kind": "describe"})
    conditions = list(map(read_expression, wheres))
    try:
        columns = read_named(site, settings, columns_in(*conditions))
        inputs = Inputs(columns, (), len(columns[0].cells))
        for where, condition in zip(wheres, conditions, strict=True):
            yield where, inputs.holds(condition)
    except InputError as error:
        if len(wheres) == 1:
            log.warning("The earlier subset %.200r no longer fits the file: %s", wheres[0], error)
            return
        for half in (wheres[: len(wheres) // 2], wheres[len(wheres) // 2 :]):
            yield from _rows(reading, half, site)


def _load(path: Path) -> list[Subset]:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise too_new(f"the site's {FILE}")
        if stored["checksum"] != _checksum(stored["subsets"]):
            raise ValueError
        return list(stored["subsets"])
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError):
        raise DamagedError(
            f"The site's {FILE} is damaged or unreadable, so its earlier subsets are unknown. Its "
            "owner should put the latest copy back into the state folder."
        ) from None


def _save(path: Path, subsets: list[Subset]) -> None:
    text = json.dumps(
        {"format": FORMAT, "subsets": subsets, "checksum": _checksum(subsets)}, indent=1
    )
    if len(subsets) > MAX_SUBSETS or len(text) > MAX_BYTES:
        raise InputError(
            "It remembers as many subsets as it can, so it takes no new task.where. Use an earlier "
            f"one, or ask its owner to remove {FILE} from the state folder."
        )
    with replacing(path) as scratch:
        scratch.write_text(text)


def _checksum(subsets: object) -> str:
    return Document({"subsets": subsets}).checksum()
