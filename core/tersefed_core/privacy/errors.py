"""An error can tell of a row as a sum can. In a private run, only those that cannot may leave."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from tersefed_core.errors import InputError


class PublicError(InputError):
    """It rests on the job, the owner's code and options or a file's header, and on no row."""


@contextmanager
def discreetly() -> Iterator[None]:
    """Around code that sees rows: any other error leaves as one fixed sentence."""
    try:
        yield
    except PublicError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError):
            detail = f"{error} {error.detail}"
        else:
            detail = "the task failed.\n" + "".join(traceback.format_exception(error))
        raise InputError(
            "It cannot do this private job. The reason could reveal something about its rows, so "
            "only the site's log has it. Ask its owner.",
            detail,
        ) from None
