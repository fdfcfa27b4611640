"""Each run's folder: the model to start from, its last two checkpoints, and its final model."""

import shutil
from collections.abc import Iterator, Set
from pathlib import Path

from tersefed_core.coordinator.checkpoint import CHECKPOINT_FORMAT
from tersefed_core.documents import Document
from tersefed_core.errors import DamagedError
from tersefed_core.files import file_checksum, replacing, sync_folder
from tersefed_core.results import MODEL, save_model

RUNS = "runs"
INIT = "init.safetensors"
CHECKPOINTS = ("checkpoint.safetensors", "previous.safetensors")
"""The latest, and the one before."""
_SET_ASIDE = "damaged.safetensors"
SPENT = (INIT, *CHECKPOINTS, _SET_ASIDE)
"""What a run needs no longer once its model is saved."""


class RunFiles:
    """It touches no database, so any thread may call it."""

    def __init__(self, state: Path) -> None:
        self._folder = state / RUNS

    def path(self, run: int, name: str = "") -> Path:
        return self._folder / str(run) / name

    def create(self, run: int, init: Path | None) -> None:
        self._make_folder(run)
        if init:
            with replacing(self.path(run, INIT)) as scratch:
                init.replace(scratch)
                scratch.chmod(0o600)
        sync_folder(self._folder)

    def verified(self, run: int, name: str, checksum: str) -> Path:
        """The path of a file that the database holds a checksum of."""
        path = self.path(run, name)
        if not path.exists() or file_checksum(path) != checksum:
            raise damaged_model(run, name, path.exists())
        return path

    def checkpoints(self, run: int) -> Iterator[Path]:
        """Those that there are, latest first."""
        return (path for name in CHECKPOINTS if (path := self.path(run, name)).exists())

    def save_checkpoint(self, run: int, uid: str, checkpoint: Document) -> None:
        latest, previous = (self.path(run, name) for name in CHECKPOINTS)
        self._make_folder(run)
        with replacing(latest) as scratch:
            Document(checkpoint.fields | {"uid": uid}, checkpoint.arrays).save(scratch)
            if latest.exists():
                latest.replace(previous)

    def save_model(self, run: int, model: Document) -> str:
        """Returns the file's checksum."""
        self._make_folder(run)
        self.path(run, CHECKPOINTS[1]).unlink(missing_ok=True)  # the model may need its space
        with replacing(self.path(run, MODEL)) as scratch:
            save_model(model, scratch)
            return file_checksum(scratch)

    def drop(self, run: int, *names: str) -> None:
        for name in names:
            self.path(run, name).unlink(missing_ok=True)

    def delete(self, run: int) -> None:
        if self.path(run).exists():
            shutil.rmtree(self.path(run))

    def set_aside(self, checkpoint: Path) -> None:
        """Or a damaged one would become the one before, in place of a sound one."""
        checkpoint.replace(checkpoint.with_name(_SET_ASIDE))

    def sweep(self, known: Set[int], finished: Set[int]) -> None:
        """Removes what a kill left behind, but never the work of a run that is not `known`."""
        for folder in self._folder.glob("*/"):
            if folder.name.isdecimal():
                run = int(folder.name)
                self.drop(run, *(half_written.name for half_written in folder.glob(".*")))
                if run in finished:
                    self.drop(run, *SPENT)
                elif run not in known and all(path.name == INIT for path in folder.iterdir()):
                    self.delete(run)

    def _make_folder(self, run: int) -> None:
        for folder in (self._folder, self.path(run)):
            folder.mkdir(0o700, exist_ok=True)


def damaged_model(run: int, name: str, exists: bool) -> DamagedError:
    model = "model" if name == MODEL else "model to start from"
    return DamagedError(
        f"Run {run}'s {model} is {'damaged' if exists else 'missing'} at the coordinator "
        f"({RUNS}/{run}/{name}). Copy that file from a backup, or delete the run."
    )


def load_checkpoint(path: Path, uid: str) -> Document:
    """Raises a DamagedError unless it is whole, and this run's. Format 1 names no run."""
    checkpoint = Document.load(path, CHECKPOINT_FORMAT)
    if checkpoint.fields.get("format") != 1 and checkpoint.fields.get("uid") != uid:
        raise DamagedError(f"{path} belongs to another run.")
    return checkpoint
