"""Server-sent events: bytes to events, keeping each event's raw bytes."""

import re

Event = tuple[
    bytes, bytes, bytes
]  # its raw bytes, its name and its data; the last two may be empty

_BOM = b"\xef\xbb\xbf"
# Two line ends. After a CRLF, a CR at the very end waits for its LF.
_BLANK_LINE = re.compile(rb"\n\n|\r\n\r\n|\r\n\n|\n\r\n|\r\r\n?|\n\r(?=.)", re.DOTALL)
_LONGEST_BLANK_LINE = 4


class EventReader:
    """The raw bytes of all events, followed by those of `flush`, are exactly what was fed."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        pending = self.pending
        # Nearly every read of a live stream is exactly one single-line event.
        if (
            not pending
            and chunk.find(b"\n") == len(chunk) - 2
            and chunk[-1:] == b"\n"
            and chunk[:6] == b"data: "
            and b"\r" not in chunk
        ):
            return [(chunk, b"", chunk[6:-2])]
        searched = max(len(pending) - _LONGEST_BLANK_LINE + 1, 0)
        pending += chunk
        ends = [blank.end() for blank in _BLANK_LINE.finditer(pending, searched)]
        if not ends:
            return []
        whole = bytes(pending[: ends[-1]])
        del pending[: ends[-1]]
        return [parse_event(whole[start:end]) for start, end in zip([0, *ends], ends, strict=False)]

    def flush(self) -> bytes:
        """What came after the last complete event."""
        rest, self.pending = bytes(self.pending), bytearray()
        return rest


def parse_event(raw: bytes) -> Event:
    name, data = b"", []
    for line in raw.removeprefix(_BOM).splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
    return raw, name, b"\n".join(data)


def format_event(data: bytes, name: bytes = b"") -> bytes:
    """`data` must be one line, as compact JSON is."""
    return (b"event: %b\n" % name if name else b"") + b"data: %b\n\n" % data
