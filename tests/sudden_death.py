"""A `serve --plugin` that sends its own process SIGKILL at an exact point.

KILL_AT="Store.finish 1 7" means the 7th line that the 1st call of Store.finish runs, in the
server or in the writing of a file; or the call's return, if that comes first.
"""

import functools
import itertools
import os
import signal
import sys

from tersefed_server.crashes import Crashes
from tersefed_server.run_files import RunFiles
from tersefed_server.scheduler import Scheduler
from tersefed_server.store import Store


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def doomed(function, fatal_call, fatal_line):
    calls, lines = itertools.count(1), itertools.count(1)

    def trace(frame, event, argument):
        path = frame.f_code.co_filename
        if "tersefed_server" not in path and not path.endswith("files.py"):
            return None
        if event == "line" and next(lines) == fatal_line:
            die()
        return trace

    @functools.wraps(function)
    def wrapper(*arguments):
        if next(calls) != fatal_call:
            return function(*arguments)
        sys.settrace(trace)
        function(*arguments)
        return die()

    return wrapper


place, call, line = os.environ["KILL_AT"].split()
owner_name, name = place.split(".")
owner = {"Scheduler": Scheduler, "Store": Store, "RunFiles": RunFiles}[owner_name]
setattr(owner, name, doomed(getattr(owner, name), int(call), int(line)))
# These kills stand for faults of the machine, though they hit the same round again and again.
Crashes.mark = lambda self, run, round: None
