"""A worker as its owner sets it up."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tersefed.children.child import IN_CHILD
from tersefed.plugins import load_module, load_task, loadable_plugins
from tersefed_client import worker
from tersefed_client.jobs.process import ProcessRunner
from tersefed_client.jobs.runner import Death, Runner
from tersefed_client.jobs.thread import ThreadRunner
from tersefed_core.errors import InputError
from tersefed_core.files import private_folder
from tersefed_core.floor import Floor
from tersefed_core.masking.site_keys import own_key, read_partners
from tersefed_core.memory import parse_size, safe_share
from tersefed_core.site.gate import Gate
from tersefed_core.site.participant import Participant
from tersefed_core.site.rules import Choices, Rules
from tersefed_core.tasks.agreement import TaskFactory
from tersefed_core.tasks.task import Site
from tersefed_proto.identity import IDENTITY_FILE, Identity

_LEAST_MEMORY = 1_000_000
OnDeath = Callable[[Runner, Death], None]


class Worker(worker.Worker):
    """One site's daemon. `run()` serves until `stop()`.

    Jobs run in a process of their own. If `task` is a function, or a plug-in is registered that no
    other process can import, they run in a thread of this one.

    Args:
        state: The folder for the site's identity.
        join: A join token, the first time.
        data: The site's file or folder.
        task: For custom jobs, a function from a `Site` to a `Task`, or its "MODULE:NAME".
        part: (index, count), where the site takes one part of a data set. The index is from 0.
        min_rows: Compute on no table, holdout part or batch of fewer rows.
        min_count: Report no category, label or column statistic that rests on fewer values.
        encoding: That of a text file, if it is not UTF-8.
        sheet: The sheet to read, where the data is a workbook.
        exclude: Columns that no job may use.
        address: Where to reach the coordinator, if not where the token says.
        health_file: A file that exists while the worker is connected.
        max_memory: The most that a job may hold, as "8GB" or in bytes. By default, three quarters
            of what the machine or its container has.
        allow_unmasked: Consent to jobs that show the coordinator this site's own figures.
        partners: A file of other sites' keys. It then answers only sums that hold all of them.
        max_epsilon: The budget of differential privacy for the life of the data.
        plugins: Files or modules that register methods and codecs.

    Example:
        worker = tersefed.Worker("north", join=token, data="north.csv")
        threading.Thread(target=worker.run).start()
    """

    _own_process = True

    def __init__(
        self,
        state: str | Path,
        *,
        join: str | None = None,
        data: str | Path | None = None,
        task: TaskFactory | str | None = None,
        part: tuple[int, int] = (0, 1),
        min_rows: int = Floor.min_rows,
        min_count: int = Floor.min_count,
        encoding: str | None = None,
        sheet: str | None = None,
        exclude: Sequence[str] = (),
        address: str | None = None,
        health_file: Path | None = None,
        max_memory: str | int | None = None,
        allow_unmasked: bool = False,
        partners: str | Path | None = None,
        max_epsilon: float | None = None,
        plugins: Sequence[str] = (),
    ) -> None:
        if os.environ.get(IN_CHILD) and self._own_process:
            raise InputError(
                'A job imports your script, so put Worker under if __name__ == "__main__":'
            )
        if data is None and task is None:
            raise InputError("A worker needs something to work on. Give --data, --task or both.")
        if data is not None and not Path(data).exists():
            raise InputError(f"There is no file {data}. Check the path given to --data.")
        if not join and not Path(state, IDENTITY_FILE).exists():
            raise InputError(
                f"{state} has not joined a coordinator. Give --join, with the token that its "
                "operator made for this site with `tersefed invite`."
            )
        limit = safe_share() if max_memory is None else parse_size(max_memory, "--max-memory")
        if limit < _LEAST_MEMORY:
            raise InputError(f"--max-memory is only {limit} bytes. Give a unit, as in 512MB.")
        site = Site(
            "",
            None if data is None else Path(data),
            *part,
            floor=Floor(min_rows, min_count),
            encoding=encoding,
            exclude=tuple(exclude),
            sheet=sheet,
            max_memory=limit,
        )
        pinned = {} if partners is None else _pinned(Path(state), join, Path(partners))
        choices = Choices(str(Path(state).absolute()), allow_unmasked, pinned, max_epsilon)
        registered = loadable_plugins() if self._own_process else None
        if registered is not None and (task is None or isinstance(task, str)):
            launch = partial(_in_process, choices, task, [*registered, *map(str, plugins)])
        else:
            for source in plugins:
                load_module(str(source))
            launch = partial(_in_thread, self._rules(choices), load_task(task))
        super().__init__(Path(state), site, launch, join, address, health_file)

    def _rules(self, choices: Choices) -> Rules:
        return choices.rules()


def _pinned(state: Path, join: str | None, partners: Path) -> dict[str, str]:
    name = (Identity.from_token(join) if join else Identity.load(state / IDENTITY_FILE)).name
    private_folder(state)
    keys = read_partners(partners, name, own_key(state).public_key().public_bytes_raw())
    return {partner: key.hex() for partner, key in keys.items()}


def _in_process(
    choices: Choices, task: str | None, plugins: list[str], site: Site, on_death: OnDeath
) -> Runner:
    orders = {"site": asdict(site), "task": task, "plugins": plugins, "path": sys.path}
    orders["choices"] = asdict(choices)
    return ProcessRunner("tersefed.children.job", orders, site.max_memory, on_death)


def _in_thread(rules: Rules, factory: TaskFactory | None, site: Site, on_death: OnDeath) -> Runner:
    return ThreadRunner(Participant(site, factory, gate=Gate(rules)), site.max_memory, on_death)
