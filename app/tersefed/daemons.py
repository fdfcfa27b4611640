"""A worker as its owner sets it up."""

from collections.abc import Sequence
from pathlib import Path

from tersefed.plugins import load_task
from tersefed_client import worker
from tersefed_core.errors import InputError
from tersefed_core.floor import Floor
from tersefed_core.tasks.agreement import TaskFactory
from tersefed_core.tasks.task import Site
from tersefed_proto.identity import IDENTITY_FILE


class Worker(worker.Worker):
    """One site's daemon. `run()` serves until `stop()`.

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

    Example:
        worker = tersefed.Worker("north", join=token, data="north.csv")
        threading.Thread(target=worker.run).start()
    """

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
    ) -> None:
        if data is None and task is None:
            raise InputError("A worker needs something to work on. Give --data, --task or both.")
        if data is not None and not Path(data).exists():
            raise InputError(f"There is no file {data}. Check the path given to --data.")
        if not join and not Path(state, IDENTITY_FILE).exists():
            raise InputError(
                f"{state} has not joined a coordinator. Give --join, with the token that its "
                "operator made for this site with `tersefed invite`."
            )
        site = Site(
            "",
            None if data is None else Path(data),
            *part,
            floor=Floor(min_rows, min_count),
            encoding=encoding,
            exclude=tuple(exclude),
            sheet=sheet,
        )
        super().__init__(Path(state), site, load_task(task), join, address, health_file)
