"""Lines that are read as bytes give just what the csv reader and `float` give."""

import csv
import io
import re

import numpy as np
import pytest

from tersefed_core.tables.read.delimited import read_delimited
from tersefed_core.tables.read.header import Hints
from tersefed_core.tables.read.quantities import Notation, read_numbers
from tersefed_core.tables.read.spans import Lines

TAME = ["1", "-2.5", "x", "", "NA", " 7", "7 ", "é", "\xa0", '"a"', '""', '"a,b"', '" "', "id"]
WILD = ['"', 'a"b', '"a""b"', '"a" ', '"a\nb"', ",", "\n", "\r", "\0", " " * 50, "z" * 50]


def test_lines_are_split_as_by_the_csv_reader_or_left_to_it():
    random, taken = np.random.default_rng(0), 0
    choices = np.array(TAME * 4 + WILD, object)
    for _ in range(4000):
        width, end = random.integers(1, 4), str(random.choice(["\n", "\r\n", "\r"]))
        text = end.join(map(",".join, random.choice(choices, (3, width))))
        text += end * int(random.integers(2))
        if lines := Lines.of(text, ",", width, ["id", "x", "1"][:width]):
            rows = list(csv.reader(io.StringIO(text, newline=""), skipinitialspace=True))
            assert [list(row) for row in zip(*lines.values(), strict=True)] == rows, repr(text)
            assert all("".join(row).strip() and row[0] != "id" for row in rows)
            taken += 1
    assert taken > 500


def column(texts):
    return Lines.of("".join(f"x;{text}\n" for text in texts), ";", 2, None)[1]


@pytest.mark.parametrize("mark", [".", ",", ""])
def test_a_simple_decimal_is_the_float_of_its_text_and_no_other_cell_is_read(mark):
    random = np.random.default_rng(0)
    signs = [*"0123456789" * 4, *"00..,,-+e_"]
    texts = ["".join(random.choice(signs, n)) for n in random.integers(16, size=5000)]
    texts += ["-0", "-0.0", "-", "0", "00", "-01", "9" * 15, "-0.000000000001"]
    simple = re.compile(r"-?(0|[1-9]\d*)" + rf"(\{mark}\d+)?" * bool(mark)).fullmatch
    expected = np.array([float(t.replace(",", ".")) if simple(t) else np.nan for t in texts])
    numbers, marked = column(texts).decimals(mark)
    assert numbers.tobytes() == expected.tobytes() and marked == bool(mark)


def test_texts_that_share_a_hash_stay_apart():
    texts = [f"c{n}" for n in np.random.default_rng(0).integers(10**6, size=3000)] * 2
    listed, places = column(texts).distinct()
    assert len(listed) > len(set(texts))
    assert [listed[place] for place in places] == texts
    assert list(dict.fromkeys(listed)) == list(dict.fromkeys(texts))


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", ".")])
def test_a_long_messy_file_is_read_alike_either_way(monkeypatch, separator, mark):
    random, count = np.random.default_rng(0), 15_000
    odd = ["", "NA", "1e-05", "+3", " 4", "007", "12%", "-", '"5"', "inf"]
    numbers = [
        [str(x).replace(".", mark) for x in random.normal(0, 50, count).round(digits)]
        for digits in (3, 17)
    ]
    messy = np.where(random.random(count) < 0.1, random.choice(odd, count), numbers[0])
    words = random.choice(["north", "Zürich", f'"a{separator} b"', "", "w" * 30], count)
    lines = [*map(separator.join, zip(*numbers, messy, words, strict=True))]
    header = separator.join("abcd")
    text = "\r\n".join([header, *lines[:9000], header, "", *lines[9000:]])

    def read():
        columns = read_delimited(io.StringIO(text, newline=""), Hints()).read(range(4)).values()
        notation = Notation(given=mark)
        return [
            (read_numbers(own, notation).tobytes(), own.as_written().tolist()) for own in columns
        ]

    as_bytes = read()
    monkeypatch.setattr(Lines, "of", lambda *given: None)
    assert as_bytes == read() and len(as_bytes[0][1]) == count


def test_each_column_of_a_wide_chunk_gets_its_own_numbers():
    values = np.random.default_rng(0).normal(size=(200, 400)).round(3)
    values[:, 170] = values[:, 170].round() + 10
    rows = [[f"{value:g}" for value in row] + ["a long text" * 30] for row in values]
    lines = Lines.of("".join(",".join(row) + "\n" for row in rows), ",", 401, None)
    for place, expected in enumerate(values.T):
        numbers, marked = lines[place].decimals(".")
        assert numbers.tolist() == expected.tolist() and marked == (place != 170)
        assert np.isnan(lines[place].decimals("")[0][expected % 1 != 0]).all()
