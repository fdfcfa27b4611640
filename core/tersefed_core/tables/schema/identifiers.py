"""The evidence that a column names its rows or dates them, and so measures nothing.

A name is only ever a hint. It says how much evidence the content has to give.
"""

import re
from collections.abc import Sequence

import numpy as np

from tersefed_core.arrays import Array

FEW = 10
"""So few different values can be a category's, whatever their column is called."""

LONG = 1000
"""A number from here on is too long for a short list's code."""

_SOMEONE = (
    "pat(ient)?|subj(ect)?|participant|person|respondent|record|case|customer|user|member"
    "|student|employee|account|chart|encounter|nhs|pt|study|donor|child|mother"
)
_PERSON = re.compile(
    rf"p? ?id|u?subjid|seqn|[ug]uid|mrn|ssn|({_SOMEONE}) ?"
    r"(id|no|nr|num|number|code|key|name|initials)"
    r"|name|patient|subj(ect)?|nhs|participant|respondent|(first|last|full|given|family|sur) ?name"
)
_PERSON_OR_THING = re.compile(r"(.* )?(name|initials|e ?mail( address)?|phone|case|record|person)")
_CODE = re.compile(r"(?!.* (of|to) code)(.* )?(code|icd ?\d*)")
_KEY = re.compile(r".* id|id .*|(.* )?barcode")
_NUMBERING = re.compile(
    r"(.* )?(no|nr|num|number|key|[ug]uid|mrn|ssn|accession)|index|idx|row ?(id|number)?"
)
_POSTCODE = re.compile(r"(?!.* (by|per|in|of|for) (zip|post))(.* )?(zip|(zip|post|postal) ?code)")
_COUNTING = re.compile(
    r"(.* )?(t|time|hour|day|week|month|year|period|age|dose|rank|order)s?( .*)?"
)
_DATE = re.compile(r"(?!.* to date)(.* )?(date|datetime|timestamp|dob)|date of .*")
_DATE_HINT = re.compile(
    r"(?!.*( to |candi|vali|man|se)date).*date.*|.* (at|on|dt)|admitted|admission|discharged?|born"
)
_MONTH = (
    r"(jan(uary?)?|feb(ruary?)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
DATE_TEXT = re.compile(
    r"(\d{1,4}([-/.]) ?\d\d?\2 ?\d{1,4}|(19|20)\d\d[-/][01]\d|[01]?\d/(19|20)\d\d"
    r"|(-?\d+ days?,? \+?)?\d\d?:[0-5]\d"
    r"|\d\d?\.? (de )?[^\W\d]{3,}\.? (de )?(19|20)\d\d"
    rf"|(\w+, )?(\d\d?(st|nd|rd|th|\.)?[- ]?)?{_MONTH}[- ]?(\d\d?(st|nd|rd|th)?,? )?\d{{2,4}})"
    r"([t ,:].*)?"
)
SURE_DATE = re.compile(r".*((19|20)\d\d|[a-z]{3}|:\d\d:).*")
"""With a year, a month's name or seconds. A few values such as 1:20 or 10-10-10 may be levels."""
_NUMBERED = re.compile(r"\d{3}|@")
_PERSONAL = re.compile(r"\d{6}|\w@\w|\d(\)?[- ]?\d){8}")
_FULL_NAME = re.compile(r"[A-ZÀ-Þ]\S*,? [A-ZÀ-Þ]\w")
SERIAL_DATES = range(36_526, 51_136)
"""The days of 2000 to 2039, as a spreadsheet numbers them."""
_CLOCKS = ((3_000, 60_000), (1e8, 3e9), (1e11, 3e12))
"""Dates as days since 1900 or 1960, and as seconds or milliseconds since 1970."""
_SAMPLE = 2000
_LONG_KEY = 100_000
_EVEN = 0.38
"""The middle half of even values spans 0.5 of their range, and of normal ones under 0.35."""


class Hint:
    """What a column's name suggests."""

    def __init__(self, name: str) -> None:
        words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=I[Dd]\b)", " ", name)).lower().strip()
        self.person = bool(_PERSON.fullmatch(words))
        """It would tell people apart, so its values must not leave in doubt."""
        self.maybe_person = self.person or bool(_PERSON_OR_THING.fullmatch(words))
        self.postcode = bool(_POSTCODE.fullmatch(words))
        self.code = bool(_CODE.fullmatch(words))
        self.key = self.person or self.code or bool(_KEY.fullmatch(words))
        """Whole numbers under it would be codes. Under a `code` any number would."""
        self.numbering = self.key or self.maybe_person or bool(_NUMBERING.fullmatch(words))
        self.counts = bool(_COUNTING.fullmatch(words))
        """It could be a quantity that rises by steps, and so never repeats."""
        self.date = bool(_DATE.fullmatch(words))
        self.maybe_date = self.date or bool(_DATE_HINT.fullmatch(words))


def is_whole(numbers: Array) -> bool:
    return all((part == np.round(part)).all() for part in (numbers[:_SAMPLE], numbers))


def is_nearly_unique(numbers: Array) -> bool:
    return all(len(np.unique(part)) >= 0.9 * len(part) for part in (numbers[:_SAMPLE], numbers))


def identifies(hint: Hint, numbers: Array) -> bool:
    """Whether whole numbers bear a name out: one for each row, or for each one's few rows."""
    if hint.postcode or not hint.numbering or (distinct := len(np.unique(numbers))) < FEW:
        return False
    if is_nearly_unique(numbers):
        return hint.key or _lie_evenly(numbers) or serial_evidence(numbers) > FEW
    if hint.code and not hint.person:
        return False
    visits = (hint.maybe_person and _in_runs(numbers)) or (
        hint.person and len(numbers) < FEW * distinct
    )
    return bool(visits or (hint.key and numbers.min() >= LONG))


def are_personal(values: Sequence[str]) -> bool:
    """Whether all are long numbers, phone numbers or e-mail addresses, and too many for a list."""
    return len(values) > FEW and all(map(_PERSONAL.search, values))


def are_numbered(values: Sequence[str]) -> bool:
    return all(map(_NUMBERED.search, values))


def are_full_names(values: Sequence[str]) -> bool:
    return len(values) > 2 and all(map(_FULL_NAME.match, values))


def are_tokens(values: Sequence[str]) -> bool:
    """Whether they are long, of one length, and mostly a mix of letters and digits."""
    mixed = sum(bool(re.search(r"\d[^\W\d]", value)) for value in values)
    return len({*map(len, values)}) == 1 and len(values[0]) > 5 and 2 * mixed > len(values)


def serial_evidence(numbers: Array) -> float:
    """About minus the log of the chance that measured whole numbers would repeat so seldom.

    n values that lie a gap g apart are drawn from about n·g, so n/2g pairs of them would be equal.
    """
    if numbers.min() >= _LONG_KEY and _in_runs(numbers):
        numbers = np.unique(numbers)  # one for each person's visits
    if not is_nearly_unique(numbers) or len(distinct := np.unique(numbers)) < 2:
        return 0.0
    expected = len(distinct) / (2 * float(np.median(np.diff(distinct))))
    one_length = len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    if distinct[0] >= 1e7 and one_length and _lie_evenly(distinct):
        expected = len(distinct) / 2  # long keys lie too far apart to repeat, however many
    return expected if len(numbers) - len(distinct) <= expected / 10 else 0.0


def holds_dates(hint: Hint, numbers: Array) -> bool:
    """A serial number alone is no proof, as it could be a salary or a count."""
    low, high = numbers.min(), numbers.max()
    if low > 19_000_000 and high < 21_000_000:
        months, days = numbers // 100 % 100, numbers % 100
        return bool(((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all())
    spans = _CLOCKS if hint.date else [(SERIAL_DATES.start, SERIAL_DATES.stop)] * hint.maybe_date
    return any(first <= low and high < last for first, last in spans)


def _lie_evenly(numbers: Array) -> bool:
    """Measured values crowd together, and numbers that are dealt out do not."""
    low, lower, upper, high = np.quantile(numbers, [0, 0.25, 0.75, 1])
    return bool(upper - lower > _EVEN * (high - low))


def _in_runs(numbers: Array) -> bool:
    """Whether the rows of each value follow one another."""
    parts = numbers[:_SAMPLE], numbers
    return all(np.count_nonzero(np.diff(part)) < len(np.unique(part)) for part in parts)
