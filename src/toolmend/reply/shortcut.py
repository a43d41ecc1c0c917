"""A short way through for ordinary text.

Most frames differ from the one before only in their token, and perhaps a clock or a counter. Such a
frame needs no decoding. If nothing is held and its token cannot begin a marker, it also goes out at
once, and the engine reads the token later, with the others.
"""

from toolmend.repair.formats.markers import NEWLINE, markers
from toolmend.repair.reading.cursor import LOOKBEHIND
from toolmend.reply.texts import FieldText
from toolmend.wire.events import Text
from toolmend.wire.frame_pattern import FramePattern

_MOST_UNREAD = 256


class TextPattern:
    """Frames that do nothing but add to one field, as the one that gave `first` did."""

    def __init__(self, frames: FramePattern, first: Text, field: FieldText) -> None:
        self.text_in = frames.text_in
        self.field = field
        self._first = first

    def event(self, text: str) -> Text:
        return Text(self._first.field, text, self._first.place, self._first.choice)


class Shortcut:
    """For a field whose scanner is at rest, after the characters in `context`."""

    def __init__(self, pattern: TextPattern, context: str) -> None:
        self.field = pattern.field
        self.unread: list[str] = []
        self.last_frame = b""
        self._text_in = pattern.text_in
        self._context = context
        self._markers = markers().regex
        self._at_line_start = False

    def take(self, raw: bytes) -> str | None:
        """The frame's text, if that may go out at once."""
        text = self._text_in(raw)
        if not text or len(self.unread) >= _MOST_UNREAD:
            return None
        probe = self._context + text
        if (found := self._markers.search(probe, LOOKBEHIND)) and found[0] != NEWLINE:
            return None
        if (found or self._at_line_start) and not self._begins_plain_lines(text, probe):
            return None
        self._context, self.last_frame = probe[-LOOKBEHIND:], raw
        self.unread.append(text)
        return text

    def _begins_plain_lines(self, text: str, probe: str) -> bool:
        if any(found != NEWLINE for found in self._markers.findall(probe, LOOKBEHIND)):
            return False
        lines = text.split(NEWLINE)
        starts = [line.lstrip()[:1] for line in (lines if self._at_line_start else lines[1:])]
        if any(map(self.field.scanner.may_begin_line, filter(None, starts))):
            return False
        self._at_line_start = not starts[-1]
        return True

    def catch_up(self) -> None:
        self.field.add("".join(self.unread), pieces=len(self.unread))
