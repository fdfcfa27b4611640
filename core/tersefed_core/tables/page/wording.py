"""Numbers and names as a journal prints them."""

import re
from collections.abc import Collection, Sequence
from math import floor, inf, isinf, isnan, log10

import numpy as np

from tersefed_core.tables.exhibits import Cell, Exhibit

MINUS = "−"
PARTS = {"train": "training rows", "cv": "cross-validated", "test": "test rows"}
_MOST_DECIMALS = 8
_WORDS = {
    **{word.lower(): word for word in ("AIC", "BIC", "AUC", "RMSE", "MAE", "ICC", "SD", "SMD")},
    "r2": "R²",
    "cv": "CV",
    "brier": "Brier",
}
_LABELS = {
    "p_value": "P value",
    "ci_low": "Lower limit",
    "ci_high": "Upper limit",
    "df": "df",
    "degrees_of_freedom": "df",
    "chi_squared": "χ²",
    "i_squared": "I²",
    "tau_squared": "τ²",
    "f_statistic": "F",
    "l1": "Penalty",
    "log_likelihood": "Log-likelihood",
    "null_log_likelihood": "Null log-likelihood",
    "likelihood_ratio": "Likelihood ratio χ²",
    "likelihood_ratio_p_value": "Its P value",
    "random_intercept_chi_squared": "χ² for no variance",
    "random_intercept_p_value": "Its P value",
}


def label(name: str) -> str:
    """One of our own names, in words. Any other may hold a user's, and stays as it is."""
    if not re.fullmatch("[a-z0-9_]+", name):
        return name
    words = " ".join(_WORDS.get(word, word) for word in name.split("_"))
    return _LABELS.get(name) or capital(words)


def number(value: float | None, digits: int = 3) -> str:
    """To so many significant digits, but never with a whole digit rounded off."""
    if value is None or isnan(value):
        return ""
    size = abs(value)
    if isinf(value):
        text = "∞"
    elif size and not 1e-4 <= size < 1e12:
        text = f"{size:.{digits - 1}e}".replace("e-0", "e-").replace("e+", "e")
    elif isinstance(value, int) or value == round(value):
        text = f"{size:,.0f}"
    else:
        text = f"{size:,.{max(digits - 1 - floor(log10(size)), 1)}f}"
    return (MINUS if value < 0 else "") + text.replace("-", MINUS)


def p_value(p: float | None) -> str:
    """Two decimals, or three where two would hide which side of 0.01 or 0.05 it lies on."""
    if p is None or isnan(p):
        return ""
    if p < 0.001:
        return "<0.001"
    if p > 0.99:
        return ">0.99"
    if 0.0495 <= p < 0.05:
        return "<0.05"
    return f"{p:.3f}" if p < 0.055 else f"{p:.2f}"


def cell_text(column: str, cell: Cell) -> str:
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, str):
        return label(cell) if column == "statistic" else cell
    return p_value(cell) if column.endswith("p_value") else number(cell)


def readable(exhibit: Exhibit, most: int) -> tuple[list[str], list[list[str]]]:
    """The heads, and the first rows. An estimate and its limits share a cell."""
    columns = {name: cells[:most] for name, cells in exhibit.columns.items()}
    bounded = {name: stem for name in columns if (stem := _limits_of(name, columns))}
    limits = {f"{stem}_{end}" for stem in bounded.values() for end in ("low", "high")}
    heads, texts = [], []
    for name, cells in columns.items():
        if stem := bounded.get(name, ""):
            ends = (columns[f"{stem}_{end}"] for end in ("low", "high"))
            heads.append(f"{label(name)} (95% CI)")
            texts.append([*map(interval, *np.array([cells, *ends], float).tolist())])
        elif name not in limits:
            heads.append(label(name))
            kinds = columns.get("statistic", ()) if name == "value" else ()
            texts.append([*map(cell_text, map(str, kinds or [name] * len(cells)), cells)])
    return heads, [list(row) for row in zip(*texts, strict=True)]


def _limits_of(name: str, names: Collection[str]) -> str:
    """What the names of a column's limits begin with."""
    stems = name, *["ci"] * (name in ("coefficient", "estimate"))
    return next((stem for stem in stems if f"{stem}_low" in names and f"{stem}_high" in names), "")


def interval(value: float, low: float, high: float) -> str:
    """With the same decimals in all three: two, or as many as show the interval's width."""
    values = value, low, high
    if isnan(low) and isnan(high):
        return number(value)
    decimals = 1 - floor(log10(high - low)) if 0 < high - low < inf else _MOST_DECIMALS + 1
    decimals = max(decimals, 2 if abs(value) < 100 else 0)
    plain = decimals <= _MOST_DECIMALS and all(abs(each) < 1e9 for each in values)
    whole = all(each % 1 == 0 for each in values)
    if plain and not whole and (low <= 0 or round(low, decimals)):
        texts = [f"{each:,.{decimals}f}".replace("-", MINUS) for each in values]
    else:
        texts = [number(each) or "n/a" for each in values]
    return "{} ({} to {})".format(*texts)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def series(names: Sequence[str], most: int = 20) -> str:
    """As a sentence lists them."""
    if len(names) > most:
        return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} others"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def capital(text: str) -> str:
    return text[0].upper() + text[1:] if text[:1].isascii() and text else text


def power(value: float) -> str:
    digits, exponent = f"{value:.2e}".split("e")
    raised = str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return f"{float(digits):g} × 10{raised}".removeprefix("1 × ")
