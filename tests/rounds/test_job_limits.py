"""A job file cannot make its parser blow up, nor its name a terminal."""

import tomllib
import tracemalloc

import pytest

import bowls
from tersefed_core.errors import InputError
from tersefed_core.job import Job

HEAD = '[task]\nkind = "custom"\n[task.params]\n'
LONG = "a." * 5000 + "a"
BOMBS = {
    "a dotted key": (f"{LONG} = 1", "nested too deeply"),
    "with quotes and spaces": ("\"a\" . 'b'\t. " * 2500 + "c = 1", "nested too deeply"),
    "with marks in its quotes": ('"=,]#\\"".' * 5000 + "c = 1", "nested too deeply"),
    "a header": (f"[{LONG}]", "nested too deeply"),
    "an array of tables": (f"[[{LONG}]]", "nested too deeply"),
    "in an inline table": (f"x = [{{{LONG} = 1}}]", "nested too deeply"),
    "after texts with quotes": (f"x = '''\"''''\ny = \"\"\"'\\\\\"\"\"\n{LONG} = 1", "too deeply"),
    "after a comment with quotes": (f"# '''\n{LONG} = 1\n# '''", "nested too deeply"),
    "many short ones": ("".join(f"k{n}{'.a' * 25} = 1\n" for n in range(15_000)), "50,000 keys"),
    "many headers": ("".join(f"[k{n}{'.a' * 25}]\n" for n in range(15_000)), "50,000 keys"),
    "arrays": ("x = " + "[" * 100_000, "nested too deeply"),
    "inline tables": ("x = " + "{a=" * 10_000, "nested too deeply"),
    "a long number": ("x = " + "1" * 900_000, "1,000 characters"),
    "in hexadecimal": ("x = 0x" + "f" * 900_000, "1,000 characters"),
    "a large file": ("#" * (1 << 20), "over 1 MiB"),
}


@pytest.mark.parametrize(("text", "words"), BOMBS.values(), ids=BOMBS)
def test_a_bomb_is_refused_in_little_memory(tmp_path, text, words):
    (path := tmp_path / "job.toml").write_text(HEAD + text)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=words):
            Job.load(path)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("value", [f"{{{LONG} = 1}}", f"1\n{LONG} = 1", "1" * 5000])
def test_set_has_the_same_limits(value):
    with pytest.raises(InputError, match=r"--set task\.params\.x: the value"):
        Job.load(bowls.job(), [f"task.params.x={value}"])


def test_a_bare_text_may_be_long():
    text = "Say it again. " * 100 + "Done."
    assert Job.load(bowls.job(), [f"task.params.x={text}"]).task.params == {"x": text}


def test_dots_in_texts_comments_and_numbers_are_no_keys(tmp_path):
    text = HEAD + "\n".join(
        [
            f"# {LONG} = 1",
            f'basic = "\\"{LONG}"',
            f"literal = '{LONG}\\'",
            f'lines = """\n"{LONG}" = ""\n"""',
            f"raw = '''it's\n{LONG} = 1'''",
            f'"{LONG}" = 1',
            f"weights = [{'0.5, ' * 60_000}]",
            *(f"column{n} = {{ range = [0.5, 1.5] }}" for n in range(5000)),
        ]
    )
    (path := tmp_path / "job.toml").write_text(text)
    assert Job.load(path).task.params == tomllib.loads(text)["task"]["params"]


@pytest.mark.parametrize("mark", "\n\r\t\0\x1b\x7f\x85\x9b\u2028\u202e\u2066", ids=ascii)
def test_a_name_has_no_control_character_unless_it_is_stored(mark):
    job = bowls.job() | {"name": f"a{mark}b"}
    with pytest.raises(InputError, match="no control character"):
        Job.load(job)
    assert Job.stored(job).name == "a b"


def test_a_name_may_be_in_any_script_or_come_from_any_file(tmp_path):
    name = "étude\u00a0№1 می\u200cخواهم 研究"
    assert Job.load(bowls.job() | {"name": name}).name == name
    (path := tmp_path / "a\tb.toml").write_text(HEAD)
    assert Job.load(path).name == "a b"
