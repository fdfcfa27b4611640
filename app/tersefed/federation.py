"""A federation on this machine: which sites there are, and what each is given."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tersefed.sites import Data, name_files, sites_of_files, sites_of_parts
from tersefed_core.errors import InputError
from tersefed_core.floor import Floor
from tersefed_core.job import Job
from tersefed_core.tables.spec import TableSpec
from tersefed_core.tasks.agreement import TaskFactory
from tersefed_core.tasks.task import Site

DEFAULT_PARTS = 4


@dataclass(frozen=True)
class Setup:
    data: "Data | None" = None
    """A file or a frame for each site, or one to split."""
    task: TaskFactory | str | None = None
    """For a custom job: the function that builds a site's task, or its MODULE:NAME."""
    sites: int | None = None
    """Split one file, or a custom task's data set, into this many sites."""
    skew: float | None = None
    """Deal each label in Dirichlet shares with this concentration; lower is more uneven."""
    split_by: str | None = None
    """Make one site of each value of this column."""
    plugins: Sequence[str] = ()
    min_rows: int = Floor.min_rows
    min_count: int = Floor.min_count
    encoding: str | None = None
    sheet: str | None = None

    @contextmanager
    def members(self, job: Job) -> Iterator[list[Site]]:
        """The sites. Where a file is split, its parts last until the block ends."""
        if self.task is not None and job.task.kind != "custom":
            raise InputError(f'--task needs kind = "custom", but the job has "{job.task.kind}".')
        with tempfile.TemporaryDirectory(prefix="tersefed-") as scratch:
            sites = self._sites(job, Path(scratch))
            chosen = set(job.sites.chosen([site.name for site in sites]))
            yield [site for site in sites if site.name in chosen]

    def _sites(self, job: Job, scratch: Path) -> list[Site]:
        files = name_files(self.data, scratch if isinstance(job.task, TableSpec) else None)
        floor = Floor(self.min_rows, self.min_count)
        owner = Site("", floor=floor, encoding=self.encoding, sheet=self.sheet)
        splits = self.sites is not None or self.skew is not None or self.split_by is not None
        if not files and not (splits and job.task.kind == "custom"):
            remedy = ", or --sites N" if job.task.kind == "custom" else ""
            raise InputError(f"There are no sites. Give --data FILE for each{remedy}.")
        if not splits:
            return sites_of_files(files, owner)
        if len(files) > 1:
            raise InputError("--sites, --skew and --split-by split one file. Give --data once.")
        if self.sites is not None and self.sites < 1:
            raise InputError(f"--sites must be at least 1, but is {self.sites}.")
        if self.split_by is not None and (self.sites is not None or self.skew is not None):
            raise InputError(
                "--split-by cannot be combined with --sites or --skew. Leave those out."
            )
        path = next(iter(files.values()), None)
        if job.task.kind == "custom" and self.skew is None and self.split_by is None:
            return sites_of_parts(path, self.sites or DEFAULT_PARTS, owner)
        return sites_of_files(self._split_table(job, path, scratch, owner), owner)

    def _split_table(
        self, job: Job, path: Path | None, scratch: Path, owner: Site
    ) -> dict[str, Path]:
        from tersefed_core.tables.split import split_file

        if path is None or not isinstance(job.task, TableSpec):
            raise InputError(
                "Only a job on tables can split its file that way. Give --data once for each site."
            )
        count = None if self.split_by is not None else self.sites or DEFAULT_PARTS
        return split_file(
            path,
            job.task.for_splitting(),
            scratch,
            sites=count,
            skew=self.skew,
            column=self.split_by,
            seed=job.seed,
            owner=owner,
        )
