"""Cells as numbers and levels. Each is read by itself and the codebook, and none is an error."""

from collections.abc import Callable, Iterable
from math import nan

import numpy as np

from tersefed_core.arrays import Array
from tersefed_core.tables.private.lines import Lines
from tersefed_core.tables.private.study import Study
from tersefed_core.tables.read.levels import ABSENT
from tersefed_core.tables.read.numerals import is_blank, parse_number
from tersefed_core.tables.read.quantities import without_unit
from tersefed_core.tables.read.spellings import Vocabulary
from tersefed_core.tables.spelling import tidy


class Values:
    """Reads one site's columns. A typed file's empty cell has no text, and is read as ""."""

    def __init__(self, lines: Lines, study: Study, site: str) -> None:
        self._lines, self._study, self._site = lines, study, site

    def numbers(self, name: str) -> Array:
        """NaN for whatever is no number."""
        cells, unit = self._lines.columns[name], self._study.entry(name, self._site).unit
        cells = without_unit(cells, unit) if unit else cells
        changes = self._changes(name)
        changed, by_value = _finder(changes), {parse_number(old): old for old in changes}

        def number(text: str) -> float:
            commas = self._lines.decimal_commas and "," in text
            value = parse_number(text, self._study.settings.decimal or ("," if commas else "."))
            old = None if value is None else by_value.get(value)
            if (old := old or changed(text, cells.labels.get(text))) is not None:
                value = parse_number(changes[old])
            return nan if value is None else value

        return np.take([*map(number, [*cells.texts, ""])], cells.codes)

    def levels(self, name: str) -> Array:
        """Places among the codebook's levels: one past them for any other, and else ABSENT."""
        cells, changes = self._lines.columns[name], self._changes(name)
        places = {level: place for place, level in enumerate(self._study.levels(name))}
        changed, declared = _finder(changes), _finder(places)

        def place(text: str) -> int:
            label = cells.labels.get(text)
            if (old := changed(text, label)) is not None:
                text, label = changes[old], None
            if level := declared(label, text):
                return places[level]
            return ABSENT if is_blank(text) else len(places)

        return np.take([*map(place, [*cells.texts, ""])], cells.codes)

    def _changes(self, name: str) -> dict[str, str]:
        """The job's recodes and its codes for a missing value, as one step."""
        study = self._study
        codes = {*map(tidy, study.settings.missing_codes(name, study.names))} - {
            *study.levels(name)
        }
        recode = study.entry(name, self._site).recode.items()
        changes = {tidy(old): "" if tidy(new) in codes else new for old, new in recode}
        return dict.fromkeys(sorted(codes), "") | changes


def _finder(names: Iterable[str]) -> Callable[..., str | None]:
    """Gives the one of `names` that a cell spells, by its text or its label, if any."""
    known = Vocabulary(names)

    def find(*texts: str | None) -> str | None:
        spellings = [tidy(text) for text in texts if text is not None] if known.names else []
        found = (Vocabulary([own]).counterpart(own, known) for own in spellings)
        return next((name for name in found if name is not None), None)

    return find
