from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.samples import cut
from toolmend.wire.framing import FrameReader

LINES = [b"data: a", b"data:b", b"data", b": note", b"event: x", b"id: 1", "data: é".encode()]


@settings(max_examples=500)
@given(
    st.lists(st.lists(st.sampled_from(LINES), min_size=1, max_size=3), max_size=4),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.integers(0, 30),
)
def test_events_and_their_bytes_survive_any_cutting(events, newline, size):
    body = b"".join(newline.join([*lines, b"", b""]) for lines in events) + b"data: rest"
    reader = FrameReader()
    read = [event for piece in cut(body, size) for event in reader.feed(piece)]
    assert b"".join(raw for raw, _, _ in read) + reader.flush() == body
    assert [data for _, _, data in read] == [
        b"\n".join(line[5:].strip() for line in lines if line.startswith(b"data"))
        for lines in events
    ]


def test_a_bom_and_a_name():
    raw = b"\xef\xbb\xbfevent: ping\ndata:  two\n\n"
    assert FrameReader().feed(raw) == [(raw, b"ping", b" two")]
