"""A short way through for ordinary text.

Most frames differ from the one before only in their token, and perhaps a clock or a counter. While
nothing is held, such a frame needs no parsing: if its token cannot begin a marker, it goes out at
once, and the engine reads the token later, with the others. Any other frame takes the full path.
"""

from toolmend.repair.cursor import LOOKBEHIND
from toolmend.repair.formats.markers import NEWLINE, markers
from toolmend.reply.texts import FieldText
from toolmend.wire.template import FrameTemplate

_MOST_UNREAD = 256


class Shortcut:
    """For a field whose scanner is at rest, and frames that do nothing but add to it."""

    def __init__(self, template: FrameTemplate, field: FieldText) -> None:
        self.field = field
        self.unread: list[str] = []
        self.last_frame = b""
        self._text_in = template.text_in
        self._context = field.scanner.context_at_rest
        self._markers = markers().regex
        self._at_line_start = False

    def take(self, raw: bytes) -> str | None:
        """The frame's text, if that may go out at once."""
        text = self._text_in(raw)
        if not text or len(self.unread) >= _MOST_UNREAD:
            return None
        probe = self._context + text
        is_plain = not (self._at_line_start or self._markers.search(probe, LOOKBEHIND))
        if not (is_plain or self._begins_plain_lines(text, probe)):
            return None
        self._context, self.last_frame = probe[-LOOKBEHIND:], raw
        self.unread.append(text)
        return text

    def _begins_plain_lines(self, text: str, probe: str) -> bool:
        if any(found != NEWLINE for found in self._markers.findall(probe, LOOKBEHIND)):
            return False
        starts = [line.lstrip()[:1] for line in text.split(NEWLINE)[not self._at_line_start :]]
        if any(map(self.field.scanner.may_begin_line, filter(None, starts))):
            return False
        self._at_line_start = not starts[-1]
        return True

    def catch_up(self) -> None:
        self.field.add("".join(self.unread), pieces=len(self.unread))
