"""The failures that the product expects, and explains."""

from collections.abc import Iterable
from difflib import get_close_matches


class TersefedError(Exception):
    """A failure whose message names the cause and the remedy."""


class InputError(TersefedError):
    """A job, file or option that cannot be used.

    The message may travel to the coordinator, so it quotes no cell and no folder. `detail` may,
    and is shown only on the machine that holds the data.
    """

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


class DamagedError(InputError):
    """Something stored is not as it was written."""


class PacketError(TersefedError):
    """Bytes from the other end that are malformed, oversized or inconsistent."""


class DivergedError(TersefedError):
    """The iterates left every useful range. Ends the run as `diverged`."""


class NonFiniteError(DivergedError):
    """A NaN or an infinity. A method may catch it where it yields, and step back."""


class DataWarning(UserWarning):
    """Something that was done to a table's rows or columns, or that looks wrong in them.

    Example:
        warnings.simplefilter("error", tersefed.DataWarning)  # stop at the first
    """


def too_new(what: object) -> InputError:
    """For something stored in a format that this version does not know."""
    return InputError(f"A newer tersefed wrote {what}. Upgrade tersefed to read it.")


def no_such_run(run: int) -> InputError:
    return InputError(f"There is no run {run}. `tersefed status` lists the runs.")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    options = sorted(known)
    if nearest := get_close_matches(word, options, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {listing(options, most=30)}."


def listing(names: Iterable[str], most: int = 8) -> str:
    """Names joined by commas, cut short where there are many."""
    everyone = list(names)
    more = f" and {len(everyone) - most} more" if len(everyone) > most else ""
    return ", ".join(everyone[:most]) + more


def printable(text: str) -> str:
    """Keeps others' text from moving a terminal's cursor, or forging a line of a log."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def brief(error: Exception) -> str:
    """The start of an error's text on one line, as it may quote all that another end sent."""
    return " ".join(str(error)[:300].split())
