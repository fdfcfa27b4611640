"""Running a job on this machine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from tersefed.federation import Setup
from tersefed.plugins import load_module, load_task, plugin_sources, task_reference
from tersefed.result import Result, with_warnings
from tersefed.rounds import OnRound
from tersefed.sites import Data
from tersefed.start import Start, starting_model
from tersefed_core.coordinator.plan import check_job
from tersefed_core.coordinator.record import Record
from tersefed_core.errors import InputError, suggest
from tersefed_core.job import Job, JobSource
from tersefed_core.results import check_vacant
from tersefed_core.tasks.agreement import TaskFactory

if TYPE_CHECKING:
    from tersefed.processes import LocalFederation

Watch = Callable[[Record], None]
"""Gets the run's `record` and `events` a few times a second."""


class Options(TypedDict, total=False):
    """The fields of `Setup`."""

    task: TaskFactory | str | None
    sites: int | None
    skew: float | None
    split_by: str | None
    plugins: Sequence[str]
    min_rows: int
    min_count: int
    encoding: str | None
    sheet: str | None


def simulate(
    job: JobSource,
    data: "Data | None" = None,
    *,
    init: Start | None = None,
    out: str | Path | None = None,
    on_round: OnRound | None = None,
    **options: Unpack[Options],
) -> Result:
    """Runs a job in this process, with the same bits and byte counts as `run`.

    Bad input raises InputError; any other ending is in the result's `status`. Each note on a
    table's schema is also a `DataWarning`.

    Args:
        job: A TOML file, or a dict of the same shape.
        data: A file or a data frame for each site, as a list or by name; or one to split.
        init: The model to start from: a result or its folder, or a state dict or its file.
        out: A folder to save the result in.
        on_round: A function that gets each round's figures, as a dict.
        **options: `task`, `sites`, `skew`, `split_by`, `plugins`, `min_rows`, `min_count`,
            `encoding` and `sheet`, as the command's options of those names.

    Example:
        job = {"task": {"kind": "logistic", "target": "ill"}}
        print(tersefed.simulate(job, ["east.csv", "north.csv"]).coefficients())
    """
    return _saved(
        partial(in_one_process, on_round=on_round), job, setup_of(data, options), init, out
    )


def run(
    job: JobSource,
    data: "Data | None" = None,
    *,
    init: Start | None = None,
    out: str | Path | None = None,
    on_round: OnRound | None = None,
    **options: Unpack[Options],
) -> Result:
    """Like `simulate`, with a real coordinator and one worker process for each site.

    Args:
        job, data, init, out, on_round, **options: As for `simulate`.

    Example:
        if __name__ == "__main__":
            print(tersefed.run("job.toml", ["east.csv", "north.csv"], out="result"))
    """
    return _saved(
        partial(over_processes, on_round=on_round), job, setup_of(data, options), init, out
    )


def setup_of(data: "Data | None", options: Options) -> Setup:
    for name in options.keys() - Options.__optional_keys__:
        if name in Job.model_fields:
            raise InputError(f"'{name}' is a key of the job, and not an argument. Put it there.")
        raise InputError(f"Unknown argument '{name}'. {suggest(name, Options.__annotations__)}")
    return Setup(data, **options)


def in_one_process(
    job: Job,
    setup: Setup,
    init: Start | None = None,
    watch: Watch | None = None,
    on_round: OnRound | None = None,
) -> Result:
    from tersefed.simulator import drive

    factory, model = load_task(setup.task), starting_model(init)
    with setup.members(job) as sites:
        return unless_bad_input(drive(job, sites, factory, model, watch, on_round))


def over_processes(
    job: Job, setup: Setup, init: Start | None = None, on_round: OnRound | None = None
) -> Result:
    with federation_for(job, setup) as federation:
        return unless_bad_input(federation.run(job, init, on_round=on_round))


@contextmanager
def federation_for(job: Job, setup: Setup) -> Iterator["LocalFederation"]:
    from tersefed.processes import local_federation

    task, plugins = task_reference(setup.task), worker_plugins(job, setup)
    with setup.members(job) as sites:
        check_job(job, [site.name for site in sites])
        with local_federation(sites, task, plugins) as federation:
            yield federation


def worker_plugins(job: Job, setup: Setup) -> list[str]:
    """What another process must import to know the job's method and codecs."""
    names = [job.method.name, *(spec.partition(":")[0] for spec in job.method.codecs())]
    return [*setup.plugins, *plugin_sources(names)]


def load_job(job: JobSource, setup: Setup, sets: Sequence[str] = ()) -> Job:
    """The user's code comes first, as it may register what the job names."""
    for source in setup.plugins:
        load_module(source)
    load_task(setup.task)
    return Job.load(job, sets)


def _saved(
    drive: Callable[[Job, Setup, Start | None], Result],
    job: JobSource,
    setup: Setup,
    init: Start | None,
    out: str | Path | None,
) -> Result:
    if out is not None:
        check_vacant(Path(out), overwrite=False)
    result = drive(load_job(job, setup), setup, init)
    if out is not None:
        result.save(out)
    return with_warnings(result)


def unless_bad_input(result: Result) -> Result:
    """Later in a run there is progress to keep, but not in a direct fit."""
    if result.record["bad_input"] and (result.rounds <= 1 or result.record["method"] == "direct"):
        raise InputError(result.message)
    return result
