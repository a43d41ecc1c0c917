"""Where a value between tags ends, when the value may hold tags and its closer may be missing.

The value runs to its own closer if one comes that no nested opener claims and that a structural
tag follows. Until then, each place where it could have ended instead is noted, and places that
turn out to lie inside a properly nested block are struck out again. If the closer never comes, the
first place that is left is the end.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from toolmend.repair.cursor import Cursor, Match, Reading
from toolmend.repair.errors import Incomplete, Malformed, TooDeep
from toolmend.repair.pattern import Pattern

PARAMETER, FUNCTION, WRAPPER = "parameter", "function", "wrapper"
_MENTION_FOLLOWS = " \"'`("


@dataclass(frozen=True)
class TagPatterns:
    """A shape's tags. In `any_tag` each ends in a group named for its role and its kind."""

    any_tag: Pattern
    parameter: Pattern
    structure_next: Pattern
    call_goes_on: Pattern
    closer_next: Pattern


class _Place(Enum):
    END = auto()
    SIBLING = auto()  # another function starts; only the wrapper's closer can confirm that
    DOUBTFUL = auto()


@dataclass(frozen=True)
class _Ending:
    text_end: int
    resume: int  # past the closer, if there is one
    place: _Place = _Place.END


class ValueReader:
    def __init__(
        self, cursor: Cursor, tags: TagPatterns, expected: Callable[[str], bool], max_depth: int
    ) -> None:
        self._cursor = cursor
        self._tags = tags
        self._expected = expected  # whether a key is declared and has not come yet
        self._max_depth = max_depth
        self._start = cursor.offset
        self._endings: list[_Ending] = []
        self._nested: list[tuple[str, int, bool]] = []  # kind, endings before it, is an ending
        self._left_through = ""  # the first closer of the call that nothing in the value opened

    def read(self) -> Reading[tuple[str, bool]]:
        """The value's text, and whether it had its closer."""
        cursor = self._cursor
        while tag := (yield from cursor.find(self._tags.any_tag)):
            role, _, kind = (tag.lastgroup or "").partition("_")
            if role == "close":
                if ending := (yield from self._on_closer(tag, kind)):
                    return cursor.slice(self._start, ending.text_end), True
            elif role == "open" and kind != PARAMETER and self._left_through:
                break
            else:
                self._on_opener(tag, kind, is_own=role == "open")
        ending = self._first_ending()
        cursor.rewind(ending.resume)
        return cursor.slice(self._start, ending.text_end), ending.resume > ending.text_end

    def _first_ending(self) -> _Ending:
        for ending in self._endings:
            if ending.place is _Place.DOUBTFUL:
                raise Malformed
            if ending.place is _Place.END or self._left_through == WRAPPER:
                return ending
        raise Incomplete

    def _on_opener(self, tag: Match, kind: str, *, is_own: bool) -> None:
        cursor = self._cursor
        place = self._opener_place(tag, kind) if is_own else None
        if not tag[0].endswith("/>"):
            self._nested.append((kind, len(self._endings), place is not None))
        if len(self._nested) > self._max_depth:
            raise TooDeep
        if place:
            self._endings.append(_Ending(cursor.offset, cursor.offset, place))
        cursor.pos = tag.end()

    def _opener_place(self, tag: Match, kind: str) -> _Place | None:
        cursor = self._cursor
        line = cursor.line_so_far()
        is_mention = bool(line.strip()) and line[-1] in _MENTION_FOLLOWS
        if kind != PARAMETER:
            return None if is_mention else _Place.SIBLING if kind == FUNCTION else _Place.END
        if not line.strip():
            return _Place.END
        parameter = self._tags.parameter.exact.match(tag[0])
        expected = parameter is not None and self._expected(parameter["key"])
        if not self._is_framed():
            return _Place.END if expected or not is_mention else None
        if tag.string[tag.end() : tag.end() + 1] in ("\r", "\n") and not is_mention:
            return _Place.END
        return _Place.DOUBTFUL if expected else None

    def _is_framed(self) -> bool:
        return self._cursor.slice(self._start, self._start + 1) in ("\r", "\n")

    def _on_closer(self, tag: Match, kind: str) -> Reading[_Ending | None]:
        """Returns the ending if this is certainly the value's own closer."""
        cursor, tags = self._cursor, self._tags
        starts_line, text_end = cursor.starts_line(), cursor.offset
        cursor.pos = tag.end()
        ending = _Ending(text_end, cursor.offset if kind == PARAMETER else text_end)
        claimed_by_ending = self._close_nested(kind)
        if claimed_by_ending:
            return None
        structure_follows = yield from cursor.peek(tags.structure_next)
        if claimed_by_ending is False:
            # The opener that claims this closer may only have been mentioned.
            if structure_follows:
                self._endings.append(ending)
        elif kind != PARAMETER:
            if structure_follows or starts_line or (yield from cursor.peek(tags.closer_next)):
                self._endings.append(ending)
                self._left_through = self._left_through or kind
        elif structure_follows:
            if not self._left_through or (yield from cursor.peek(tags.call_goes_on)):
                return ending
        elif (yield from cursor.peek(tags.closer_next)):
            self._endings.append(ending)
        elif starts_line:
            return ending  # what follows is no part of a call, so the block is refused
        elif not self._is_framed():
            self._endings.append(ending)
        return None

    def _close_nested(self, kind: str) -> bool | None:
        """None if nothing of this kind is open; else whether its opener was a possible ending."""
        for level in reversed(range(len(self._nested))):
            opened, endings_before, is_ending = self._nested[level]
            if opened == kind:
                if level == len(self._nested) - 1 and kind != PARAMETER:
                    del self._endings[endings_before + (is_ending and kind == FUNCTION) :]
                del self._nested[level:]
                return is_ending
        return None
