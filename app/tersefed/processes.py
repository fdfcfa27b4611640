"""A real coordinator with one worker process for each site, all on this machine."""

import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from tersefed.children.child import IN_CHILD, Child, end
from tersefed.descriptors import raise_descriptor_limit
from tersefed.result import Result
from tersefed.rounds import OnRound
from tersefed.start import Start
from tersefed.threads import threads_per_site
from tersefed_core.coordinator.record import Record
from tersefed_core.errors import DataWarning, InputError
from tersefed_core.job import Job
from tersefed_core.tasks.task import Site

if TYPE_CHECKING:
    from tersefed.client import Client

MAX_PROCESSES = 256
_DESCRIPTORS_PER_SITE, _OWN_DESCRIPTORS = 3, 40
"""A pipe and a connection, and the one that it enrols on."""


@dataclass(frozen=True)
class LocalFederation:
    """A running coordinator and its workers, ready for jobs."""

    state: Path
    client: "Client"

    def run(
        self,
        job: Job,
        init: Start | None = None,
        watch: Callable[[Record], None] | None = None,
        on_round: OnRound | None = None,
    ) -> Result:
        """Ctrl-C stops the run and keeps its best model."""
        number = self.client.submit(job, init)
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # the caller's to give
            try:
                return self.client.wait(number, watch, on_round)
            except KeyboardInterrupt:
                with suppress(InputError):  # it has just ended by itself
                    self.client.stop(number)
                return self.client.wait(number)


@contextmanager
def local_federation(
    sites: Sequence[Site], task: str | None = None, plugins: Sequence[str] = ()
) -> Iterator[LocalFederation]:
    if os.environ.get(IN_CHILD):
        raise InputError('Workers import your script, so call run under if __name__ == "__main__":')
    if len(sites) > MAX_PROCESSES:
        raise InputError(f"run starts at most {MAX_PROCESSES} workers. Use simulate for more.")
    needed = _OWN_DESCRIPTORS + _DESCRIPTORS_PER_SITE * len(sites)
    if raise_descriptor_limit() < needed:
        raise InputError(
            f"{len(sites)} workers need {needed} open files, which is over this machine's limit. "
            "Raise `ulimit -Hn`, or use simulate."
        )
    threads = threads_per_site(len(sites))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tersefed-")))
        stack.enter_context(threadpool_limits(threads))
        # The children import their libraries while this process imports its own.
        children: list[Child] = []
        stack.callback(end, children)
        children.extend(Child("worker", threads) for _ in sites)
        from tersefed.client import Client
        from tersefed_server.coordinator import Coordinator

        state = folder / "coordinator"
        coordinator = stack.enter_context(Coordinator(state, "127.0.0.1:0"))
        client = stack.enter_context(Client(state))
        ending = threading.Event()
        stack.callback(end, children)  # again, so that they go before their coordinator
        stack.callback(ending.set)

        def mind(name: str, child: Child) -> None:
            code = child.wait()
            if not ending.is_set():
                coordinator.give_up_on(name, f"its worker ended with exit code {code}")

        for number, (site, child) in enumerate(zip(sites, children, strict=True)):
            child.give_orders(
                state=str(folder / f"worker-{number}"),
                join=client.invite(site.name),
                data=site.data and str(site.data),
                task=task,
                part=(site.index, site.count),
                min_rows=site.floor.min_rows,
                min_count=site.floor.min_count,
                encoding=site.encoding,
                sheet=site.sheet,
                plugins=list(plugins),
                path=sys.path,
            )
            threading.Thread(target=mind, args=[site.name, child], daemon=True).start()
        yield LocalFederation(state, client)
