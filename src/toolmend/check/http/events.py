"""Server-sent events, by the WHATWG rules, and JSON lines, from recorded chunks.

The proxy has a reader of its own. Sharing it would forgive the same faults twice.
"""

import codecs
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from toolmend.check.http.client import Chunk

_LINE_END = re.compile(rb"\r\n|\r|\n")
_FIELDS = (b"data", b"event", b"id", b"retry", b"error", b"")


@dataclass(frozen=True)
class TimedEvent:
    at: float
    data: str
    name: str = "message"
    terminated: bool = True


def looks_like_events(body: bytes) -> bool:
    start = body[:4096].removeprefix(codecs.BOM_UTF8).lstrip()
    return start.startswith(tuple(name + b":" for name in _FIELDS))


def read_events(chunks: Sequence[Chunk]) -> list[TimedEvent]:
    """The events that have data, each with the time at which its last data line was complete."""
    events = []
    data: list[str] = []
    name, arrived = "", 0.0
    for at, line in _lines(chunks):
        field, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if not line:
            if data:
                events.append(TimedEvent(arrived, "\n".join(data), name or "message"))
            data, name = [], ""
        elif field == "data":
            data.append(value)
            arrived = at
        elif field == "event":
            name = value
        elif field == "error":
            # No client knows this field, but some servers report a failure in it.
            events.append(TimedEvent(at, value, "error"))
    if data:
        events.append(TimedEvent(arrived, "\n".join(data), name or "message", terminated=False))
    return events


def read_json_lines(chunks: Sequence[Chunk]) -> list[TimedEvent]:
    return [TimedEvent(at, line) for at, line in _lines(chunks) if line.strip()]


def _lines(chunks: Sequence[Chunk]) -> Iterator[tuple[float, str]]:
    # Lines are cut from the joined bytes, so no character or CRLF is ever split.
    body = b"".join(chunk.data for chunk in chunks)
    chunk_ends = list(accumulate(len(chunk.data) for chunk in chunks))
    start = len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0
    for line_end in _LINE_END.finditer(body, start):
        at = chunks[bisect_left(chunk_ends, line_end.start() + 1)].at
        yield at, body[start : line_end.start()].decode(errors="replace")
        start = line_end.end()
    if start < len(body):
        yield chunks[-1].at, body[start:].decode(errors="replace")
