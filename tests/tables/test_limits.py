"""A small file that would grow huge is refused before it has."""

import bz2
import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pytest

from tersefed_core.errors import InputError
from tersefed_core.job import parse_task
from tersefed_core.tasks.task import Site

MB = 1_000_000
ODS = (
    '<office:document-content xmlns:office="o" xmlns:table="t" xmlns:text="x"><office:body>'
    '<office:spreadsheet><table:table table:name="s">{}</table:table></office:spreadsheet>'
    "</office:body></office:document-content>"
)


def read(path, kind="linear", **owner):
    task = {"kind": kind} | (
        {"target": "y"} if ".svm" not in path.name and kind == "linear" else {}
    )
    return parse_task(task).open(Site("north", path, **owner), None)


def refused(path, words, most=60 * MB, **owner):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=words):
            read(path, **owner)
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


def packed(path, head, piece, megabytes):
    """Packed files may be joined end to end, so one megabyte is packed only once."""
    pack = {".gz": gzip.compress, ".bz2": bz2.compress}.get(path.suffix, bytes)
    path.write_bytes(pack(head) + pack(piece * (MB // len(piece))) * megabytes)
    return path


def table(rows):
    numbers = np.random.default_rng(0).integers(100, size=(rows, 2))
    return b"a,y\n" + b"".join(b"%d,%d\n" % (a, y) for a, y in numbers.tolist())


BOMBS = {
    "one line": ("t.csv.gz", b"", b"a", 1500, "line of over 16 MiB"),
    "one line of bzip2": ("t.csv.bz2", b"a,y\n", b"a", 1500, "line of over 16 MiB"),
    "one line, not packed": ("t.csv", b"a,y\n", b"a", 20, "line of over 16 MiB"),
    "one line after a table": ("t.csv.gz", table(50_000), b"1,", 50, "line of over 16 MiB"),
    "one line of LIBSVM": ("t.svm.gz", b"1 1:1\n1", b" 1:1", 1500, "line of over 16 MiB"),
    "many cells": ("t.csv.gz", b"y", b",10", 15, "250,000 cells"),
    "many cells after a table": ("t.csv.gz", table(500), b"10,", 15, "250,000 cells"),
    "rows": ("t.csv.gz", b"a,y\n", b"1,0\n", 600, "200 times its size"),
    "empty lines": ("t.csv.gz", b"", b"\n", 600, "200 times its size"),
    "long lines": ("t.csv.gz", b"a,y\n", b"1" * (MB - 3) + b",0\n", 600, "200 times its size"),
    "rows of LIBSVM": ("t.svm.gz", b"", b"1 1:1\n", 600, "200 times its size"),
}


@pytest.mark.parametrize(("name", "head", "piece", "size", "words"), BOMBS.values(), ids=BOMBS)
def test_a_bomb_of_text(tmp_path, name, head, piece, size, words):
    refused(packed(tmp_path / name, head, piece, size), words)


@pytest.mark.slow
def test_a_packed_file_is_held_to_the_owners_memory(tmp_path):
    path = packed(tmp_path / "t.csv.gz", b"", table(150_000), 50)
    refused(path, "4 times the memory", max_memory=10 * MB)


def test_a_table_that_packs_very_well_is_read_whole(tmp_path):
    rows = b"1,2\n3,5\n" + b" " * 9992 + b"4,4\r\n"
    path = packed(tmp_path / "t.csv.gz", b"a,y\n", rows, 30)
    assert path.stat().st_size * 200 < 29 * MB
    assert read(path).summary.rows == 30 * 3 * (MB // len(rows))


def workbook(path, rows, change=lambda name, content: [content]):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(plain := io.BytesIO())
    with (
        zipfile.ZipFile(plain) as old,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=6) as new,
    ):
        for name in old.namelist():
            with new.open(name, "w") as file:
                file.writelines(change(name, old.read(name)))
    return path


@pytest.mark.parametrize("member", ["sheet1.xml", "styles.xml"])
@pytest.mark.parametrize("honest", [True, False])
def test_a_workbook_that_unpacks_too_far(tmp_path, member, honest):
    def pad(name, content):
        return [content.ljust(MB), *[b" " * MB] * 39] if name.endswith(member) else [content]

    path = workbook(tmp_path / "t.xlsx", [["a", "y"], [1, 2]], pad)
    if not honest:
        sizes = ((40 * MB).to_bytes(4, "little"), MB.to_bytes(4, "little"))
        assert path.read_bytes().count(sizes[0]) == 2
        path.write_bytes(path.read_bytes().replace(*sizes))
    refused(path, "workbook unpacks to over 32 MB")


def test_a_workbook_that_uses_one_long_text_everywhere(tmp_path):
    cells = b'<row><c t="s"><v>0</v></c></row>' * 50_000

    def fill(name, content):
        return [content.replace(b"</sheetData>", cells + b"</sheetData>")]

    path = workbook(tmp_path / "t.xlsx", [[1, 2]], fill)
    with zipfile.ZipFile(path, "a") as book:
        book.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'a' * 30_000}</t></si></sst>")
    refused(path, "workbook unpacks")


def ods_row(times, columns, text="1"):
    return (
        f'<table:table-row table:number-rows-repeated="{times}"><table:table-cell table:number-'
        f'columns-repeated="{columns}" office:value-type="string"><text:p>{text}</text:p>'
        "</table:table-cell></table:table-row>"
    )


@pytest.mark.parametrize(
    "rows",
    [
        ods_row(1_000_000, 50),
        ods_row(1, 1, '<text:s text:c="1500000000"/>'),
        ods_row(1, 50) + '<table:table-row table:number-rows-repeated="1000000"/>' + ods_row(1, 1),
    ],
    ids=["cells", "spaces", "a far cell"],
)
def test_an_open_document_that_repeats_too_much(tmp_path, rows):
    with zipfile.ZipFile(path := tmp_path / "t.ods", "w") as book:
        book.writestr("content.xml", ODS.format(rows))
    refused(path, "workbook unpacks")


def test_a_packed_matrix_is_held_to_the_owners_memory(tmp_path):
    np.savez_compressed(path := tmp_path / "t.npz", A=np.zeros((1500, 1500)), a=[0], b=[0])
    refused(path, "matrix needs at least 18 MB", 5 * MB, kind="bilinear", max_memory=10 * MB)
