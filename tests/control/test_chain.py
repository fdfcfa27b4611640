"""The log's file: what is altered shows, and what a crash leaves does not."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest

from tersefed_client.owner import chain
from tersefed_client.owner.chain import END_FILE, LOG_FILE, SiteLog, open_to_read
from tersefed_core.errors import InputError
from tersefed_core.masking.site_keys import KEY_FILE


def filled(state, entries=5):
    log = SiteLog(state)
    for number in range(entries):
        log.append("note", rows=number)
    return log


def rewrite(state, change):
    path = state / LOG_FILE
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(keepends=True))))


def test_it_can_be_checked_as_the_manual_says(tmp_path):
    log, previous = filled(tmp_path), ""
    for line in (tmp_path / LOG_FILE).read_bytes().splitlines(keepends=True):
        entry, signed = json.loads(line), line[: line.rindex(b',"signature"')]
        log.public.verify(bytes.fromhex(entry["signature"]), b"tersefed log line\0" + signed)
        assert (entry["format"], entry["previous"]) == (1, previous)
        previous = sha256(line).hexdigest()
    assert (log.read().faults, log.seal) == ([], f"5-{previous[:32]}")
    assert (tmp_path / LOG_FILE).stat().st_mode & 0o077 == 0


def test_a_change_of_any_byte_and_a_cut_at_any_byte_show(tmp_path):
    log, path = filled(tmp_path, 2), tmp_path / LOG_FILE
    whole = path.read_bytes()
    for at, byte in enumerate(whole):
        for altered in (whole[:at], whole[:at] + bytes([byte ^ 0x20]) + whole[at + 1 :]):
            path.write_bytes(altered)
            assert log.read().faults, at


ALTERATIONS = {
    "Entry 1 is missing": lambda lines: lines[1:],
    "Entries 2 to 3 are missing": lambda lines: [lines[0], *lines[3:]],
    "no longer holds that entry": lambda lines: lines[:-1],
    "reached entry 5": lambda lines: [],
    "does not follow": lambda lines: [lines[0], lines[2], lines[1], *lines[3:]],
    "Entry 5 does not follow": lambda lines: [*lines, lines[-1]],
    "Line 3 was changed": lambda lines: [x.replace(b'"rows":2', b'"rows":200') for x in lines],
    "Line 6 was changed": lambda lines: [*lines, b'{"event":"approved"}\n'],
}


@pytest.mark.parametrize("fault", ALTERATIONS)
def test_an_alteration_is_named_and_later_entries_do_not_hide_it(tmp_path, fault):
    log = filled(tmp_path)
    rewrite(tmp_path, ALTERATIONS[fault])
    assert fault in " ".join(log.read().faults)
    assert log.append("note") == 6
    assert log.read().faults and log.read().entries[-1]["n"] == 6


def test_a_cut_cannot_be_hidden_by_deleting_or_editing_the_end(tmp_path):
    log, end = filled(tmp_path), tmp_path / END_FILE
    rewrite(tmp_path, lambda lines: lines[:3])
    end.write_bytes(end.read_bytes().replace(b'"entries":5', b'"entries":3'))
    assert END_FILE in log.read().faults[0]
    end.unlink()
    assert END_FILE in log.read().faults[0]
    log.append("note")
    assert "before entry 4" in log.read().faults[0]


def test_only_a_kept_seal_shows_a_folder_that_was_put_back(tmp_path):
    log = filled(tmp_path)
    early, copies = (
        log.seal,
        {name: (tmp_path / name).read_bytes() for name in (LOG_FILE, END_FILE)},
    )
    log.append("note", rows=1)
    late = log.seal
    for name, content in copies.items():
        (tmp_path / name).write_bytes(content)
    log.append("note", rows=2)
    reading = log.read()
    reading.check_seal(early)
    assert not reading.faults
    reading.check_seal(late)
    assert late in reading.faults[0]
    with pytest.raises(InputError, match="is not a seal"):
        reading.check_seal("7")


@pytest.mark.parametrize("written", [1, 50, -1, None])
def test_a_crash_during_an_append_is_no_fault(tmp_path, written):
    log, path = filled(tmp_path), tmp_path / LOG_FILE
    end = (tmp_path / END_FILE).read_bytes()
    log.append("note")
    rewrite(tmp_path, lambda lines: [*lines[:-1], lines[-1][:written]])
    (tmp_path / END_FILE).write_bytes(end)
    assert not log.read().faults
    assert log.append("note") == (7 if written is None else 6)
    assert not log.read().faults and path.read_bytes().count(b"\n") == len(log.read().entries)


def test_an_entry_is_on_disk_before_append_returns(tmp_path, monkeypatch):
    log, synced = filled(tmp_path), []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_size))
    log.append("note")
    assert synced == [(tmp_path / LOG_FILE).stat().st_size]


def test_writers_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        log, *_ = pool.map(filled, [tmp_path] * 4)
    assert ([entry["n"] for entry in log.read().entries], log.read().faults) == (
        [*range(1, 21)],
        [],
    )


def test_another_key_or_a_newer_format_is_named(tmp_path, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(chain, "LOG_FORMAT", 2)
        log = filled(tmp_path)
    with pytest.raises(InputError, match="A newer tersefed"):
        log.read()
    (tmp_path / KEY_FILE).unlink()
    with pytest.raises(InputError, match="cannot be checked"):
        open_to_read(tmp_path)
    assert len(SiteLog(tmp_path).read().faults) == 5
