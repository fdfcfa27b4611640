"""Messages survive the wire, and nothing else gets through it."""

import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bowls
from bench import Bench
from tersefed_core.errors import PacketError
from tersefed_core.protocol.messages import Kind, Message
from tersefed_proto.frames import MAX_FRAME_BYTES, Assembler, pack
from tersefed_proto.heartbeat import Heartbeat
from tersefed_proto.tersefed_pb2 import Frame
from tersefed_server.spool import Spool

LIMIT = 1 << 24


def message_of(*sizes):
    rng = np.random.default_rng(0)
    payloads = [(number, rng.bytes(size)) for number, size in enumerate(sizes)]
    return Message(Kind.REPORT, 7, 2, 300, 1, payloads, [0.1, -1e300], 5, True)


@pytest.mark.parametrize("budget", [0, 1 << 30], ids=["on disk", "in memory"])
@pytest.mark.parametrize("sizes", [(), (0,), (65536,), (65537,), (3, 0, 3_000_000), (327680, 1)])
def test_a_message_arrives_whole_and_its_size_is_that_of_its_frames(sizes, budget, tmp_path):
    message, assembler = message_of(*sizes), Assembler(Spool(tmp_path, budget).allocate)
    parcel = pack(message)
    frames = list(parcel.frames())
    *partial, (arrived, size) = [assembler.feed(frame, LIMIT) for frame in frames]
    assert not any(partial)
    assert arrived == message if sizes else arrived.scalars == message.scalars
    assert size == parcel.size == sum(map(len, frames))
    assert max(map(len, frames)) <= MAX_FRAME_BYTES
    assert all(Frame.FromString(frame).SerializeToString() == frame for frame in frames)


def test_the_two_lists_of_kinds_agree():
    assert dict(Frame.Kind.items()) == {kind.name: kind.value for kind in Kind}


def test_a_huge_declared_size_is_refused_before_any_room_is_made():
    rooms = []
    head = Frame(run=1, payloads=[b"\0"], sizes=[1 << 60]).SerializeToString()
    with pytest.raises(PacketError, match="over the limit"):
        Assembler(rooms.append).feed(head, LIMIT)
    assert not rooms


def test_a_missing_chunk_is_noticed():
    head, _, second, *_ = pack(message_of(1 << 20)).frames()
    assembler = Assembler()
    assembler.feed(head, LIMIT)
    with pytest.raises(PacketError, match="torn"):
        assembler.feed(second, LIMIT)


def test_the_spool_keeps_to_its_budget_and_gets_it_back(tmp_path):
    spool = Spool(tmp_path, budget=3 << 20)
    tracemalloc.start()
    rooms = [spool.allocate(1 << 20) for _ in range(10)]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 3 << 20 <= held < 4 << 20
    kind = type(rooms[0])
    for room in rooms[3:]:
        room.append(memoryview(bytes(1 << 20)))
        room.close()
    rooms.clear()
    assert type(spool.allocate(3 << 20)) is kind


frames = st.builds(
    Frame,
    kind=st.integers(0, 11),
    run=st.just(1),
    epoch=st.integers(0, 2),
    round=st.integers(1, 4),
    action=st.integers(0, 3),
    payloads=st.lists(
        st.binary(max_size=40) | st.sampled_from([b"\xff{}", b"\xff[]", b'\xff{"rows":1}']),
        max_size=3,
    ),
    scalars=st.lists(st.floats(), max_size=3),
    since=st.integers(0, 2**64 - 1),
    sizes=st.lists(st.integers(0, 2**64 - 1), max_size=1),
).map(lambda frame: frame.SerializeToString())


@given(st.lists(frames | st.binary(max_size=30), max_size=4))
@pytest.mark.slow
def test_no_frame_crashes_either_end(stream):
    bench = Bench(bowls.job(), 2)
    bench.connect()
    bench.play_to_round(2)
    for frame in stream:
        with suppress(PacketError):
            if whole := Assembler().feed(frame, LIMIT):
                bench.sites["s00"].handle(whole[0])
                bench.hear("s01", whole[0])
    assert "at the coordinator" not in bench.record["message"]


def test_silence_ends_a_link_within_thirty_seconds_but_a_slow_transfer_does_not():
    idle, slow = Heartbeat(), Heartbeat()
    assert [idle.tick() for _ in range(7)] == [True] * 6 + [False]
    slow.heard(more_to_come=True)
    for ticks in (5, 20, 80, 80, 200):
        assert all(slow.tick() for _ in range(ticks))
        slow.heard(more_to_come=True)
    slow.heard()
    assert not all(slow.tick() for _ in range(7))
