"""Split a stream into frames, keeping each one's raw bytes: server-sent events, or JSON lines."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from toolmend.wire.jsonio import Object, as_text, dumps

Frame = tuple[bytes, bytes, bytes]  # its raw bytes, its name and its data; two may be empty

ERROR = b"error"
_BOM = b"\xef\xbb\xbf"
# Two line ends. After a CRLF, a CR at the very end waits for its LF.
_BLANK_LINE = re.compile(rb"\n\n|\r\n\r\n|\r\n\n|\n\r\n|\r\r\n?|\n\r(?=.)", re.DOTALL)
_LONGEST_SEPARATOR = 4


def parse_event(raw: bytes) -> Frame:
    name, data = b"", []
    for line in raw.removeprefix(_BOM).splitlines():
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
        elif field == ERROR:  # no field of the standard, but llama.cpp has sent it
            name = ERROR
            data.append(value.strip())
    return raw, name, b"\n".join(data)


def format_event(data: bytes, name: bytes = b"") -> bytes:
    """`data` must be one line, as compact JSON is."""
    return (b"event: %b\n" % name if name else b"") + b"data: %b\n\n" % data


def _format_typed(frame: Object) -> bytes:
    kind = as_text(frame.get("type"))
    return format_event(dumps(frame), kind.encode() if kind.isprintable() else b"")


@dataclass(frozen=True, kw_only=True)
class Framing:
    content_type: str
    separator: re.Pattern[bytes]
    usual: re.Pattern[bytes]  # one frame's name and data, as nearly every read of a live stream is
    terminator: bytes
    parse: Callable[[bytes], Frame]
    format: Callable[[Object], bytes]

    def join(self, frames: Iterable[Object]) -> bytes:
        return b"".join(map(self.format, frames))


EVENTS = Framing(
    content_type="text/event-stream",
    separator=_BLANK_LINE,
    usual=re.compile(rb"(?:event: ([\w.]+)\n)?data: ([^\r\n]*)\n\n"),
    terminator=b"\n\n",
    parse=parse_event,
    format=lambda frame: format_event(dumps(frame)),
)
NAMED_EVENTS = replace(EVENTS, format=_format_typed)
LINES = Framing(
    content_type="application/x-ndjson",
    separator=re.compile(rb"\n"),
    usual=re.compile(rb"()(\{.*\})\n"),
    terminator=b"\n",
    parse=lambda raw: (raw, b"", raw.removeprefix(_BOM).strip()),
    format=lambda frame: dumps(frame) + b"\n",
)


class FrameReader:
    """The raw bytes of all frames, followed by those of `flush`, are exactly what was fed."""

    def __init__(self, framing: Framing = EVENTS) -> None:
        self.pending = bytearray()
        self._separator, self._parse = framing.separator, framing.parse
        self._match_usual = framing.usual.fullmatch

    def feed(self, chunk: bytes) -> list[Frame]:
        pending = self.pending
        if not pending and (usual := self._match_usual(chunk)):
            name, data = usual.groups(b"")
            return [(chunk, name, data)]
        searched = max(len(pending) - _LONGEST_SEPARATOR + 1, 0)
        pending += chunk
        ends = [found.end() for found in self._separator.finditer(pending, searched)]
        if not ends:
            return []
        whole = bytes(pending[: ends[-1]])
        del pending[: ends[-1]]
        return [self._parse(whole[start:end]) for start, end in zip([0, *ends], ends, strict=False)]

    def flush(self) -> bytes:
        """What came after the last complete frame."""
        rest, self.pending = bytes(self.pending), bytearray()
        return rest
