"""The frames of the local protocol."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odsbus._errors import DecodeError
from odsbus._protocol import declared_formats, frames
from odsbus._protocol.values.encode import encode

frame_lists = st.lists(st.tuples(st.integers(1, 3), st.binary(max_size=20)), max_size=5)


def stream_of(sent):
    return b"".join(
        declared_formats.Frame.build({"type": kind, "body": body}) for kind, body in sent
    )


@settings(max_examples=50)
@given(frame_lists)
def test_frames_are_written_as_declared_and_read_whole(sent):
    assert b"".join(frames.frame(*one) for one in sent) == stream_of(sent)
    assert frames.Framer().feed(stream_of(sent)) == sent


@settings(max_examples=50)
@given(frame_lists)
def test_fed_a_byte_at_a_time_a_frame_comes_out_with_its_last_byte(sent):
    framer = frames.Framer()
    for one in sent:
        *early, last = [framer.feed(bytes([byte])) for byte in stream_of([one])]
        assert not any(early)
        assert last == [one]


@given(frame_lists, st.lists(st.integers(0, 60)))
def test_a_stream_may_be_cut_anywhere(sent, cuts):
    stream, framer = stream_of(sent), frames.Framer()
    pieces = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert [one for piece in pieces for one in framer.feed(piece)] == sent


def test_a_frame_that_is_too_large_is_refused_by_its_header():
    assert frames.Framer().feed(frames.HEADER.pack(frames.MAX_FRAME_BYTES, frames.DATA)) == []
    with pytest.raises(DecodeError, match="too large"):
        frames.Framer().feed(frames.HEADER.pack(frames.MAX_FRAME_BYTES + 1, frames.DATA))


def test_a_control_frame_comes_back():
    ((kind, body),) = frames.Framer().feed(frames.control("seed", channel=1, tags=["a"]))
    assert kind == frames.CONTROL
    assert frames.read_control(body) == {"op": "seed", "channel": 1, "tags": ["a"]}


@pytest.mark.parametrize("value", [None, ["op"], {}, {"op": 1}])
def test_a_control_frame_must_name_an_operation(value):
    with pytest.raises(DecodeError, match="no operation"):
        frames.read_control(encode(value))
