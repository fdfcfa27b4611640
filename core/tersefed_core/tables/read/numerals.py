"""What one text could be worth as a number, and the texts that say that there is no value."""

import re
from math import isfinite
from typing import NamedTuple

from tersefed_core.tables.spelling import tidy

_BLANKS = frozenset(("", "?", "na", "n/a", "n.a.", "nan", "<na>", "null", "\\n")) | frozenset(
    ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
)
_DRESSED = re.compile(r"([-+]?)([$€£¥]?) ?([-+]?[\d.,][\d.,' ]*?)([eE][-+]?\d+)? ?([$€£¥%]?)")
_FORMS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?"),
}
_LOOKALIKES = str.maketrans("−－．，’", "--.,'")
_LONGEST = 64
PADDED = re.compile(r"\s*0\d[\d.]*\s*")
"""Digits with a zero in front, as codes have and quantities seldom do."""


class Numeral(NamedTuple):
    values: dict[str, float]
    """Under each decimal mark that the text fits."""
    unit: str = ""
    """A currency's sign, or % for a value that was divided by 100."""

    @property
    def mark(self) -> str | None:
        """The decimal mark that the text proves to be in use."""
        return next(iter(self.values)) if len(self.values) == 1 else None

    def value(self, mark: str | None) -> float | None:
        """`mark` only decides forms such as 1,234 and 1.234."""
        first, *others = set(self.values.values())
        return self.values.get(mark or "") if others else first


def is_blank(text: str) -> bool:
    return tidy(text).lower() in _BLANKS


def read_numeral(text: str) -> Numeral | None:
    if text.isdecimal() and len(text) <= _LONGEST:
        return Numeral(dict.fromkeys(_FORMS, float(text)))
    text = tidy(text).translate(_LOOKALIKES)
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    if len(text) > _LONGEST or not (match := _DRESSED.fullmatch(text)):
        return None
    sign, before, digits, exponent, after = match.groups("")
    if digits[0] in "+-":
        sign, digits = sign + digits[0], digits[1:]
    values = {}
    for mark, form in _FORMS.items():
        if form.fullmatch(digits) and digits != "." and len(sign) < 2:
            plain = re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".")
            if isfinite(number := float(sign + plain + (exponent or "e-2" * (after == "%")))):
                values[mark] = number
    return Numeral(values, before or after) if values else None


def parse_number(text: str, mark: str | None = ".") -> float | None:
    return numeral.value(mark) if (numeral := read_numeral(text)) else None


def spell(number: float) -> str:
    return repr(float(number) + 0.0).removesuffix(".0")
