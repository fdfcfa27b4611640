"""How a command that has a result ends."""

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from typer import Exit

from tersefed.display import make_console, say, show_summary
from tersefed.result import Result, exhibits, renamings, save
from tersefed_core.results import REPORT

if TYPE_CHECKING:
    from tersefed_core.tables.exhibits import Exhibit

_MOST_ESTIMATES = 60
EXIT_CODES = {
    "converged": 0,
    "finished": 0,
    "running": 0,
    "diverged": 1,
    "failed": 1,
    "unconverged": 3,
    "stopped": 3,
}


def exit_code(result: Result) -> int:
    return 2 if result.record["bad_input"] else EXIT_CODES[result.status]


def conclude(result: Result, out: Path | None, overwrite: bool, watched: bool = True) -> NoReturn:
    """A run that was `watched` has shown its agreement already."""
    names: dict[str, str] = {}
    # A run with no model has nothing to put in place of an earlier result.
    if out is not None and (result.model or not overwrite):
        names = save(result, out, overwrite)
    console = make_console()
    show_summary(console, result.record, watched, _estimates(result) | exhibits(result))
    if out is not None and result.model:
        for note in renamings(out, names):
            say(console, note, "yellow")
        if REPORT in names:
            say(console, f"The report is in {out / names[REPORT]}")
        say(console, f"The result is in {out}")
    raise Exit(exit_code(result))


def _estimates(result: Result) -> "dict[str, Exhibit]":
    """Those of a small fit that has intervals, or of a lasso, as ratios where there are any."""
    if "coefficients" not in result.tables or result.record["parameters"] > _MOST_ESTIMATES:
        return {}
    from tersefed_core.tables.exhibits import Exhibit

    table = result.coefficient_table()
    if "standard_error" not in table and "l1" not in result.metrics:
        return {}
    ratios = [name for name in table if "_ratio" in name] * ("standard_error" in table)
    figures = ratios or ["coefficient", "ci_low", "ci_high"]
    notes = ["note"] * any(table.get("note", ()))
    names = [name for name in ("label", "term", *figures, "p_value", *notes) if name in table]
    return {"coefficients": Exhibit.of("coefficients", "Estimates", {n: table[n] for n in names})}
