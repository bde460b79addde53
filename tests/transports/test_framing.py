from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode

from iflow_sync._base.errors import ProtocolError
from iflow_sync._transports.framing import PING, Frames, Lines

cuts = st.lists(st.integers(0, 400) | st.integers(0, 200_000), max_size=30)
bodies = st.binary(max_size=20) | st.sampled_from([125, 126, 65535, 65536]).map(lambda n: b"x" * n)


def split(splitter, stream, places=()):
    edges = [0, *sorted(places), len(stream) + 200_000]
    return [message for a, b in pairwise(edges) for message in splitter.feed(stream[a:b])]


def frame(opcode, body, final=True):
    return Frame(opcode, body, final).serialize(mask=False)


def frames(limit):
    return Frames(limit, lambda opcode, body: None)


@settings(deadline=None, database=None)
@given(st.lists(bodies), cuts)
def test_lines_survive_any_split(pieces, places):
    stream = b"\n".join(pieces) + b"\n"
    assert split(Lines(len(stream)), stream, places) == list(filter(None, stream.split(b"\n")))


@settings(deadline=None, database=None)
@given(st.lists(st.lists(st.tuples(bodies, st.booleans()), min_size=1, max_size=4)), cuts)
def test_fragments_and_pings_survive_any_split(messages, places):
    stream, pings, seen = b"", [], []
    for fragments in messages:
        for index, (body, ping) in enumerate(fragments):
            stream += frame(
                Opcode.CONT if index else Opcode.TEXT, body, index == len(fragments) - 1
            )
            if ping:
                stream += frame(Opcode.PING, body[:125])
                pings.append((PING, body[:125]))
    expected = [b"".join(body for body, _ in fragments) for fragments in messages]
    splitter = Frames(max(map(len, expected), default=0), lambda *control: seen.append(control))
    assert split(splitter, stream, places) == expected
    assert seen == pings


@settings(deadline=None, database=None)
@given(st.binary(), cuts)
def test_noise_has_one_outcome_however_it_is_split(noise, places):
    def outcome(places):
        try:
            return split(frames(50), noise, places)
        except ProtocolError as error:
            return str(error)

    assert outcome(places) == outcome(())


@pytest.mark.parametrize(
    ("make", "stream"),
    [
        (Lines, b"x" * 11),
        (Lines, b"x" * 11 + b"\n"),
        (frames, frame(Opcode.TEXT, b"x" * 11)),
        (frames, b"\x81\x7f" + (2**40).to_bytes(8, "big")),
        (frames, frame(Opcode.TEXT, b"x" * 6, False) + b"\x80\x05"),
    ],
)
@pytest.mark.parametrize("places", [(), range(20)])
def test_the_limit_applies_before_a_message_is_whole(make, stream, places):
    with pytest.raises(ProtocolError, match="max_message_size"):
        split(make(10), stream, places)


@pytest.mark.parametrize(
    "stream",
    [b"\x80\0", b"\xc1\0", b"\x83\0", b"\x81\x80", b"\x09\0", b"\x89\x7e\0\x7e", b"\x01\0\x81\0"],
)
def test_invalid_frames_are_refused(stream):
    with pytest.raises(ProtocolError, match="WebSocket frame"):
        split(frames(1000), stream)
