"""A short way through for ordinary text.

Most frames differ from the one before only in their token. While nothing is held, such a frame
needs no parsing: if its token cannot begin a marker, it goes out at once, and the engine reads the
token later, together with the others. Any other frame takes the full path.
"""

import msgspec

from toolmend.repair.cursor import LOOKBEHIND
from toolmend.repair.formats.markers import NEWLINE, markers
from toolmend.reply.texts import FieldText
from toolmend.wire.jsonio import dumps

_decode_string = msgspec.json.Decoder(str).decode
_QUOTE = ord('"')
_MOST_UNREAD = 512
_LONGEST_FRAME = 4096


class Shortcut:
    def __init__(self, before: bytes, after: bytes, field: FieldText) -> None:
        self.unread: list[str] = []
        self._before, self._after = before, after
        self._token = slice(len(before), -len(after))
        self.field = field
        self._context = field.scanner.context_at_rest
        self._markers = markers().regex
        self._at_line_start = False

    @classmethod
    def like(cls, raw: bytes, field: FieldText, text: str) -> "Shortcut | None":
        """A shortcut for frames like `raw`, which did nothing but add `text` to a field."""
        if len(raw) > _LONGEST_FRAME or not field.scanner.context_at_rest:
            return None
        # The token's place is certain only if it is spelt once, and no other string has escapes.
        before, token, after = raw.partition(dumps(text))
        if not token or token in after or b"\\" in before or b"\\" in after:
            return None
        return cls(before, after, field) if before.count(b'"') % 2 == 0 else None

    def passes(self, raw: bytes) -> bool:
        token = raw[self._token]
        # JSON would allow line ends around the string, so the quotes are compared too.
        if not (raw.startswith(self._before) and raw.endswith(self._after)) or token[:1] != b'"':
            return False
        try:
            text = _decode_string(token)
        except (ValueError, msgspec.DecodeError):
            return False
        if token[-1] != _QUOTE or len(token) > _LONGEST_FRAME or len(self.unread) > _MOST_UNREAD:
            return False
        probe = self._context + text
        is_plain = not (self._at_line_start or self._markers.search(probe, LOOKBEHIND))
        if not (is_plain or self._begins_plain_lines(text, probe)):
            return False
        self._context = probe[-LOOKBEHIND:]
        self.unread.append(text)
        return True

    def _begins_plain_lines(self, text: str, probe: str) -> bool:
        if any(found != NEWLINE for found in self._markers.findall(probe, LOOKBEHIND)):
            return False
        starts = [line.lstrip()[:1] for line in text.split(NEWLINE)[not self._at_line_start :]]
        if any(map(self.field.scanner.may_begin_line, filter(None, starts))):
            return False
        self._at_line_start = not starts[-1]
        return True

    def catch_up(self) -> None:
        if self.unread:
            self.field.add("".join(self.unread), pieces=len(self.unread))
