"""What goes wrong in a site's task: the details for its own log, and a line for the coordinator."""

import logging
import traceback
from collections import deque
from pathlib import Path

import tersefed_core

log = logging.getLogger("tersefed.site")

_LIBRARIES = (
    "site-packages",
    "dist-packages",
    "<frozen ",
    *(str(Path(str(module.__file__)).parent) for module in (traceback, tersefed_core)),
)


class Mishaps:
    """Logs each once a run. Sites in one process share one, as they tend to fail alike."""

    def __init__(self) -> None:
        self._logged: deque[tuple[int, str]] = deque(maxlen=8)

    def log(self, run: int, site: str, text: str) -> None:
        if (run, text) not in self._logged:
            self._logged.append((run, text))
            log.warning("%s: %s", site, text.rstrip())

    def explain(self, run: int, site: str, error: BaseException) -> str:
        """The exception's own text may quote data, so it is only logged."""
        self.log(run, site, "the task failed.\n" + "".join(traceback.format_exception(error)))
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not any(part in f.filename for part in _LIBRARIES)]
        frame = (own or frames)[-1]
        place = f"{Path(frame.filename).name}, line {frame.lineno}"
        return f"{type(error).__name__} in {place}. The site's log has the details."
