"""Where a value between tags ends, when the value may hold tags and its closer may be missing.

The value runs to its own closer if one comes that no nested opener claims and that a structural
tag follows. Until then, each place where it could have ended instead is noted, and places that
turn out to lie inside a properly nested block are struck out again. If no such closer comes, the
first place that is left is the end. Openers in the middle of a line are such places only if the
value has no closer at all.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from toolmend.repair.reading.cursor import Cursor, Match, Reading
from toolmend.repair.reading.errors import Incomplete, Malformed, TooDeep
from toolmend.repair.reading.pattern import Pattern, pattern

PARAMETER, FUNCTION, WRAPPER = "parameter", "function", "wrapper"
_LOST_OPENER = pattern("({line_end},<,{word},{quote}({word}{quote},)>,>,=, name=,[,{)")
_MENTION_FOLLOWS = " \"'`("


@dataclass(frozen=True)
class TagPatterns:
    """A shape's tags. In `any_tag` each ends in a group named for its role and its kind."""

    any_tag: Pattern
    parameter: Pattern
    structure_next: Pattern
    call_goes_on: Pattern
    closer_next: Pattern
    framed: bool
    cdata: bool  # so the template never writes a tag in a value as it is


class TagValue(NamedTuple):
    text: str
    closed: bool
    # Keys that openers in the value name, and whether each stands as a real one might.
    keys_inside: dict[str, bool]
    may_be_two: bool  # it holds a closer that nothing opened, and then what may be a lost opener


class _Place(Enum):
    CLOSER = auto()  # the value's own
    END = auto()  # another tag, which shows that the closer is missing
    MID_LINE = auto()  # an opener
    SIBLING = auto()  # another function starts; only the wrapper's closer can confirm that
    STRANGE_KEY = auto()  # an opener whose key the call has no use for
    DOUBTFUL = auto()


class _Claim(Enum):
    """Which opener inside the value a closer belongs to."""

    NONE = auto()
    DATA = auto()  # one that is certainly part of the value
    POSSIBLE = auto()  # one that may be the next tag of the call, or only be mentioned


@dataclass(frozen=True)
class _Ending:
    place: _Place
    text_end: int
    resume: int  # past the closer, if there is one


class _Nested(NamedTuple):
    kind: str
    endings_before: int
    is_ending: bool
    starts_line: bool


class ValueReader:
    def __init__(
        self, cursor: Cursor, tags: TagPatterns, expected: Callable[[str], bool], max_depth: int
    ) -> None:
        self._cursor = cursor
        self._tags = tags
        self._expected = expected  # whether a key may come, and has not come yet
        self._max_depth = max_depth
        self._start = cursor.offset
        self._endings: list[_Ending] = []
        self._nested: list[_Nested] = []
        self._keys: list[tuple[int, str, bool]] = []
        self._first_closer = self._loose_closer = sys.maxsize
        self._left_through = ""  # the first closer of the call that nothing in the value opened
        self._left_at = 0  # that closer's place among the endings

    def read(self) -> Reading[TagValue]:
        cursor = self._cursor
        while tag := (yield from cursor.find(self._tags.any_tag)):
            role, _, kind = (tag.lastgroup or "").partition("_")
            if role == "close":
                if ending := (yield from self._on_closer(tag, kind)):
                    return self._value(ending)
            elif role == "open" and kind != PARAMETER and self._left_through:
                break
            else:
                self._on_opener(tag, kind, is_own=role == "open")
        ending = self._first_ending()
        if ending.place is not _Place.CLOSER and self._first_closer < ending.text_end:
            raise Malformed  # what seemed to nest may be the value's real end
        cursor.rewind(ending.resume)
        return self._value(ending)

    def _value(self, ending: _Ending) -> TagValue:
        text = self._cursor.slice(self._start, ending.text_end)
        is_exact = text.endswith("\n") or not self._is_framed()
        keys: dict[str, bool] = {}
        for offset, key, looks_real in self._keys:
            if offset < ending.text_end:
                keys[key] = looks_real or not is_exact or keys.get(key, False)
        return TagValue(
            text, ending.place is _Place.CLOSER, keys, self._loose_closer < ending.text_end
        )

    def _first_ending(self) -> _Ending:
        has_closer = any(ending.place is _Place.CLOSER for ending in self._endings)
        for ending in self._endings:
            place = ending.place
            if place is _Place.CLOSER or place is _Place.END:
                return ending
            if has_closer and place in (_Place.SIBLING, _Place.STRANGE_KEY):
                raise Malformed  # the value may as well run up to that closer
            if not has_closer and place is _Place.DOUBTFUL:
                raise Malformed
            if not has_closer and (place is not _Place.SIBLING or self._left_through == WRAPPER):
                return ending
        raise Incomplete

    def _on_opener(self, tag: Match, kind: str, *, is_own: bool) -> None:
        cursor = self._cursor
        place = self._opener_place(tag, kind) if is_own else None
        if not tag[0].endswith("/>"):
            self._nested.append(
                _Nested(kind, len(self._endings), place is not None, cursor.starts_line())
            )
        if len(self._nested) > self._max_depth:
            raise TooDeep
        if place:
            self._endings.append(_Ending(place, cursor.offset, cursor.offset))
        cursor.pos = tag.end()

    def _opener_place(self, tag: Match, kind: str) -> _Place | None:
        line = self._cursor.line_so_far()
        starts_line = not line.strip()
        is_mention = not starts_line and line[-1] in _MENTION_FOLLOWS
        if kind != PARAMETER:
            if starts_line:
                return _Place.SIBLING if kind == FUNCTION else _Place.END
            return None if is_mention else _Place.DOUBTFUL
        parameter = self._tags.parameter.exact.match(tag[0])
        key = parameter["key"] if parameter else ""
        expected = self._expected(key)
        ends_line = tag.string[tag.end() : tag.end() + 1] in ("\r", "\n")
        looks_real = not is_mention and (ends_line or not self._is_framed())
        if expected:
            self._keys.append((self._cursor.offset, key, looks_real))
        if starts_line or (self._tags.cdata and looks_real):
            return _Place.END if expected else _Place.STRANGE_KEY
        if looks_real or (expected and not self._is_framed()):
            return _Place.MID_LINE
        return _Place.DOUBTFUL if expected else None

    def _is_framed(self) -> bool:
        first = self._cursor.slice(self._start, self._start + 1)
        return self._tags.framed and first in ("\r", "\n")

    def _on_closer(self, tag: Match, kind: str) -> Reading[_Ending | None]:
        """Returns the ending if this is certainly the value's own closer."""
        cursor, tags = self._cursor, self._tags
        starts_line, text_end = cursor.starts_line(), cursor.offset
        cursor.pos = tag.end()
        is_own = kind == PARAMETER
        place, resume = (_Place.CLOSER, cursor.offset) if is_own else (_Place.END, text_end)
        ending = _Ending(place, text_end, resume)
        claim = self._close_nested(kind)
        structure_follows = yield from cursor.peek(tags.structure_next)
        if is_own and structure_follows:
            self._first_closer = min(self._first_closer, text_end)
        if claim is not _Claim.NONE:
            if structure_follows and (is_own or claim is _Claim.DATA):
                self._endings.append(ending)
        elif not is_own:
            if structure_follows or starts_line or (yield from cursor.peek(tags.closer_next)):
                if not self._left_through:
                    self._left_through, self._left_at = kind, len(self._endings)
                self._endings.append(ending)
        elif self._is_framed() and not starts_line:
            # The template would have put it on a line of its own, so such a one may still come.
            if structure_follows or (yield from cursor.peek(tags.closer_next)):
                self._endings.append(ending)
        elif structure_follows:
            if not self._left_through or (yield from cursor.peek(tags.call_goes_on)):
                return ending
        elif starts_line and not (yield from cursor.peek(tags.closer_next)):
            return ending  # what follows is no part of a call, so the block is refused
        else:
            self._endings.append(ending)
            if (yield from cursor.peek(_LOST_OPENER)):
                self._loose_closer = min(self._loose_closer, text_end)
        return None

    def _close_nested(self, kind: str) -> _Claim:
        for level in reversed(range(len(self._nested))):
            opened = self._nested[level]
            if opened.kind != kind:
                continue
            if level == len(self._nested) - 1 and kind != PARAMETER and opened.starts_line:
                # A block without a wrapper of its own may still be the next call.
                is_sibling = opened.is_ending and kind == FUNCTION
                del self._endings[opened.endings_before + (1 if is_sibling else 0) :]
                if self._left_at >= len(self._endings):
                    self._left_through = ""  # that closer was inside this block
            del self._nested[level:]
            return _Claim.POSSIBLE if opened.is_ending else _Claim.DATA
        return _Claim.NONE
