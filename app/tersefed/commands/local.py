"""`run` and `simulate`: one job, with every site on this machine."""

from contextlib import ExitStack
from typing import Annotated

from typer import Option

from tersefed.commands import options as o
from tersefed.commands.dashboard import dashboard_beside, staying_open
from tersefed.commands.local_job import LocalJob, takes_local_job


@takes_local_job
def run(
    given: LocalJob,
    dashboard: Annotated[
        bool, Option("--dashboard", help="Also serve a web page that shows the run live.")
    ] = False,
    curves: o.Curves = None,
) -> None:
    """Run a job on this machine, with a coordinator and a worker process for each site.

    Ctrl-C stops the run and keeps its best model.

    Example: tersefed run job.toml --data north.csv --data south.csv --out result
    """
    from tersefed.api import federation_for, unless_bad_input
    from tersefed.commands.endings import conclude
    from tersefed.display import make_console, progress
    from tersefed.rounds import TensorBoard
    from tersefed_core.results import check_vacant

    job, setup = given.load()
    check_vacant(given.out, given.overwrite)
    on_round = TensorBoard(curves) if curves else None
    with ExitStack() as stack:
        with progress(make_console()) as watch:
            federation = stack.enter_context(federation_for(job, setup))
            if dashboard:
                stack.enter_context(dashboard_beside(federation.state))
            result = unless_bad_input(federation.run(job, given.init, watch, on_round))
        if not dashboard:
            stack.close()
        with staying_open(dashboard and result.status != "stopped"):
            conclude(result, given.out, given.overwrite)


@takes_local_job
def simulate(given: LocalJob, curves: o.Curves = None) -> None:
    """Run a job inside one process, which suits many sites or a debugger.

    The result and the byte counts are exactly those of `run`.

    Example: tersefed simulate job.toml --data all.csv --sites 8 --out result
    """
    from tersefed.api import in_one_process
    from tersefed.commands.endings import conclude
    from tersefed.display import make_console, progress
    from tersefed.rounds import TensorBoard
    from tersefed_core.results import check_vacant

    job, setup = given.load()
    check_vacant(given.out, given.overwrite)
    on_round = TensorBoard(curves) if curves else None
    with progress(make_console()) as watch:
        result = in_one_process(job, setup, given.init, watch, on_round)
    conclude(result, given.out, given.overwrite)
