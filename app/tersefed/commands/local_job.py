"""The options that `run`, `simulate` and `compare` share: a job, and its sites on this machine."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import update_wrapper
from inspect import Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tersefed.commands import options as o
from tersefed_core.floor import Floor

if TYPE_CHECKING:
    from tersefed.federation import Setup
    from tersefed_core.job import Job


@dataclass(frozen=True)
class LocalJob:
    """A job and its local sites, as the command line gives them."""

    job: o.JobFile
    out: o.Out
    data: o.Files = None
    task: o.TaskName = None
    sets: o.Sets = None
    init: o.Init = None
    overwrite: o.Overwrite = False
    plugins: o.Plugins = None
    sites: Annotated[int | None, Option(metavar="N", help="Split one data file into N sites.")] = (
        None
    )
    skew: Annotated[
        float | None,
        Option(
            metavar="A",
            help="Split one file so that the sites get different mixes of labels, in Dirichlet(A) "
            "shares. A lower A is more uneven.",
        ),
    ] = None
    split_by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Split one file into a site for each value of this column."),
    ] = None
    min_rows: o.MinRows = Floor.min_rows
    min_count: o.MinCount = Floor.min_count
    encoding: o.Encoding = None
    sheet: o.Sheet = None

    def load(self) -> "tuple[Job, Setup]":
        from tersefed.api import load_job
        from tersefed.federation import Setup

        setup = Setup(
            self.data,
            self.task,
            self.sites,
            self.skew,
            self.split_by,
            self.plugins or (),
            self.min_rows,
            self.min_count,
            self.encoding,
            self.sheet,
        )
        return load_job(self.job, setup, self.sets or ()), setup


def takes_local_job(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads one flat signature, so LocalJob's fields replace the first parameter."""
    shared, (_, *own) = signature(LocalJob).parameters, signature(command).parameters.values()

    def flat(**options: Any) -> None:
        command(LocalJob(**{name: options.pop(name) for name in shared}), **options)

    update_wrapper(flat, command)
    flat.__signature__ = Signature([*shared.values(), *own])  # type: ignore[attr-defined]
    return flat
