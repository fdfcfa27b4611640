"""Numbers and names as a journal prints them."""

from math import floor, isinf, isnan, log10

from tersefed_core.tables.exhibits import Cell, Exhibit

MINUS = "−"
_WORDS = {
    **{word.lower(): word for word in ("AIC", "BIC", "AUC", "RMSE", "MAE", "ICC", "SD", "SMD")},
    "r2": "R²",
    "i2": "I²",
    "tau2": "τ²",
    "brier": "Brier",
}
_LABELS = {
    "p_value": "P value",
    "ci_low": "Lower limit",
    "ci_high": "Upper limit",
    "df": "df",
    "l1": "Penalty",
    "log_likelihood": "Log-likelihood",
}


def label(name: str) -> str:
    """One of our own names, in words."""
    words = " ".join(_WORDS.get(word, word) for word in name.split("_"))
    return _LABELS.get(name) or (words[0].upper() + words[1:] if words[:1].isascii() else words)


def number(value: float | None, digits: int = 4) -> str:
    """To so many significant digits, but never with a whole digit rounded off."""
    if value is None or isnan(value):
        return ""
    size = abs(value)
    if isinf(value):
        text = "∞"
    elif size and not 1e-4 <= size < 1e12:
        text = f"{size:.{min(digits, 3) - 1}e}".replace("e-0", "e-").replace("e+", "e")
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
        return cell
    return p_value(cell) if column.endswith("p_value") else number(cell)


def readable(exhibit: Exhibit, most: int) -> tuple[list[str], list[list[str]]]:
    """The heads, and the first rows."""
    names = list(exhibit.columns)
    rows = [[*map(cell_text, names, row)] for row in exhibit.rows[:most]]
    return [*map(label, names)], rows
