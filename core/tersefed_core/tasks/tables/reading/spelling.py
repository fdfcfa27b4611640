"""The many ways in which people write one name, one label, one number or no value at all."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from math import isfinite

BLANKS = frozenset(("", "?", "na", "n/a", "n.a.", "nan", "<na>", "null", "\\n")) | frozenset(
    ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
)
"""Missing in any column."""
DASHES = frozenset(("-", "--", "–", "—", ".", "none"))
"""Missing among numbers, but a label or a category among words."""

_DRESSED = re.compile(r"([-+]?)[$€£¥]? ?([-+]?[\d.,][\d.,' ]*?)([eE][-+]?\d+)? ?([$€£¥%]?)")
_FORMS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?"),
}
_LOOKALIKES = str.maketrans("−－．，’", "--.,'")
_LONGEST_NUMBER = 64


@lru_cache(maxsize=1 << 15)
def fold(name: str) -> str:
    """A column's name with letter case and spacing taken out."""
    return tidy(unicodedata.normalize("NFKC", name)).casefold()


def tidy(text: str) -> str:
    """With single spaces, and no characters that cannot be seen."""
    text = " ".join(text.split())
    return text if text.isprintable() else tidy("".join(filter(str.isprintable, text)))


def fold_value(text: str) -> str:
    """A label or a category, such that `1` equals `1.0`, and `Yes` equals `yes.`."""
    number = parse_number(text)
    return fold(text).rstrip(".") or "." if number is None else spell(number)


def spell(number: float) -> str:
    return repr(float(number) + 0.0).removesuffix(".0")


def in_order(values: Iterable[str]) -> list[str]:
    """Numbers by size, and then words by the alphabet."""

    def place(value: str) -> tuple[bool, float, str]:
        number = parse_number(value)
        return number is None, number or 0.0, fold_value(value)

    return sorted(values, key=place)


def parse_number(text: str, mark: str | None = None) -> float | None:
    """`mark` is the decimal mark, which only decides forms such as 1,234 and 1.234."""
    if mark != "," and "_" not in text:
        try:
            return number if isfinite(number := float(text)) else None
        except ValueError:
            pass
    readings = _readings(text)
    if len(set(readings.values())) > 1:
        return readings.get(mark or "")
    return next(iter(readings.values()), None)


def is_ambiguous(text: str) -> bool:
    return len(set(_readings(text).values())) > 1


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that a column's cells prove to be in use. A column of text proves none."""
    blanks = BLANKS | DASHES
    readings = [_readings(cell) for cell in cells if fold(cell) not in blanks]
    if readings.count({}) > 1:
        return set()
    return {next(iter(own)) for own in readings if len(own) == 1}


def _readings(text: str) -> dict[str, float]:
    """What `text` is worth under each decimal mark that it fits."""
    text = tidy(text).translate(_LOOKALIKES)
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    if len(text) > _LONGEST_NUMBER or not (match := _DRESSED.fullmatch(text)):
        return {}
    sign, digits, exponent, unit = match.groups("")
    if digits[0] in "+-":
        sign, digits = sign + digits[0], digits[1:]
    readings = {}
    for mark, form in _FORMS.items():
        if form.fullmatch(digits) and digits != "." and len(sign) < 2:
            plain = re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".")
            if isfinite(number := float(sign + plain + (exponent or "e-2" * (unit == "%")))):
                readings[mark] = number
    return readings
