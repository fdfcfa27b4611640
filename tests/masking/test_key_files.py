"""A site's lasting key, and files of partners' keys as people save them."""

import pytest

from bench import lasting_key
from tersefed_core.errors import InputError
from tersefed_core.masking.site_keys import KEY_FILE, MAX_PARTNERS, key_line, own_key, read_partners

KEYS = {
    name: lasting_key(name).public_key().public_bytes_raw() for name in ("us", "north", "St Mary")
}
OWN, NORTH, MARY = (key_line(name, key) for name, key in KEYS.items())
PARTNERS = {name: key for name, key in KEYS.items() if name != "us"}


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "partners.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_partners(path, "us", KEYS["us"])

    return read


def separated(mark):
    return "\n".join(line.replace(" tersefed-", f"{mark}tersefed-") for line in (NORTH, MARY))


SAVED = {
    "plain": f"{NORTH}\n{MARY}\n",
    "shared by all": f"{OWN}\n{NORTH}\n{MARY}\n{NORTH}",
    "Notepad": f"\ufeff{NORTH}\r\n{MARY}\r\n",
    "PowerShell": f"{NORTH}\r\n{MARY}\r\n".encode("utf-16"),
    "notes": f"# Checked by telephone\n\n  {NORTH}  \n\t{MARY}  # since May\n",
    "from a web page": separated("\u00a0"),
    "tabs": separated("\t"),
    "CSV": separated(","),
    "quoted CSV": "\n".join('"{}","{}"'.format(*line.rsplit(" ", 1)) for line in (NORTH, MARY)),
    "YAML": separated(": "),
    "quoted in a reply": f"> {NORTH}\n> {MARY}",
    "wrapped by mail": separated("\n"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_is_read_as_people_save_it(read, content):
    assert read(content) == PARTNERS


@pytest.mark.parametrize("name", ["#1", '"Mercy"', "a=b, c:", "Zürich 北"])
def test_any_name_that_a_site_can_have_is_read(read, name):
    assert read(key_line(name, KEYS["north"])) == {name: KEYS["north"]}


def test_a_line_that_is_commented_out_is_no_partner(read):
    assert read(f"{NORTH}\n# {MARY}\n#{MARY}").keys() == {"north"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "names 0 other sites"),
        (OWN, "names 0 other sites"),
        (f"{NORTH}\n{MARY[:-1]}", "Line 2 .* not a whole key"),
        (f"{NORTH}\n{MARY[:-9]}A{MARY[-8:]}", "Line 2 .* exact name"),
        (NORTH.replace("north", "south"), "Line 1 .* exact name"),
        (f"{NORTH}\nsouth\n{MARY}", "Line 2"),
        (f"{NORTH}\nsouth", "Line 2"),
        (f"{NORTH} {MARY}", "Line 1"),
        (f"{NORTH}\n{key_line('north', KEYS['us'])}", "Line 2 .* another key than that of an earl"),
        (key_line("us", KEYS["north"]), "another key than this site's own"),
        (b"PK\x03\x04\0\0", "plain text"),
        (rb"{\rtf1\ansi " + NORTH.encode() + b"}", "Line 1"),
        ("x" * (2**20 + 1), "over 1 MiB"),
        (" " * 900_000 + "x", "Line 1"),
        ("\n".join(key_line(str(n), bytes(32)) for n in range(MAX_PARTNERS + 1)), "may name 1 to"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_not_right_is_refused_with_its_line(read, content, words):
    with pytest.raises(InputError, match=words):
        read(content)


def test_a_key_is_made_once_and_only_its_owner_can_read_it(tmp_path):
    first = own_key(tmp_path).private_bytes_raw()
    assert own_key(tmp_path).private_bytes_raw() == first
    assert (tmp_path / KEY_FILE).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1, "ed25519": "00"}', "damaged"),
        ('{"format": 2}', "newer"),
    ],
)
def test_a_key_that_cannot_be_read_is_never_replaced(tmp_path, content, words):
    (tmp_path / KEY_FILE).write_text(content)
    with pytest.raises(InputError, match=words):
        own_key(tmp_path)
    assert (tmp_path / KEY_FILE).read_text() == content
