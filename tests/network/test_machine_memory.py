import psutil
import pytest

from tersefed_core.errors import InputError
from tersefed_core.memory import machine_memory, parse_size, show_size

GROUPS = {
    "a container, version 2": ("0::/", {"memory.max": "5000"}, 5000),
    "a unit in a tighter slice": (
        "0::/a.slice/b.service",
        {"a.slice/memory.max": "3000", "a.slice/b.service/memory.max": "max"},
        3000,
    ),
    "a container, version 1": (
        "5:cpu:/docker/f00\n4:memory:/docker/f00",
        {"memory/memory.limit_in_bytes": "7000"},
        7000,
    ),
    "no limit": ("4:memory:/", {"memory/memory.limit_in_bytes": str(2**63 - 4096)}, None),
}


@pytest.mark.parametrize(("groups", "files", "limit"), GROUPS.values(), ids=GROUPS)
def test_the_tightest_limit_counts(tmp_path, groups, files, limit):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine_memory(tmp_path) == (limit or psutil.virtual_memory().total)


def test_a_ulimit_counts(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/limits").write_text(
        "Max data size             unlimited            unlimited            bytes\n"
        "Max stack size            1000                 unlimited            bytes\n"
        "Max address space         6000                 9000                 bytes\n"
    )
    assert machine_memory(tmp_path) == 6000


def test_a_machine_with_no_cgroups_has_all_its_memory(tmp_path):
    assert machine_memory(tmp_path) == psutil.virtual_memory().total


def test_sizes_as_people_write_them():
    sizes = {"512MB": 512e6, "512m": 512e6, " 1.5 GiB ": 1.5 * 2**30, "2Gb": 2e9, 4096: 4096}
    assert {text: parse_size(text, "--x") for text in sizes} == sizes
    shown = [show_size(size) for size in (12, 999_700, 1.5e9, 512e6, 3e19)]
    assert shown == ["12 bytes", "1 MB", "1.5 GB", "512 MB", "30,000 PB"]


@pytest.mark.parametrize("text", ["", "lots", "1,5GB", "-1GB", "50%", "1e9", "2 GB or so", "3XB"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(InputError, match="--max-memory needs a size"):
        parse_size(text, "--max-memory")
