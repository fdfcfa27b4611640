"""How much memory there is, and sizes as people write them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil
from pydantic import ByteSize, TypeAdapter

from tersefed_core.errors import InputError

_RESERVE = 200_000_000
_LARGEST_REUSED = 16 << 20
_CGROUP_LIMITS = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""The file that holds the limit, by controller. Version 2 of cgroups names none."""


def machine_memory(root: Path = Path("/")) -> int:
    """The bytes that this machine has, or fewer under a container, a unit or `ulimit`."""
    return min([psutil.virtual_memory().total, *_cgroup_limits(root), *_process_limits(root)])


@cache
def safe_share() -> int:
    """What a site's job may hold by default. The rest is for the daemon and the system."""
    memory = machine_memory()
    return min(memory * 3 // 4, max(memory - _RESERVE, memory // 2))


def reuse_freed_blocks() -> None:
    """Spares a daemon the page faults of taking each round's buffers from the system anew.

    glibc keeps freed memory up to twice the largest block that it has seen freed.
    """
    bytes(_LARGEST_REUSED)


def parse_size(size: str | int, option: str) -> int:
    """Bytes, from a number of them or a text such as "512MB", "1.5 GiB" or "2g"."""
    with suppress(ValueError):
        # pydantic ignores whatever follows a size, and so would read "1,5GB" as one byte.
        if re.fullmatch(r"\s*\d*\.?\d+\s*[a-zA-Z]*\s*", str(size)):
            return int(TypeAdapter(ByteSize).validate_python(str(size)))
    raise InputError(f"{option} needs a size, as in 512MB or 8GB, but got '{size}'.")


def show_size(size: float) -> str:
    """To three digits, in powers of 1,000."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} PB"


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Of our own group and of each above it. In a container, only the top may be mounted."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            group = PurePosixPath(path.lstrip("/"))
            for each in (group, *group.parents) if controller in _CGROUP_LIMITS else ():
                file = root / "sys/fs/cgroup" / controller / each / _CGROUP_LIMITS[controller]
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield int(file.read_text())


def _process_limits(root: Path) -> Iterator[int]:
    """Those of `ulimit -v` and `ulimit -d`."""
    with suppress(OSError):
        limits = (root / "proc/self/limits").read_text()
        yield from map(int, re.findall(r"Max (?:address space|data size) +(\d+)", limits))
