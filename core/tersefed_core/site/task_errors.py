"""What goes wrong in a site's task: the details for its own log, and a line for the coordinator."""

import logging
import traceback
from collections import deque
from pathlib import Path

import tersefed_core
from tersefed_core.errors import InputError
from tersefed_core.faults import is_own_fault
from tersefed_core.protocol.messages import Error
from tersefed_core.site.gate import Failure
from tersefed_core.tasks.agreement import StandAside

log = logging.getLogger("tersefed.site")

_LIBRARIES = (
    "site-packages",
    "dist-packages",
    "<frozen ",
    *(str(Path(str(module.__file__)).parent) for module in (traceback, tersefed_core)),
)


class TaskErrors:
    """Logs each error once a run. Sites in one process share one, as they tend to fail alike."""

    def __init__(self) -> None:
        self._logged: deque[tuple[int, str]] = deque(maxlen=8)

    def explain(self, run: int, site: str, error: BaseException, users_code: bool) -> Failure:
        """An unexpected exception's own text may quote data, so it is only logged."""
        if isinstance(error, InputError):
            if error.detail:
                self._log(run, site, error.detail)
            action = Error.STANDS_ASIDE if isinstance(error, StandAside) else Error.BAD_INPUT
            return Failure(action, str(error))
        self._log(run, site, "the task failed.\n" + "".join(traceback.format_exception(error)))
        text = f"{type(error).__name__} in {_place(error)}. The site's log has the details."
        if not is_own_fault(error):
            return Failure(Error.IN_TASK, text)
        if users_code:
            text += " It is a fault in tersefed, unless your code returned the wrong type."
        return Failure(Error.IN_TASK if users_code else Error.OWN_FAULT, text)

    def _log(self, run: int, site: str, text: str) -> None:
        if (run, text) not in self._logged:
            self._logged.append((run, text))
            log.warning("%s: %s", site, text.rstrip())


def _place(error: BaseException) -> str:
    """The innermost line of the user's own code, if there is one."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not any(part in frame.filename for part in _LIBRARIES)]
    frame = (own or frames)[-1]
    return f"{Path(frame.filename).name}, line {frame.lineno}"
