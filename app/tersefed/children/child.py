"""Both ends of a child's stdin: its orders come down it, and the child ends when it closes.

multiprocessing would import the user's script again in each child, and share Ctrl-C with it.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from tersefed.threads import thread_environment

IN_CHILD = "TERSEFED_CHILD"


class Child(subprocess.Popen[bytes]):
    """Runs a module of this package, which calls `take_orders`."""

    def __init__(self, module: str, threads: int, stdout: int | None = None) -> None:
        # A session of its own keeps Ctrl-C for the parent, which stops the run in good order.
        super().__init__(
            [sys.executable, "-P", "-u", "-m", f"{__package__}.{module}"],
            stdin=subprocess.PIPE,
            stdout=stdout,
            env=os.environ | thread_environment(threads) | {IN_CHILD: "1"},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # that, on Windows
        )

    def give_orders(self, **orders: object) -> None:
        assert self.stdin
        with suppress(OSError):  # it has died, as its exit code will tell
            self.stdin.write(json.dumps(orders).encode() + b"\n")
            self.stdin.flush()


def end(children: Collection[Child]) -> None:
    for child in children:
        child.kill()  # none holds anything that must last
    for child in children:
        child.wait()
        with suppress(OSError):
            assert child.stdin
            child.stdin.close()


def take_orders() -> dict[str, Any]:
    if not (line := sys.stdin.readline()):
        sys.exit()
    # The pipe moves off stdin. On Windows, a library that touched stdin as it loaded would wait
    # for the read below, and anywhere a task that read it would hang.
    lifeline = os.dup(sys.stdin.fileno())
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())

    def end_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    return dict(json.loads(line))
