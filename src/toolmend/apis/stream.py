"""A streamed reply, for any wire API.

An API reads each event when it arrives and says which text it carries. The hold buffer keeps the
original bytes, and events are rewritten only as they leave it. So after a fault or a limit, what is
left to send is exactly what the server sent.
"""

import re
from abc import ABC, abstractmethod

from toolmend.apis.findings import Finding
from toolmend.apis.hold import HoldBuffer, Mark
from toolmend.apis.shortcut import Shortcut
from toolmend.repair.message import Message
from toolmend.repair.options import Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import Ending, Rule, Verdict
from toolmend.wire.jsonio import Object, Unreadable, loads
from toolmend.wire.sse import EventReader, parse_event

DONE = b"[DONE]"
_LONGEST_DONE = 16
_HEARTBEAT = re.compile(rb"[\w\s.:-]*")  # such as `data: keep-alive`
_MOST_EVENTS_AT_ONCE = 1024
_MOST_BYTES_AT_ONCE = 1024 * 1024
# Held events are compressed, and take less than this multiple of their text.
_STORED_PER_HELD, _STORED_FOR_FREE = 8, 1024 * 1024


class ReplyStream(ABC):
    def __init__(self, request: Request, options: Options, *, record: bool = False) -> None:
        self.request = request
        self.options = options
        self.findings: list[Finding] = []  # the caller empties these two
        self.faults: list[Exception] = []
        self.backlog = False  # `drain` has more to give
        self.paused = False
        self.saw_done = False
        self.hold = HoldBuffer()
        self.held = self.hold.front  # true while events wait
        self._record = record
        self._reader = EventReader()
        self._arrived = 0  # events are numbered in order
        self._released = 0
        self._shortcut: Shortcut | None = None
        self._only_text: tuple[Message, str, str] | None = None  # all that the last event did
        self._edit_all = False
        self._gave_up = False
        self._unterminated = False  # the body's last event had no blank line

    @property
    def weight(self) -> int:
        """How many bytes the next step may have to work through."""
        return self.hold.peak + len(self._reader.pending)

    def feed(self, chunk: bytes) -> bytes:
        """Take the server's next bytes, and return those that may go to the client."""
        if self.passes_at_once(chunk):
            return chunk
        self._leave_shortcut()
        if self._gave_up:
            self.hold.push(self._reader.flush() + chunk, [])
            return self.drain()
        raw = b""
        for raw, name, data in self._reader.feed(chunk):
            self._take(raw, name, data)
        if self._reader.pending or self.hold.stored > _STORED_FOR_FREE:
            self._check_limits()
        out = self.drain()
        if self._only_text and out.endswith(raw) and not (self.held or self._reader.pending):
            self._shortcut = Shortcut.like(raw, *self._only_text)
        return out

    def passes_at_once(self, chunk: bytes) -> bool:
        """Take the bytes if they are one ordinary event that can go out as it is."""
        return self._shortcut is not None and self._shortcut.passes(chunk)

    def close(self, ending: Ending) -> bytes:
        """The body is over: cleanly, by a close that may have been a cut-off, or broken."""
        self._leave_shortcut()
        rest = self._reader.flush()
        if ending is not Ending.CUT and rest:
            self._take(*parse_event(rest))
        elif rest:
            self.hold.push(rest, [])
        if not self._gave_up:
            try:
                # An event with no bytes carries whatever has to be added at the end.
                self.hold.push(b"", self._end(ending))
                self._unterminated = bool(rest)
            except Exception as error:
                self._fail(error)
        return self.drain()

    def drain(self) -> bytes:
        out: list[bytes] = []
        held, size = self.held, 0
        self.backlog = False
        while held and not self.paused:
            raw, marks = held[0]
            if not self._gave_up:
                edit = self._edit_all
                for gate, _, end in marks:
                    if end > gate.safe:
                        return b"".join(out)
                    edit = edit or end > gate.cut
                if edit:
                    raw = self._edited(raw, marks)
            out.append(raw)
            self.hold.pop()
            self._released += 1
            size += len(raw)
            if held and (len(out) >= _MOST_EVENTS_AT_ONCE or size > _MOST_BYTES_AT_ONCE):
                self.backlog = True
                break
        return b"".join(out)

    @abstractmethod
    def keep_alive(self) -> bytes:
        """An event that changes nothing, to send while others wait."""

    @abstractmethod
    def _read(self, data: bytes) -> list[Mark]:
        """Note one event's data. Raises Unreadable."""

    @abstractmethod
    def _end(self, ending: Ending) -> list[Mark]:
        """Settle whatever is still open."""

    @abstractmethod
    def _lose_track(self) -> None:
        """Repair no text from here on."""

    @abstractmethod
    def _rewrite(self, event: Object, marks: list[Mark]) -> list[Object] | None:
        """The events to send in place of this one, or None to send it as it came."""

    @abstractmethod
    def _closing(self) -> bytes:
        """What to add before `[DONE]`, or else at the end of the body."""

    @abstractmethod
    def _format(self, event: Object) -> bytes: ...

    def _take(self, raw: bytes, name: bytes, data: bytes) -> None:
        marks: list[Mark] = []
        self._only_text = None
        try:
            if self._gave_up:
                pass
            elif len(raw) > self.options.max_held:
                self._reach_limit()
            elif name == b"error":
                marks = self._end(Ending.CUT)
            elif len(data) < _LONGEST_DONE and data.strip() == DONE:
                self.saw_done = True
                marks = self._end(Ending.CLEAN)
            elif data and name != b"ping":
                marks = self._read(data)
        except Unreadable:
            if not _HEARTBEAT.fullmatch(data):
                self._lose_track()  # it may have carried text
        except Exception as error:
            self._fail(error)
        self.hold.push(raw, marks)
        self._arrived += 1
        if len(marks) != 1 or self._gave_up:
            self._only_text = None

    def _feed_text(self, message: Message, field: str, text: str) -> Mark:
        self._only_text = message, field, text
        scanner = message.feed(field, text)
        return scanner, scanner.length - len(text), scanner.length

    def _leave_shortcut(self) -> None:
        shortcut, self._shortcut, self._only_text = self._shortcut, None, None
        if shortcut:
            self._arrived += len(shortcut.unread)
            self._released += len(shortcut.unread)
            try:
                shortcut.catch_up()
            except Exception as error:
                self._fail(error)

    def _edited(self, raw: bytes, marks: list[Mark]) -> bytes:
        try:
            _, name, data = parse_event(raw)
            if not raw or data.strip() == DONE:
                added = self._closing()
                needs_blank_line = added and self._unterminated and not raw
                return b"\n\n" + added if needs_blank_line else added + raw
            try:
                event = loads(data) if name != b"ping" else None
            except Unreadable:
                return raw
            events = self._rewrite(event, marks) if isinstance(event, dict) else None
            return raw if events is None else b"".join(map(self._format, events))
        except Exception as error:
            self._fail(error)
            return raw

    def _check_limits(self) -> None:
        most = self.options.max_held
        too_much = self.hold.stored > most * _STORED_PER_HELD + _STORED_FOR_FREE
        if not self._gave_up and (too_much or len(self._reader.pending) > most):
            self._reach_limit()
        if self._gave_up:
            self.hold.push(self._reader.flush(), [])

    def _reach_limit(self) -> None:
        self.findings.append(Finding(Verdict(rule=Rule.LIMIT, option="--max-held")))
        self._gave_up, self.paused = True, False

    def _fail(self, error: Exception) -> None:
        self.faults.append(error)
        self._gave_up, self.paused = True, False


def kept_text(text: str, mark: Mark) -> str:
    """What is left of a piece of text once the calls are cut out."""
    gate, start, _ = mark
    return text[: max(gate.cut - start, 0)]
