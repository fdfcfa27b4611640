"""A worker as its owner sets it up."""

import logging
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

from tersefed.children.child import IN_CHILD
from tersefed.offers import as_typed, by_name, load_offer
from tersefed.plugins import load_module, loadable_plugins
from tersefed_client import worker
from tersefed_client.jobs.process import ProcessRunner
from tersefed_client.jobs.runner import Death, Runner
from tersefed_client.jobs.thread import ThreadRunner
from tersefed_client.owner.decisions import Decisions, deciding
from tersefed_client.owner.desk import Desk
from tersefed_client.owner.scribe import LoggedGate
from tersefed_core.errors import InputError
from tersefed_core.files import private_folder
from tersefed_core.floor import Floor
from tersefed_core.masking.site_keys import own_key, read_partners
from tersefed_core.memory import parse_size, safe_share
from tersefed_core.site.offer import UNNAMED, Offer
from tersefed_core.site.participant import Participant
from tersefed_core.site.rules import Choices
from tersefed_core.tasks.agreement import TaskFactory
from tersefed_core.tasks.task import Site
from tersefed_proto.identity import IDENTITY_FILE, Identity

log = logging.getLogger("tersefed.worker")

_LEAST_MEMORY = 1_000_000
OnDeath = Callable[[Runner, Death], None]


class Worker(worker.Worker):
    """One site's daemon. `run()` serves until `stop()`.

    Jobs run in a process of their own. If `task` is a function, or a plug-in is registered that no
    other process can import, they run in a thread of this one.

    Args:
        state: The folder for the site's identity, its log and its owner's decisions.
        join: A join token, the first time.
        data: The site's file or folder, or a dict of them by the names that jobs pick.
        task: For custom jobs, a function from a `Site` to a `Task`, or its "MODULE:NAME".
            Or a dict of them, by name.
        part: (index, count), where the site takes one part of a data set. The index is from 0.
        min_rows: Refuse a table, held-out part or batch that has fewer rows than this.
        min_count: Do not report a category, label or statistic that is based on fewer values.
        encoding: The encoding of a text file, if it is not UTF-8.
        sheet: The sheet to read, where the data is a workbook.
        exclude: Columns that no job may use.
        address: Where to reach the coordinator, if not where the token says.
        health_file: A file that exists while the worker is connected.
        max_memory: The most memory that a job may use, as "8GB" or in bytes. By default, three
            quarters of what the machine or its container has.
        allow_unmasked: Consent to jobs that show the coordinator this site's own figures.
        partners: A file with the keys of trusted sites. This site then contributes only to sums
            that include all of them.
        approve: Hold each new job until the owner accepts it, with `tersefed site approve`.
        max_epsilon: The budget of differential privacy for the life of the data. Once given, it
            holds in later starts too.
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
        data: str | Path | Mapping[str, str | Path] | None = None,
        task: TaskFactory | str | Mapping[str, TaskFactory | str] | None = None,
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
        approve: bool = False,
        max_epsilon: float | None = None,
        plugins: Sequence[str] = (),
    ) -> None:
        if os.environ.get(IN_CHILD) and self._own_process:
            raise InputError(
                'A job imports your script, so put Worker under if __name__ == "__main__":'
            )
        tasks: dict[str, TaskFactory | str] = by_name(task, "--task")
        files: dict[str, str | Path] = by_name(data, "--data")
        if not (files or tasks):
            raise InputError("The worker has no data and no task. Give --data, --task or both.")
        for path in files.values():
            if not Path(path).exists():
                raise InputError(f"There is no file {path}. Check the path given to --data.")
        if not join and not Path(state, IDENTITY_FILE).exists():
            raise InputError(
                f"{state} has not joined a coordinator. Give --join, with the token that its "
                "operator made for this site with `tersefed invite`."
            )
        limit = safe_share() if max_memory is None else parse_size(max_memory, "--max-memory")
        if limit < _LEAST_MEMORY:
            raise InputError(f"--max-memory is only {limit} bytes. Give a unit, as in 512MB.")
        if max_epsilon is not None and not 0 < max_epsilon < inf:
            raise InputError(f"--max-epsilon is {max_epsilon}. Give a positive number, such as 3.")
        site = Site(
            "",
            Path(files[UNNAMED]) if UNNAMED in files else None,
            *part,
            floor=Floor(min_rows, min_count),
            encoding=encoding,
            exclude=tuple(exclude),
            sheet=sheet,
            max_memory=limit,
        )
        state = Path(state).absolute()
        name = (Identity.from_token(join) if join else Identity.load(state / IDENTITY_FILE)).name
        private_folder(state)
        pinned = {} if partners is None else _pinned(state, name, Path(partners))
        choices = Choices(str(state), allow_unmasked, pinned, _budget_in_force(state, max_epsilon))
        registered = loadable_plugins() if self._own_process else None
        if registered is not None and all(isinstance(own, str) for own in tasks.values()):
            code = {"tasks": tasks, "plugins": [*registered, *map(str, plugins)]}
            launch = partial(_in_process, choices, code, files)
        else:
            for source in plugins:
                load_module(str(source))
            offer = load_offer(tasks, files)
            launch = partial(self._in_thread, choices, offer)
        desk = self._desk_for(state, _options(site, tasks, files, choices, approve))
        super().__init__(state, site, launch, join, address, health_file, desk)

    def _in_thread(self, choices: Choices, offer: Offer, site: Site, on_death: OnDeath) -> Runner:
        return ThreadRunner(self._participant(choices, offer, site), site.max_memory, on_death)

    def _participant(self, choices: Choices, offer: Offer, site: Site) -> Participant:
        return Participant(site, gate=LoggedGate(choices.rules()), offer=offer)

    def _desk_for(self, state: Path, options: dict[str, Any]) -> Desk | None:
        return Desk(state, options)


def _pinned(state: Path, name: str, partners: Path) -> dict[str, str]:
    keys = read_partners(partners, name, own_key(state).public_key().public_bytes_raw())
    return {partner: key.hex() for partner, key in keys.items()}


def _budget_in_force(state: Path, given: float | None) -> float | None:
    """A forgotten option must not open the data to exact jobs."""
    kept = Decisions.load(state).max_epsilon
    if given is None:
        if kept is not None:
            log.info(
                "--max-epsilon %g still holds from an earlier start. To remove the limit, run "
                "`tersefed site budget --lift`.",
                kept,
            )
        return kept
    if given != kept:
        with deciding(state, "budget", max_epsilon=given) as decisions:
            decisions.max_epsilon = given
    return given


def _options(
    site: Site,
    tasks: Mapping[str, TaskFactory | str],
    files: Mapping[str, str | Path],
    choices: Choices,
    approve: bool,
) -> dict[str, Any]:
    """Those that bear on what a job can read and send."""
    return {
        "data": as_typed({name: str(Path(path).absolute()) for name, path in files.items()}),
        "sheet": site.sheet,
        "task": as_typed({name: _reference(task) for name, task in tasks.items()}),
        "part": f"{site.index + 1}/{site.count}" if site.count > 1 else None,
        "exclude": sorted(site.exclude),
        "min_rows": site.floor.min_rows,
        "min_count": site.floor.min_count,
        "allow_unmasked": choices.allow_unmasked,
        "partners": sorted(choices.partners),
        "approve": approve,
        "max_epsilon": choices.max_epsilon,
    }


def _reference(task: TaskFactory | str) -> str:
    if isinstance(task, str):
        return task
    return f"{task.__module__}:{getattr(task, '__qualname__', type(task).__qualname__)}"


def _in_process(
    choices: Choices, code: Mapping[str, Any], files: object, site: Site, on_death: OnDeath
) -> Runner:
    orders = {"site": asdict(site), "choices": asdict(choices), "data": files, "path": sys.path}
    limits = site.max_memory, Path(choices.state), any(code.values())
    return ProcessRunner("tersefed.children.job", {**orders, **code}, *limits, on_death)
