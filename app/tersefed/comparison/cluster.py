"""Simulations on a Dask cluster, which need not see the user's files.

Each run gets a copy of the data and of the user's own code, and a fresh process. So runs share no
random generator or thread pool, and a cluster never holds an old version of a module.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from tersefed.comparison.trials import Runner, Trial
from tersefed.plugins import load_module, load_task
from tersefed.threads import thread_environment, threads_per_site
from tersefed_core.documents import Document
from tersefed_core.errors import InputError, TersefedError
from tersefed_core.job import Job
from tersefed_core.tasks.task import Site

Files = dict[str, bytes]
"""The files' contents, by their paths in a run's folder."""

CONNECT_SECONDS = 10
_ON_CLUSTER = "TERSEFED_ON_CLUSTER"


@contextmanager
def dask_runner(
    address: str, sites: list[Site], task: str | None, plugins: Sequence[str], init: Document | None
) -> Iterator[Runner]:
    if os.environ.get(_ON_CLUSTER):
        raise InputError(
            'The cluster imports your script. Compare under if __name__ == "__main__":'
        )
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError('--scheduler needs Dask: pip install "tersefed[dask]".') from None
    files = _pack(sites, task, plugins, init)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None

    def run(jobs: Sequence[Job]) -> Iterator[tuple[int, Trial]]:
        try:
            shared, threads = client.scatter([files], hash=False)[0], threads_per_site(len(sites))
            futures = {
                client.submit(_errand, shared, json.dumps(job.as_given()), threads, pure=False): at
                for at, job in enumerate(jobs)
            }
            for future in as_completed(futures, loop=client.loop):
                yield futures[future], Trial(**json.loads(future.result()))
        except Exception as error:  # whatever a cluster throws
            raise TersefedError(
                f"The cluster failed: {error}. It needs workers, and this version of tersefed."
            ) from error

    with client:
        yield run


def _pack(
    sites: list[Site], task: str | None, plugins: Sequence[str], init: Document | None
) -> Files:
    files: Files = {}
    places: dict[Path | None, str | None] = {None: None}
    for path in (site.data for site in sites):
        if path is not None and path not in places:
            place = places[path] = f"data-{len(places)}/{path.resolve().name}"
            for file in filter(Path.is_file, [path, *path.rglob("*")]):
                files[Path(place, file.relative_to(path)).as_posix()] = file.read_bytes()
    if task:
        source, _, name = task.rpartition(":")
        task = f"{_pack_code(source, files)}:{name}"
    if init:
        with tempfile.TemporaryDirectory() as folder:
            init.save(Path(folder, "init"))
            files["init.safetensors"] = Path(folder, "init").read_bytes()
    orders = {
        "sites": [asdict(site) | {"data": places[site.data]} for site in sites],
        "task": task,
        "plugins": [_pack_code(source, files) for source in plugins],
    }
    return files | {"orders.json": json.dumps(orders).encode()}


def _pack_code(source: str, files: Files) -> str:
    """Adds a module that is not installed, with those it imported from beside it."""
    module = load_module(source)
    file = Path(module.__file__ or "")
    if {"site-packages", "dist-packages"} & set(file.parts):
        return source
    root = file.parents[module.__name__.count(".") + (file.stem == "__init__")]
    for name, loaded in list(sys.modules.items()):
        relative = name.replace(".", "/")
        for place in (f"{relative}.py", f"{relative}/__init__.py"):
            if getattr(loaded, "__dict__", {}).get("__file__") == str(root / place):
                files[place] = (root / place).read_bytes()
    files[file.relative_to(root).as_posix()] = file.read_bytes()
    return file.name if source.lower().endswith(".py") else source


def _errand(files: Files, job: str, threads: int) -> str:
    """Runs one errand, on a Dask worker."""
    with tempfile.TemporaryDirectory(prefix="tersefed-") as name:
        for place, content in files.items():
            Path(name, place).parent.mkdir(parents=True, exist_ok=True)
            Path(name, place).write_bytes(content)
        ended = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=job.encode(),
            stderr=subprocess.PIPE,
            cwd=name,
            env=os.environ | thread_environment(threads) | {_ON_CLUSTER: "1"},
        )
        if ended.returncode:
            last = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise TersefedError(f"a run ended with exit code {ended.returncode} ({last})")
        return Path(name, "trial.json").read_text("utf-8")


def _simulate_here() -> None:
    """This runs in the errand's own process and folder."""
    from tersefed.simulator import drive

    folder = Path.cwd()
    orders = json.loads((folder / "orders.json").read_bytes())
    for source in orders["plugins"]:
        load_module(source)
    factory, start = load_task(orders["task"]), folder / "init.safetensors"
    init = Document.load(start) if start.exists() else None

    sites = TypeAdapter(list[Site]).validate_python(orders["sites"])
    sites = [replace(site, data=site.data and folder / site.data) for site in sites]
    trial = Trial.of(Job.load(json.load(sys.stdin)), lambda job: drive(job, sites, factory, init))
    (folder / "trial.json").write_text(json.dumps(asdict(trial)), "utf-8")


if __name__ == "__main__":
    _simulate_here()
