"""Find where a bracketed value ends, so that it can be parsed whole and once."""

import re
from typing import Any

from toolmend.repair.formats.shape import Candidate
from toolmend.repair.reading.cursor import Cursor, Reading
from toolmend.repair.reading.errors import Incomplete, Malformed, TooDeep
from toolmend.repair.reading.literals import STRING_BODY, parse_literal
from toolmend.repair.reading.pattern import pattern

# `<` and the backtick begin closers, and never stand outside a string.
_STRUCTURE = re.compile(r"""[][{}()"'<`]""")
_QUOTE = pattern("(\"\"\",''',\",')")


def skip_string(cursor: Cursor) -> Reading[None]:
    opening = yield from cursor.take(_QUOTE)
    if opening is None:
        raise Malformed
    quote = opening[0]
    body = STRING_BODY[quote]
    while not cursor.text.startswith(quote, cursor.pos):
        step = body.match(cursor.text, cursor.pos)
        if step and step.end() > cursor.pos:
            cursor.pos = step.end()
        elif cursor.final:
            cursor.pos = len(cursor.text)
            raise Incomplete
        else:
            yield
    cursor.pos += len(quote)


def skip_brackets(cursor: Cursor, max_depth: int) -> Reading[int]:
    """Move past the bracket at the position, or up to a closer. Returns how many are left open."""
    depth = 0
    while True:
        found = _STRUCTURE.search(cursor.text, cursor.pos)
        cursor.pos = found.start() if found else len(cursor.text)
        if found is None:
            if cursor.final:
                raise Incomplete
            yield
        elif found[0] in "\"'":
            yield from skip_string(cursor)
        elif found[0] in "<`":
            return depth
        else:
            cursor.pos += 1
            depth += 1 if found[0] in "[{(" else -1
            if depth == 0:
                return 0
            if depth > max_depth:
                raise TooDeep


def read_object(run: Candidate, *, is_last: bool) -> Reading[dict[str, Any]]:
    """The JSON object at the position. A block's last brace may be missing or doubled."""
    cursor = run.cursor
    start = cursor.offset
    left_open = yield from skip_brackets(cursor, run.max_depth)
    text = cursor.slice(start)
    if left_open:
        if not is_last or text.rstrip()[-1] in ",{":
            raise Malformed
        if not (yield from run.shape.closer_follows(cursor)):
            raise Malformed
        text += "}"
    elif is_last:
        yield from skip_surplus_brace(cursor)
    value: dict[str, Any] = parse_literal(text, run.max_depth)
    return value


def skip_surplus_brace(cursor: Cursor) -> Reading[None]:
    if (yield from cursor.skip_space()) == "}":
        cursor.pos += 1


def expect(cursor: Cursor, chars: str) -> Reading[str]:
    """Move to the next visible character, which must be one of `chars`."""
    char = yield from cursor.skip_space()
    if not char:
        raise Incomplete
    if char not in chars:
        raise Malformed
    return char
