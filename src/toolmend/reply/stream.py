"""Read a streamed reply: bytes to frames, frames to events, events to the repairer."""

import re

from toolmend.repair.reading.errors import LimitReached
from toolmend.repair.verdict import Ending, Rule
from toolmend.reply.handling import TOO_LARGE, Handling, Observation
from toolmend.reply.hold import Mark
from toolmend.reply.outcome import Outcome
from toolmend.reply.repairer import EndStage, Repairer
from toolmend.reply.shortcut import Shortcut, TextPattern
from toolmend.wire.codec import Api
from toolmend.wire.events import Counted, Event, Failure, Text
from toolmend.wire.frame_pattern import FramePattern
from toolmend.wire.framing import ERROR, FrameReader
from toolmend.wire.jsonio import Unreadable
from toolmend.wire.requests import ClientRequest

# LiteLLM ends every API's stream with `[DONE]`.
_HEARTBEAT = re.compile(rb"[\s:]*(?:keep[ _-]?alive|p[io]ng|heartbeat|\[DONE\]|)\s*", re.IGNORECASE)
_MOST_UNLIKE = 64  # frames in a row that fit no pattern, before the search for one ends


class ReplyStream:
    """Reads and judges, but sends nothing; its subclasses do.

    It is not safe for threads: whoever calls one method must know that no other call is running.
    """

    def __init__(self, api: Api, request: ClientRequest, handling: Handling) -> None:
        self.repairer = Repairer(request, handling, is_whole=False)
        self.observations: list[Observation] = self.repairer.observations  # the caller empties it
        self.faults: list[Exception] = []  # and this
        self.gave_up = False  # after a limit or a fault
        self.backlog = False  # `drain` has more to give
        self._api = api
        self._request = request
        self._handling = handling
        self._decoder = api.decoder(request)
        self._reader = FrameReader(api.framing)
        self._arrived = 0  # frames are numbered in order
        self._has_data = False  # a frame of the reply has come, not only heartbeats
        self._shortcut: Shortcut | None = None
        self._frames: FramePattern | None = None
        self._unlike = 0
        self._has_running_usage = False
        self._last_text: tuple[bytes, Text] | None = None  # if that is all that the last frame did
        self._pattern: TextPattern | None = None  # of the last frame, for the next
        self._skipped = b""  # the last frame, if it was not decoded

    @property
    def is_over(self) -> bool:
        return self.repairer.stage is EndStage.OVER

    @property
    def has_ending(self) -> bool:
        return self.repairer.stage in (EndStage.STOPPED, EndStage.OVER)

    @property
    def held_size(self) -> int:
        """How many bytes the next step may have to work through, besides those it is given."""
        size = len(self._reader.pending)
        for choice in self.repairer.choices.values():
            size += choice.held_size
        return size

    @property
    def json_size(self) -> int:
        """How many bytes it may have to decode: the request's history, and the calls' arguments."""
        size = self._request.size
        for choice in self.repairer.choices.values():
            size += choice.structured.length if choice.structured else 0
        return size

    @property
    def written_size(self) -> int:
        """Of its text and arguments. A thread may be adding to them, so each is copied first."""
        shortcut = self._shortcut
        size = len("".join(shortcut.unread).encode(errors="replace")) if shortcut else 0
        for choice in list(self.repairer.choices.values()):
            size += sum(len(field.written) for field in list(choice.fields.values()))
            size += choice.structured.length if choice.structured else 0
        return size

    def outcome(self) -> Outcome | None:
        return None if self.gave_up else self.repairer.outcome()

    def feed(self, chunk: bytes) -> bytes:
        """Take the server's next bytes, and return those that may go to the client."""
        if self.at_once(chunk) is None:
            self._read(chunk)
            self._enter_shortcut()
        return b""

    def at_once(self, chunk: bytes) -> bytes | None:
        """Take the bytes if they are one ordinary frame, and return what to send for it."""
        return chunk if self._shortcut and self._shortcut.take(chunk) else None

    def is_one_step(self, chunk: bytes) -> bool:
        """Whether feeding these bytes can neither end the reply nor leave a backlog."""
        return bool(self._pattern and self._pattern.text_in(chunk))

    def close(self, ending: Ending) -> bytes:
        """The body is over: cleanly, by a close that may have been a cut-off, or broken."""
        self._leave_shortcut()
        self._end_pattern()
        if rest := self._reader.flush():
            if ending is Ending.CUT:
                self._keep(rest, [])
            else:
                self._take(*self._api.framing.parse(rest))
        if not self.gave_up:
            must_end = self._decoder.must_end or self._handling.expects_ending
            try:
                self._keep(b"", self.repairer.close(ending, must_end=must_end))
            except Exception as error:
                self._give_up(error)
        return self.drain()

    def drain(self) -> bytes:
        return b""

    def discard(self) -> None:
        """An unfinished scanner is a cycle, which would stay in memory until a collection."""
        for choice in self.repairer.choices.values():
            if choice.ending is None:
                choice.message.abandon(Rule.UNREADABLE)

    def _keep(self, raw: bytes, marks: list[Mark]) -> None:
        """A frame has been read. One with no bytes stands for the end of the body."""

    def _read(self, chunk: bytes) -> None:
        self._leave_shortcut()
        if (pattern := self._pattern) and (text := pattern.text_in(chunk)):
            self._take_text(chunk, pattern.event(text))
            return
        self._end_pattern()
        if not self.gave_up:
            for frame in self._reader.feed(chunk):
                self._take(*frame)
            if len(self._reader.pending) > self._handling.options.max_held:
                self._give_up(LimitReached())
            chunk = b""
            self._begin_pattern()
        if self.gave_up and (unread := self._reader.flush() + chunk):
            self._keep(unread, [])

    def _take(self, raw: bytes, name: bytes, data: bytes) -> None:
        marks: list[Mark] = []
        self._last_text = None
        try:
            if len(raw) > self._handling.options.max_held:
                raise LimitReached
            if not self.gave_up and (name == ERROR or (data and name != b"ping")):
                marks = self._marks(raw, name, data)
        except Exception as error:
            self._give_up(error)
        self._keep(raw, marks)
        self._arrived += 1

    def _take_text(self, raw: bytes, event: Text) -> None:
        marks: list[Mark] = []
        self._skipped, self._unlike = raw, 0
        try:
            if len(raw) > self._handling.options.max_held:
                raise LimitReached
            marks = self.repairer.read([event])
        except Exception as error:
            self._give_up(error)
        self._keep(raw, marks)
        self._arrived += 1

    def _marks(self, raw: bytes, name: bytes, data: bytes) -> list[Mark]:
        if self.repairer.error:
            return self.repairer.skip()
        events: list[Event] = [Failure(data)]
        try:
            if name != ERROR:
                events = self._decoder.decode_frame(data, self._arrived)
        except Unreadable:
            return [] if _HEARTBEAT.fullmatch(data) else self.repairer.read_garbage(data)
        self._has_data = True
        marks = self.repairer.read(events)
        self._has_running_usage = len(events) == 2 and type(events[1]) is Counted
        is_one_piece = len(marks) == 1 and (len(events) == 1 or self._has_running_usage)
        if is_one_piece and type(text := events[0]) is Text:
            self._last_text = raw, text
        return marks

    def _begin_pattern(self) -> None:
        last, self._last_text = self._last_text, None
        if not last or self._reader.pending or self.gave_up:
            return
        raw, event = last
        if self._frames and self._frames.text_in(raw) == event.text:
            self._unlike = 0
        elif self._unlike < _MOST_UNLIKE:
            self._unlike += 1
            self._frames = FramePattern.of(raw, event.text, self._decoder.running)
        else:
            return
        if self._frames:
            field = self.repairer.choice(event.choice).field(event.field)
            self._pattern = TextPattern(self._frames, event, field)

    def _end_pattern(self) -> None:
        skipped, self._skipped, self._pattern = self._skipped, b"", None
        if skipped and self._has_running_usage and not self.gave_up:
            try:
                _, _, data = self._api.framing.parse(skipped)
                self.repairer.read(self._decoder.decode_frame(data, self._arrived - 1)[1:])
            except Exception as error:
                self._give_up(error)

    def _enter_shortcut(self) -> None:
        if self._pattern and (context := self._pattern.field.scanner.context_at_rest):
            self._shortcut = Shortcut(self._pattern, context)

    def _leave_shortcut(self) -> None:
        shortcut, self._shortcut = self._shortcut, None
        if shortcut and shortcut.unread:
            self._arrived += len(shortcut.unread)
            self._skipped, self._unlike = shortcut.last_frame, 0
            try:
                self._catch_up(shortcut)
            except Exception as error:
                self._give_up(error)

    def _catch_up(self, shortcut: Shortcut) -> None:
        shortcut.catch_up()

    def _give_up(self, error: Exception) -> None:
        if self.gave_up:
            return
        self.gave_up, self._pattern = True, None
        if isinstance(error, LimitReached):
            self.observations.append(TOO_LARGE)
        else:
            self.faults.append(error)
