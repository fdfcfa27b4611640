"""A result as one member may see it: the pooled figures and its own, and no other site's."""

import json
import re
from collections.abc import Callable, Iterable
from itertools import compress
from typing import Any

from tersefed_core.coordinator.record import Record, make_record
from tersefed_core.documents import Document

OTHERS = "(other sites)"
_POOLED = (
    *("format", "name", "status", "bad_input", "method", "method_reason", "privacy", "job"),
    *("rounds", "repeats", "seconds", "residual", "loss", "parameters", "operator_calls"),
    "local_steps",
    *("bytes_up", "bytes_down", "bytes_setup", "bytes_float32_up", "bytes_float32_down", "metrics"),
)
"""The keys of a record that go as they are. A new key stays out until it is named here."""


def took_part(site: str, record: Record) -> bool:
    return site in record["sites"] and site not in record["left_out"]


def record_for(site: str, record: Record, everyone: Iterable[str]) -> Record:
    """A site that takes no part learns only how far the run is."""
    if not took_part(site, record):
        return make_record(record["status"], "", record["job"] | {"name": record["name"]})
    agreement, figures = record["agreement"], record["sites"]
    texts = [record["message"], record["notes"], agreement]
    is_fit = _naming_none_of({*everyone} - {site}, texts)
    sites = {site: figures[site]}
    if others := [own for name, own in figures.items() if name != site]:
        totals = {key: _total(own.get(key) for own in others) for key in figures[site]}
        sites[OTHERS] = totals | {"metrics": {}}
    notes, remarks = ([*filter(is_fit, own["notes"])] for own in (record, agreement))
    withheld = len({*record["notes"], *agreement["notes"]} - {*notes, *remarks})
    tables = [_table(table, is_fit) for table in agreement["tables"] if is_fit(table["title"])]
    return {key: record[key] for key in _POOLED if key in record} | {
        "message": record["message"]
        if is_fit(record["message"])
        else "The message names another site. Ask the operator for it.",
        "sites": sites,
        "left_out": dict.fromkeys(record["left_out"], "the operator can explain"),
        "agreement": {"tables": tables, "notes": remarks},
        "notes": [
            *notes,
            "This is a member's copy, which leaves out the figures of other single "
            f"sites.{_withheld(withheld)}",
        ],
    }


def model_for(site: str, model: Document, everyone: Iterable[str]) -> Document:
    if warnings := model.fields.get("warnings"):
        fit = [*filter(_naming_none_of({*everyone} - {site}, warnings), warnings)]
        fit += [_withheld(len(warnings) - len(fit)).strip()] * (fit != warnings)
        return Document(model.fields | {"warnings": fit}, model.arrays)
    return model


def _table(table: Record, is_fit: Callable[[Any], bool]) -> Record:
    """Sites head its rows or its columns."""
    kept = [*map(is_fit, table["columns"])]
    rows = ([*compress(row, kept)] for row in table["rows"])
    return table | {"columns": [*compress(table["columns"], kept)], "rows": [*filter(is_fit, rows)]}


def _withheld(count: int) -> str:
    return f" Notes that name other sites, and that only the operator has: {count}." * bool(count)


def _naming_none_of(names: Iterable[str], texts: object) -> Callable[[Any], bool]:
    """A test for any part of `texts`."""

    def flat(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    whole = flat(texts)
    found = [re.escape(own) for name in names if (own := flat(name)[1:-1]) in whole]
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(found)})(?!\w)")
    return lambda part: not (found and pattern.search(flat(part)))


def _total(values: Iterable[Any]) -> Any:
    numbers = [*values]
    return sum(numbers) if all(isinstance(own, int | float) for own in numbers) else None
