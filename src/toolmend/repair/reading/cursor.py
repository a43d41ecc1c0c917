"""A read position in text that is still arriving.

Readers are generators that suspend while the text so far cannot answer their question. Every
answer is the one that the complete text would give, so no reader can depend on how it was cut.
"""

import io
import re
from collections.abc import Generator
from typing import TypeVar

from toolmend.repair.reading.errors import Incomplete, LimitReached
from toolmend.repair.reading.pattern import Pattern

T = TypeVar("T")
Reading = Generator[None, None, T]
Match = re.Match[str]

LOOKBEHIND = 4  # characters that stay in the window before the position
_LINE_CONTEXT = 64
_VISIBLE = re.compile(r"\S")
# Going back is rationed, which keeps hostile text linear.
_REREAD_FACTOR, _REREAD_ALLOWANCE = 4, 1 << 19


class Cursor:
    """`text` is a window and `pos` an index into it; an *offset* counts from the first delta."""

    def __init__(self) -> None:
        self.text = "\n" * LOOKBEHIND
        self.pos = LOOKBEHIND
        self.base = -LOOKBEHIND
        self.final = False
        self.furthest = 0  # the highest offset that was ever gone back from
        self._log = io.StringIO(newline="")
        self.kept_from = 0  # the first offset that can still be read
        self._line_start = 0
        self._reread = 0

    @property
    def offset(self) -> int:
        return self.base + self.pos

    def feed(self, piece: str) -> None:
        self._log.write(piece)
        passed = self.pos - LOOKBEHIND
        self.text = self.text[passed:] + piece
        self.base += passed
        self.pos = LOOKBEHIND

    def slice(self, start: int, end: int | None = None) -> str:
        """The text between two offsets; by default up to the position."""
        end = self.offset if end is None else end
        if start >= max(self.base, 0):
            return self.text[start - self.base : end - self.base]
        start = max(start, self.kept_from)
        self._log.seek(start - self.kept_from)
        text = self._log.read(end - start)
        self._log.seek(0, io.SEEK_END)
        return text

    def forget(self) -> None:
        """Free the text before the position."""
        start = max(self.offset - _LINE_CONTEXT, self.kept_from)
        kept = self.slice(start, self.base + len(self.text))
        self._log, self.kept_from = io.StringIO(newline=""), start
        self._log.write(kept)

    def rewind(self, offset: int) -> None:
        self.furthest = max(self.furthest, self.offset)
        self._reread += self.offset - offset
        if self._reread > self.furthest * _REREAD_FACTOR + _REREAD_ALLOWANCE:
            raise LimitReached
        if offset - self.base < LOOKBEHIND:
            text = self.slice(offset - LOOKBEHIND, self.base + len(self.text))
            self.text = "\n" * max(LOOKBEHIND - offset, 0) + text
            self.base = offset - LOOKBEHIND
        self.pos = offset - self.base

    def is_at(self, chars: str) -> bool:
        """Whether the character at the position has come, and is one of these."""
        return self.text.startswith(tuple(chars), self.pos)

    def line_so_far(self) -> str:
        """The end of the current line, up to the position."""
        start = max(self.offset - _LINE_CONTEXT, min(self._line_start, self.offset))
        return self.slice(start).rpartition("\n")[2]

    def begin_line(self) -> None:
        """Treat the position as the start of a line."""
        self._line_start = self.offset

    def starts_line(self) -> bool:
        return not self.line_so_far().strip()

    def skip_space(self) -> Reading[str]:
        """Move to the next visible character and return it, or "" at the end."""
        while not (visible := _VISIBLE.search(self.text, self.pos)):
            self.pos = len(self.text)
            if self.final:
                return ""
            yield
        self.pos = visible.start()
        return visible[0]

    def peek(self, pattern: Pattern) -> Reading[Match | None]:
        """Match at the position. The match's indexes hold until the reader next suspends."""
        while not self.final:
            match = pattern.open_match.match(self.text, self.pos)
            if match is None or match.end() < len(self.text):
                return match
            yield
        return pattern.exact.match(self.text, self.pos)

    def take(self, pattern: Pattern) -> Reading[Match | None]:
        if match := (yield from self.peek(pattern)):
            self.pos = match.end()
        return match

    def read_until(self, pattern: Pattern) -> Reading[tuple[str, Match]]:
        """`find`, with the text that was passed. Raises Incomplete if there is no match."""
        start = self.offset
        found = yield from self.find(pattern)
        if found is None:
            raise Incomplete
        return self.slice(start), found

    def find(self, pattern: Pattern) -> Reading[Match | None]:
        """Move to the start of the next match, or to the end if there is none."""
        while True:
            regex = pattern.exact if self.final else pattern.open_search
            match = regex.search(self.text, self.pos)
            self.pos = match.start() if match else len(self.text)
            if self.final or (match and match.end() < len(self.text)):
                return match
            yield
