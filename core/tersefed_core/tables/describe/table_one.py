"""The figures as a journal's Table 1, and as two tidy tables for programs."""

from collections.abc import Callable, Iterator, Sequence
from math import floor as round_down
from math import isnan, log10

import numpy as np

from tersefed_core.documents import Document
from tersefed_core.floor import Floor
from tersefed_core.tables.describe import comparisons as tests
from tersefed_core.tables.describe.comparisons import Comparison
from tersefed_core.tables.describe.figures import STATISTICS, Counts, Figures, Numbers
from tersefed_core.tables.describe.fisher import DRAWS
from tersefed_core.tables.exhibits import Cell, Exhibit, shown
from tersefed_core.tables.page.wording import MINUS, p_value
from tersefed_core.tables.schema.schema import MISSING, Column
from tersefed_core.tables.settings import SITE

OVERALL, WITHHELD, _INDENT = "(overall)", "withheld", "  "
_DESCRIPTIVES = ["variable", "level", "group", "rows", "count", "at_least", "at_most", "percent"]
_DESCRIPTIVES += ["missing", *STATISTICS, "withheld"]
_TESTS = ["variable", "test", "statistic", "df", "denominator_df", "p_value", "smd"]
_TESTS += ["p_at_least", "p_at_most", "withheld"]
_METHODS = {
    tests.WELCH: "Welch's t test",
    tests.WELCH_ANOVA: "Welch's one-way analysis of variance",
    tests.CHI_SQUARED: "Pearson's chi-squared test",
    tests.YATES: "the chi-squared test with Yates's correction (2 by 2 tables)",
    tests.FISHER: "Fisher's exact test (where an expected count was under 5)",
    tests.SIMULATED: f"Fisher's test from {DRAWS:,} random tables (large sparse tables)",
}
_Record = dict[str, Cell]


def exhibits(figures: Figures, by: Column | None, floor: Floor, ungrouped: str) -> Document:
    groups = [*(by.known if by else ()), OVERALL]
    records = [row for own in figures.variables for row in _records(own, groups, figures)]
    found = [_test_record(own) for own in figures.variables] if by else []
    withheld = any(record["withheld"] for record in records)
    return shown(
        _table_one(figures, by, floor, _caption(by, floor, withheld, ungrouped)),
        _tidy("descriptives", "The figures of Table 1", _DESCRIPTIVES, records),
        *[_tidy("group_tests", "The tests of Table 1", _TESTS, found)] * bool(by),
        methods=_methods(figures, floor, withheld),
    )


def _table_one(figures: Figures, by: Column | None, floor: Floor, caption: str) -> Exhibit:
    names = [own if by.name == SITE else f"{by.name} = {own}" for own in by.known] if by else []
    *heads, overall = (
        f"{name} (N = {size:,})"
        for name, size in zip([*names, "Overall"], figures.sizes.tolist(), strict=True)
    )
    overall = overall.replace("Overall", "All sites") if overall in heads else overall
    heads = ["Characteristic", overall, *heads, *["P value", "SMD", "Test"] * bool(by)]
    rows = []
    for variable in figures.variables:
        if isinstance(variable, Numbers):
            lines = _number_lines(variable, figures)
        else:
            lines = _count_lines(variable, figures, floor.min_count)
        for place, (label, *cells, whole) in enumerate(lines):
            compared = ["", "", ""] if place else _compared(variable.comparisons)
            rows.append([label, whole, *cells, *compared][: len(heads)])
    columns = dict(zip(heads, map(list, zip(*rows, strict=True)), strict=True))
    title = "Table 1. Characteristics" + (f", by {by.name}" if by else "")
    return Exhibit(name="table_one", title=title, columns=columns, caption=caption)


def _caption(by: Column | None, floor: Floor, withheld: bool, ungrouped: str) -> str:
    caption = "Percentages are of the rows that have a value. Q1 and Q3 are the quartiles."
    caption += " SMD is the standardised mean difference." * bool(by)
    if withheld:
        caption += (
            f" To protect small groups, counts from 1 to {floor.min_count - 1} and those that "
            "would give them away are shown as ranges, and so are the tests that rest on them. A "
            f"mean needs {floor.min_count} values and quartiles "
            f"{max(floor.min_rows, floor.min_count)}, and both are also withheld where they would "
            "reveal those of a smaller group."
        )
    return f"{caption} {ungrouped}".strip()


def _number_lines(own: Numbers, figures: Figures) -> Iterator[list[str]]:
    mean, _, *quartiles = own.statistics[:, -1]
    # A far outlier swells the deviation, and should not blur the other groups.
    spreads = [size for size in (*own.statistics[1], quartiles[2] - quartiles[0]) if size > 0]
    exponent = round_down(log10(min(spreads, default=abs(mean) or 1)))
    usual = -5 < exponent < 12

    def text(number: float) -> str:
        written = (
            f"{number:z,.{max(1 - exponent, int(exponent < 2))}f}" if usual else f"{number:.2e}"
        )
        return "–" if isnan(number) else written.replace("-", MINUS)

    def line(label: str, form: str, statistics: Sequence[int]) -> list[str]:
        cells = (
            WITHHELD if isnan(found[0]) else form.format(*map(text, found))
            for found in own.statistics[statistics].T
        )
        return [label, *(cell if n else "–" for cell, n in zip(cells, own.values, strict=True))]

    yield line(f"{own.name}, mean (SD)", "{} ({})", [0, 1])
    yield line(f"{_INDENT}median [Q1, Q3]", "{} [{}, {}]", [3, 2, 4])
    if (missing := figures.sizes - own.values).any():
        yield [f"{_INDENT}missing", *(f"{count:,}" for count in missing)]


def _count_lines(own: Counts, figures: Figures, floor: int) -> Iterator[list[str]]:
    width = len(figures.sizes)
    if not own.is_flag:
        yield [f"{own.name}, n (%)", *[WITHHELD * (not own.levels)] * width]
    for place, level in enumerate(own.levels):
        if own.is_flag and not place:
            continue
        shown = range(-own.ranges.low.shape[1], 0)
        cells = [_count_text(own, place, column, figures, floor) for column in shown]
        label = f"{own.name} = 1, n (%)" if own.is_flag else _INDENT + level
        label = f"{_INDENT}missing" if level == MISSING else label
        yield [label, *[WITHHELD] * (width - len(cells)), *cells]


def _count_text(own: Counts, level: int, column: int, figures: Figures, floor: int) -> str:
    low, high = int(own.ranges.low[level, column]), int(own.ranges.high[level, column])
    if low < high < floor:
        return f"<{floor}"
    count, shares = _span([low, high], "{:,}".format), _percents(own, level, column, figures)
    if not shares:
        return count
    return f"{count} ({_span(shares, '{:.1f}'.format)})"


def _percents(own: Counts, level: int, column: int, figures: Figures) -> list[float]:
    """The least and the greatest, from the ranges alone. None of missing values, or of no rows."""
    ends, size = (own.ranges.low, own.ranges.high), figures.sizes[column]
    known = [size - end[-1, column] * (own.levels[-1] == MISSING) for end in ends]
    if own.levels[level] == MISSING or not known[1]:
        return []
    return [min(100 * end[level, column] / n, 100.0) for end, n in zip(ends, known, strict=True)]


def _span(numbers: Sequence[float | None], text: Callable[[float], str]) -> str:
    if not (known := [own for own in numbers if own is not None]) or len(known) < len(numbers):
        return ""
    return "–".join(dict.fromkeys(map(text, (min(known), max(known)))))


def _compared(found: Sequence[Comparison]) -> list[str]:
    if not found:
        return [WITHHELD, WITHHELD, ""]
    p_values = _span([own.p_value for own in found], p_value)
    p_values = p_values.replace("–", " to ") if {*"<>"} & {*p_values} else p_values
    return [p_values, _span([own.smd for own in found], "{:.2f}".format), _test_name(found)]


def _test_name(found: Sequence[Comparison]) -> str:
    return " or ".join(sorted({own.test for own in found}))


def _records(own: Numbers | Counts, groups: list[str], figures: Figures) -> Iterator[_Record]:
    for column in range(-len(groups), 0):
        rows = int(figures.sizes[column])
        record: _Record = {"variable": own.name, "group": groups[column], "rows": rows}
        if isinstance(own, Numbers):
            count, statistics = int(own.values[column]), own.statistics[:, column]
            record |= {"count": count, "missing": rows - count}
            record |= {"withheld": bool(count and np.isnan(np.delete(statistics, 1)).any())}
            yield record | dict(zip(STATISTICS, statistics.tolist(), strict=True))
        elif not own.levels or -column > own.ranges.low.shape[1]:
            for level in own.levels or [""]:
                yield record | {"level": level or None, "withheld": True}
        else:
            for place, level in enumerate(own.levels):
                low, high = (int(end[place, column]) for end in (own.ranges.low, own.ranges.high))
                percents = set(_percents(own, place, column, figures))
                told: _Record = (
                    {"count": low} if low == high else {"at_least": low, "at_most": high}
                )
                told["percent"] = percents.pop() if len(percents) == 1 else None
                yield record | told | {"level": level, "withheld": low < high}


def _test_record(own: Numbers | Counts) -> _Record:
    found = own.comparisons
    record: _Record = {"variable": own.name, "withheld": len(found) != 1}
    if len(found) == 1:
        return record | vars(found[0]) | {"test": found[0].test or None}
    p_values = [each.p_value for each in found if each.p_value is not None]
    ends = {"p_at_least": min(p_values, default=None), "p_at_most": max(p_values, default=None)}
    return record | ends | {"test": _test_name(found) or None}


def _tidy(name: str, title: str, heads: Sequence[str], records: Sequence[_Record]) -> Exhibit:
    columns = {head: np.array([own.get(head) for own in records], object) for head in heads}
    return Exhibit.of(name, title, columns)


def _methods(figures: Figures, floor: Floor, withheld: bool) -> Iterator[str]:
    kinds = set(map(type, figures.variables))
    if Numbers in kinds:
        yield (
            "Continuous variables were summarised by their mean and standard deviation, and by "
            "their median and quartiles (Hyndman and Fan's type 7), over the pooled rows."
        )
    if Counts in kinds:
        yield "Categories were summarised by counts, and by percentages of the known values."
    used = {each.test for own in figures.variables for each in own.comparisons}
    if names := [words for test, words in _METHODS.items() if test in used]:
        yield (
            f"Groups were compared by {', '.join(names)} and standardised mean differences"
            + " (the mean over all pairs of groups)" * (len(figures.sizes) > 3)
            + ". P values are two-sided, and were not adjusted for multiple comparisons."
        )
    if withheld:
        yield (
            f"Counts under {floor.min_count}, summaries of very small groups, and figures from "
            "which those could be derived were withheld or given as ranges."
        )
