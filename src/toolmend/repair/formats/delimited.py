"""The grammar of `{key:value,…}` with bare keys, and strings between two tokens."""

from dataclasses import dataclass
from typing import Any

from toolmend.repair.arguments.schema import Schema
from toolmend.repair.arguments.values import Raw
from toolmend.repair.formats.brackets import expect, skip_string, skip_surplus_brace
from toolmend.repair.formats.shape import Block, Candidate, Grammar, WrittenCall
from toolmend.repair.reading.cursor import Match, Reading
from toolmend.repair.reading.errors import Malformed, NonFinite, TooDeep
from toolmend.repair.reading.literals import parse_literal, parse_scalar, put_once
from toolmend.repair.reading.pattern import pattern

_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_KEY_END = pattern(r"(:,=,\,,{,},\),<)")
_BARE_STOP = pattern(r"(\,,{,},[,],\(,\),<)")
_NEXT_KEY = pattern(r"\, {q}{plain_key}{q} (:,=)")
_TOKEN_PIECE = pattern("(<|,<escape,<tool_call,<start_function,<end_function)")


@dataclass(frozen=True)
class Delimited(Grammar):
    title = "custom values"
    body_start = r"({,\()"

    quote: str
    quotes_everything: bool = False  # so a quoted value need not be a string

    def read(self, run: Candidate, head: Match) -> Reading[Block]:
        name = head["name"]
        yield from run.cursor.skip_space()
        reader = _ValueReader(self, run)
        arguments = yield from reader.read_container(run.named(name), 1)
        if not reader.after_bare_text:  # where the brace before it may be the text's own
            yield from skip_surplus_brace(run.cursor)
        return Block([WrittenCall(name, arguments)], value_end=pattern(f"}} {run.shape.closer}"))


class _ValueReader:
    """Text without quotes is what is left of a string when a server strips the tokens."""

    def __init__(self, grammar: Delimited, run: Candidate) -> None:
        self.after_bare_text = False
        self._grammar = grammar
        self._run = run
        self._cursor = run.cursor

    def read_container(self, schema: Schema, depth: int) -> Reading[Any]:
        cursor = self._cursor
        if depth > self._run.max_depth:
            raise TooDeep
        end = _CLOSERS[cursor.text[cursor.pos]]
        cursor.pos += 1
        members: dict[str, Any] = {}
        items: list[Any] = []
        start = cursor.offset
        while (yield from cursor.skip_space()) != end:
            if end == "]":
                item = schema.item(len(items))
                items.append((yield from self._read_value(start, item, depth, end)))
            else:
                key = yield from self._read_key(schema, end)
                member = schema.member(key)
                value = yield from self._read_value(cursor.offset, member, depth, end)
                put_once(members, key, value)
            yield from cursor.skip_space()
            if depth == 1 and (yield from self._run.shape.closer_follows(cursor)):
                return members  # only the last brace is missing
            if (yield from expect(cursor, "," + end)) == ",":
                cursor.pos += 1
            start = cursor.offset
        cursor.pos += 1
        return items if end == "]" else members

    def _read_key(self, schema: Schema, end: str) -> Reading[str]:
        key = yield from self._read_quoted()
        if key is None:
            key = (yield from self._cursor.read_until(_KEY_END))[0].strip()
        yield from expect(self._cursor, ":=" if end == ")" else ":")
        self._cursor.pos += 1
        if not key or (self.after_bare_text and not schema.declares(key)):
            raise Malformed  # the comma and colon may have been part of that text
        return key

    def _read_quoted(self) -> Reading[str | None]:
        cursor, quote = self._cursor, pattern(self._grammar.quote)
        if (yield from cursor.skip_space()) in ("'", '"'):
            start = cursor.offset
            yield from skip_string(cursor)
            return str(parse_literal(cursor.slice(start), 1))
        if not (yield from cursor.take(quote)):
            return None
        text, closing = yield from cursor.read_until(quote)
        cursor.pos = closing.end()
        return text

    def _read_value(self, start: int, schema: Schema, depth: int, end: str) -> Reading[Any]:
        cursor, wrapped = self._cursor, self._run.wrapped
        self.after_bare_text = False
        if (text := (yield from self._read_quoted())) is not None:
            return Raw(text) if self._grammar.quotes_everything else text
        may_be_string = "string" in schema.types
        if (yield from cursor.skip_space()) in ("{", "["):
            if may_be_string and not wrapped:
                raise Malformed  # it may be a string that lost its quotes
            return (yield from self.read_container(schema, depth + 1))
        yield from self._skip_bare_text(end, has_commas=may_be_string and end != "]")
        text = cursor.slice(start)
        try:
            scalar = parse_scalar(text.strip())
        except NonFinite:
            raise
        except Malformed:
            self.after_bare_text = True
        else:
            if wrapped or not may_be_string:
                return scalar
        if (yield from self._run.shape.closer_follows(cursor)) and self.after_bare_text:
            raise Malformed  # the text may have taken the last brace
        return Raw(_as_written(text, wrapped=wrapped))

    def _skip_bare_text(self, end: str, *, has_commas: bool) -> Reading[None]:
        """Move to the bracket or the key that ends it. Its own brackets must be balanced."""
        cursor, depth = self._cursor, 0
        while True:
            _, found = yield from cursor.read_until(_BARE_STOP)
            char = found[0]
            if char == "<" and (yield from cursor.peek(_TOKEN_PIECE)):
                return
            if char == "," and (not has_commas or (yield from cursor.peek(_NEXT_KEY))):
                if depth:
                    raise Malformed
                return
            if char == end and not depth:
                return
            if char == end:
                depth -= 1
            elif _CLOSERS.get(char) == end:
                depth += 1
            cursor.pos += 1


def _as_written(text: str, *, wrapped: bool) -> str:
    """Stripped text is verbatim. A model that leaves out the quotes itself may add a space."""
    is_spaced = text.startswith(" ") and not text[1:2].isspace()
    if wrapped and is_spaced:
        text = text[1:]
    if not text.strip() or "|>" in text or "escape>" in text:
        raise Malformed
    if text != text.strip() if wrapped else is_spaced:
        raise Malformed  # layout or value: there is no telling
    return text
