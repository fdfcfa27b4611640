"""Text without what cannot be seen, and columns found by name in any letter case."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache


def tidy(text: str) -> str:
    """With single spaces, composed accents, and no characters that cannot be seen."""
    text = " ".join(text.split())
    if not text.isprintable():
        return tidy("".join(filter(str.isprintable, text)))
    return unicodedata.normalize("NFC", text)


@lru_cache(maxsize=1 << 15)
def fold(name: str) -> str:
    """With letter case and spacing taken out."""
    return tidy(unicodedata.normalize("NFKC", name)).casefold()


def as_key(name: str) -> str:
    """As a job's file spells it: in quotes, unless TOML lets it stand bare."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


class Names:
    """Columns' names. Letter case matters only where two of them differ in nothing else."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._places = defaultdict(list)
        for place, name in enumerate(self.names):
            if name:
                self._places[fold(name)].append(place)

    def alike(self, name: str) -> list[int]:
        """The places of the name in any letter case."""
        return self._places.get(fold(name), [])

    def find(self, name: str) -> list[int]:
        """The places of the name as it is spelled, or else in any letter case."""
        alike = self.alike(name)
        return [place for place in alike if self.names[place] == tidy(name)] or alike

    def spelling(self, name: str) -> str:
        """As these names have it, if they do."""
        return next((self.names[place] for place in self.find(name)), name)

    def means(self, written: str, column: str) -> bool:
        """Whether a job that has `written` speaks of `column`, which is one of these names."""
        return any(self.names[place] == column for place in self.find(written))
