"""Running a comparison: in this process, over worker processes, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from tersefed.api import Options, load_job, setup_of, worker_plugins
from tersefed.comparison.outcome import Comparison
from tersefed.comparison.standings import Entry
from tersefed.comparison.trials import Runner, Trial, one_by_one
from tersefed.comparison.variants import Variant, cross, rivals
from tersefed.federation import Setup
from tersefed.plugins import load_task, task_reference
from tersefed.simulator import drive
from tersefed.sites import Data
from tersefed.start import Start, starting_model
from tersefed_core.errors import InputError, TersefedError
from tersefed_core.job import Job, JobSource
from tersefed_core.tasks.task import Site

DEFAULT_SEEDS = 3

Watch = Callable[[Entry, int, int], None]
"""Gets each run as it ends, with how many have ended and how many there are."""


@dataclass(frozen=True)
class Contest:
    """What a comparison varies, and where its runs take place."""

    methods: Sequence[str] = ()
    codecs: Sequence[str] = ()
    steps: Sequence[str] = ()
    seeds: int = DEFAULT_SEEDS
    processes: bool = False
    scheduler: str | None = None


def compare(
    job: JobSource,
    data: "Data | None" = None,
    *,
    methods: str | Sequence[str] = (),
    codecs: str | Sequence[str] = (),
    steps: str | float | Sequence[str | float] = (),
    seeds: int = DEFAULT_SEEDS,
    processes: bool = False,
    scheduler: str | None = None,
    init: Start | None = None,
    out: str | Path | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Runs each of `methods` with each of `codecs` and `steps`, once for each seed.

    With none of the three, the job's own method meets the usual rivals.

    Args:
        job: A TOML file or a dict.
        data: The sites' data, as for `simulate`.
        methods: Each a name with any keys of its own, as in "masha1 codec=randk:0.3 batches=4".
        codecs: Codecs to try each method with.
        steps: Step sizes to try each method with.
        seeds: How many runs each figure is the median of.
        processes: Use real worker processes, as `run` does.
        scheduler: The address of a Dask cluster to spread the runs over.
        init: A result, or its folder, whose model every run starts from.
        out: A folder for the tables and the report.
        **options: As for `simulate`.

    Example:
        comparison = tersefed.compare("job.toml", ["a.csv", "b.csv"], methods=["auto", "masha1"])
    """
    if out is not None:
        Comparison.check_vacant(out)
    setup = setup_of(data, options)
    contest = Contest(_texts(methods), _texts(codecs), _texts(steps), seeds, processes, scheduler)
    comparison = hold(contest, load_job(job, setup), setup, init)
    if out is not None:
        comparison.save(out)
    return comparison


def hold(
    contest: Contest, job: Job, setup: Setup, init: Start | None = None, watch: Watch | None = None
) -> Comparison:
    """With `watch`, as the command has, Ctrl-C keeps the runs that have ended."""
    if not isinstance(contest.seeds, int) or contest.seeds < 1:
        raise InputError(f"--seeds must be a count of at least 1, but is {contest.seeds}.")
    with setup.members(job) as sites:
        names = [site.name for site in sites]
        variants = cross(job, names, contest.methods, contest.codecs, contest.steps)
        with _runner(contest, variants, setup, sites, init) as run:
            if not (contest.methods or contest.codecs or contest.steps):
                variants = cross(job, names, rivals(job, _automatic(job, run)), (), ())
            jobs = [
                Job.load(variant.job, [f"seed={job.seed + offset}"])
                for offset in range(contest.seeds)
                for variant in variants
            ]
            trials = _collect(run(jobs), variants, len(jobs), watch)
    _require_one(list(trials.values()))
    entries = [
        Entry(variant.extras, own)
        for first, variant in enumerate(variants)
        if (own := [trials[at] for at in range(first, len(jobs), len(variants)) if at in trials])
    ]
    return Comparison(sorted(entries, key=lambda entry: entry.rank), len(jobs) - len(trials))


def _collect(
    endings: Iterator[tuple[int, Trial]], variants: list[Variant], count: int, watch: Watch | None
) -> dict[int, Trial]:
    trials: dict[int, Trial] = {}
    try:
        for at, trial in endings:
            if trial.record["status"] == "stopped":  # how a real coordinator takes Ctrl-C
                raise KeyboardInterrupt
            trials[at] = trial
            if watch:
                watch(Entry(variants[at % len(variants)].extras, [trial]), len(trials), count)
    except KeyboardInterrupt:
        if not (watch and trials):
            raise
    return trials


@contextmanager
def _runner(
    contest: Contest, variants: list[Variant], setup: Setup, sites: list[Site], init: Start | None
) -> Iterator[Runner]:
    model = starting_model(init)
    if contest.processes and contest.scheduler:
        raise InputError("A cluster runs simulations. Give --processes or --scheduler, not both.")
    if not (contest.processes or contest.scheduler):
        factory = load_task(setup.task)
        yield one_by_one(lambda job: drive(job, sites, factory, model))
        return
    task = task_reference(setup.task)
    plugins = list(dict.fromkeys(p for each in variants for p in worker_plugins(each.job, setup)))
    if contest.scheduler:
        from tersefed.comparison.cluster import dask_runner

        with dask_runner(contest.scheduler, sites, task, plugins, model) as run:
            yield run
    else:
        from tersefed.processes import local_federation

        with local_federation(sites, task, plugins) as federation:
            yield one_by_one(lambda job: federation.run(job, init))


def _automatic(job: Job, run: Runner) -> str:
    """What "auto" picks depends on the data, so it takes a run of one round to know."""
    [(_, trial)] = run([Job.load(job.as_given() | {"method": {}, "stop": {"rounds": 1}})])
    _require_one([trial])
    return str(trial.record["method"])


def _require_one(trials: list[Trial]) -> None:
    """If every run failed, the fault is the job's or the data's."""
    if all(trial.record["status"] == "failed" for trial in trials):
        record = trials[0].record
        raise (InputError if record["bad_input"] else TersefedError)(record["message"])


def _texts(given: str | float | Sequence[str | float]) -> list[str]:
    items = [given] if isinstance(given, str | int | float | Mapping) else given
    if any(isinstance(each, Mapping) for each in items):
        raise InputError('Give each method as text, such as "masha1 codec=randk:0.3 batches=4".')
    return [str(each) for each in items]
