"""When two spellings are one level.

| They differ in | One level? |
|---|---|
| Spaces, width, or a final full stop | Always |
| The case of an ordinary word: Yes, yes | Always |
| Capitals or a final .0, and one file writes all of its levels so | Between files |
| Anything else: AA and Aa, 250.1 and 250.10, 01 and 1 | Never |
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

from tersefed_core.tables.read.numerals import parse_number, spell
from tersefed_core.tables.spelling import fold, tidy

YES_OR_NO = frozenset(("1", "yes", "y", "true", "t", "0", "no", "n", "false", "f"))
_SHORT_WORDS = frozenset(("no", "y", "n", "m", "f", "ok", "on", "ja", "si", "да", "old", "ill"))
_SHORT_WORDS |= {"off", "dry", "two", "any", "end", "arm", "flu", "pre"}
_CONSONANTS = re.compile("[b-df-hj-np-tv-xz]+")
_SYLLABLE = re.compile(r"(?!.?(.)\1)([^aeiou][aeiou].|[aeiou].[aeiou])")
"""Three letters that can be spoken, as in cat, sea or age, and unlike cde or Baa."""
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
"""From the full-width letters of East Asian keyboards."""
_ACCENTS = re.compile("[\u0300-\u036f]")
_JOINTS = re.compile(r"(?<=[^\W\d])[-_. ]+(?=[^\W\d])")
_FLOAT = re.compile(r"-?\d+[.,]0+")
_ALLELES = re.compile(r"(([a-z])\2+[ /|]?)+|([a-z])[/|]\3")
"""Such as AA, Aa or AaBb, where the case is all the meaning."""


@lru_cache(maxsize=1 << 15)
def likeness(text: str) -> str:
    """Equal for the spellings that anyone might take for one value, rightly or not."""
    if (number := parse_number(text)) is not None:
        return spell(number)
    letters = _ACCENTS.sub("", unicodedata.normalize("NFKD", tidy(text)))
    # Through the capitals, which have lost Turkish's two kinds of i.
    return _JOINTS.sub("", letters.upper().casefold()).rstrip(".") or "."


def is_same(one: str, other: str) -> bool:
    """Whether two alike spellings are surely one level, even within one file."""
    one, other = _bare(one), _bare(other)
    if one == other or {one, other} in ({"0", "0.0"}, {"1", "1.0"}):
        return True
    shapes = _shape(one), _shape(other)
    if None in shapes or shapes[0] == shapes[1] or not (_is_word(one) and _is_word(other)):
        return False
    return fold(one) == fold(other) or _is_in_capitals(one, other) or _is_in_capitals(other, one)


def common_form(text: str) -> str:
    """Equal for the spellings that sites would join: a word in any case, or 2 and 2.0."""
    if _is_word(text := _bare(text)):
        return _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).upper()
    return re.sub("[.,]0+", "", text) if _FLOAT.fullmatch(text) else text


def is_by_habit(name: str, other: str) -> bool:
    """Whether `name` is `other` in capitals, or with a final .0."""
    if _is_in_capitals(_bare(name), _bare(other)) and not _ALLELES.fullmatch(fold(name)):
        return True
    return re.fullmatch(rf"{re.escape(other)}[.,]0+", name) is not None


class Vocabulary:
    """The levels of one file's column, or of a model's."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The names by their likeness."""
        groups = defaultdict(list)
        for name in self.names:
            groups[likeness(name)].append(name)
        return dict(groups)

    @cached_property
    def is_exact(self) -> bool:
        """Whether it holds alike names apart, and so shows that their spelling means something."""
        pairs = ((first, other) for first, *others in self.groups.values() for other in others)
        return not all(is_same(*pair) for pair in pairs)

    def counterpart(self, name: str, other: "Vocabulary") -> str | None:
        """What `other` calls the level that is `name` here."""
        alike = other.groups.get(likeness(name), [])
        if name in alike:
            return name
        if len(same := [own for own in alike if is_same(name, own)]) == 1:
            return same[0]
        if len(alike) != 1 or self.is_exact or other.is_exact:
            return None
        sides = (self, name, alike[0]), (other, alike[0], name)
        habit = any(is_by_habit(one, two) and own.has_habit_of(one) for own, one, two in sides)
        return alike[0] if habit else None

    def has_habit_of(self, name: str) -> bool:
        """Whether all of its levels are written as `name` is: in capitals, or with a final .0."""
        return self._all_floats if _FLOAT.fullmatch(name) else name.isupper() and self._all_capitals

    @cached_property
    def _all_capitals(self) -> bool:
        return all(name == name.upper() for name in self.names)

    @cached_property
    def _all_floats(self) -> bool:
        return all(map(_FLOAT.fullmatch, self.names))


def in_order(names: Iterable[str]) -> list[str]:
    """Numbers by size, and then words by the alphabet."""

    def place(name: str) -> tuple[bool, float, str, str]:
        number = parse_number(name)
        return number is None, number or 0.0, fold(name).rstrip("."), name

    return sorted(names, key=place)


def plainest(spellings: Sequence[str]) -> str:
    """Of one level: the commonest that is not in capitals. Ties go to the shortest."""
    return min(set(spellings), key=lambda s: (s.isupper(), -spellings.count(s), len(s), s))


def _bare(text: str) -> str:
    text = text.translate(_NARROW)
    return text if parse_number(text) is not None else text.rstrip(".") or text


def _shape(text: str) -> int | None:
    """Which of the ways in which people type a word this is."""
    forms = text.lower(), text.upper(), text.capitalize(), text.title()
    return forms.index(text) if text in forms else None


def _is_word(text: str) -> bool:
    text = re.sub(r"[ _]\d+$", "", text)  # as in Stage 1
    if any(map(str.isdigit, text)) or _ALLELES.fullmatch(fold(text)):
        return False
    key = likeness(text)
    if key.isascii() and len(key) <= 3:
        return key in _SHORT_WORDS or bool(_SYLLABLE.fullmatch(key))
    return key in _SHORT_WORDS or (
        sum(map(str.isalpha, key)) > 2 and not _CONSONANTS.fullmatch(key)
    )


def _is_in_capitals(capitals: str, other: str) -> bool:
    """Capitals may drop accents, but nothing else."""
    one, two = (_ACCENTS.sub("", unicodedata.normalize("NFKD", t)) for t in (capitals, other))
    return capitals.isupper() and not other.isupper() and one == two.upper()
