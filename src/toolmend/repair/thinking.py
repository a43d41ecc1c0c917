"""Think tags in a text. Calls in thinking are drafts, unless they end the message."""

from enum import Enum, auto

from toolmend.repair.formats.table import THINK_CLOSERS
from toolmend.repair.intent.prose import Prose
from toolmend.repair.reading.cursor import Cursor, Reading
from toolmend.repair.reading.pattern import pattern

_BACKTICK, _LINE_END = pattern("`"), pattern("{blanks}\n")


def without_thinking(text: str) -> str:
    for closer in THINK_CLOSERS:
        text = text.rpartition(closer)[2]
    return text


class _Stage(Enum):
    UNTAGGED = auto()  # no tag has come, but the prompt may have opened a block
    MENTIONED = auto()  # an opener came in quotation or in mid-line
    LEADING = auto()  # in a block, and nothing was said before it
    LATER = auto()  # in a block, after some of the answer
    OVER = auto()


class ThinkTags:
    def __init__(self, cursor: Cursor, prose: Prose, *, is_reasoning: bool) -> None:
        self._cursor = cursor
        self._prose = prose
        self._is_reasoning = is_reasoning  # the server sent the whole text as reasoning
        self._stage = _Stage.UNTAGGED

    @property
    def is_inside(self) -> bool:
        return self._is_reasoning or self._stage in (_Stage.LEADING, _Stage.LATER)

    @property
    def covers_all(self) -> bool:
        """Whether a closer would show that all the text before it was thinking."""
        return self._stage in (_Stage.UNTAGGED, _Stage.LEADING)

    def open_block(self, *, is_first: bool) -> None:
        self._stage = _Stage.LEADING if is_first else _Stage.LATER

    def meet_opener(self) -> None:
        if self._stage in (_Stage.LEADING, _Stage.LATER):
            return
        if self._cursor.starts_line() and not self._prose.is_quoted():
            self._stage = _Stage.LATER
        elif self._stage is _Stage.UNTAGGED:
            self._stage = _Stage.MENTIONED

    def take_closer(self, closer: str) -> Reading[bool]:
        """Whether it ends the thinking, and with it any quotation that was left open there."""
        cursor, prose = self._cursor, self._prose
        quoted, starts_line = prose.is_quoted(), cursor.starts_line()
        cursor.pos += len(closer)
        if self.is_inside:
            ends = not (quoted and (yield from cursor.peek(_BACKTICK)))
        elif quoted and self._stage is _Stage.UNTAGGED and not prose.is_in_quoted_block():
            ends = starts_line or bool((yield from cursor.peek(_LINE_END)))
        else:
            ends = not quoted and self._stage is not _Stage.OVER
        if ends:
            self._stage = _Stage.OVER
        return ends
