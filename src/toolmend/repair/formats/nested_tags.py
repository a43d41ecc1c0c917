"""Grammar E: value syntaxes of a family's own."""

from dataclasses import dataclass
from typing import Any

from toolmend.repair.cursor import Match, Reading
from toolmend.repair.errors import Incomplete, Malformed, NonFinite, TooDeep
from toolmend.repair.formats.brackets import expect, skip_string, skip_surplus_brace
from toolmend.repair.formats.shape import Block, Candidate, Draft, Grammar
from toolmend.repair.literals import parse_literal, parse_scalar, put_once
from toolmend.repair.pattern import Pattern, pattern
from toolmend.repair.schema import Schema
from toolmend.repair.values import Raw, Tree

_KEY_END = pattern(r"(:,\,,{,},<)")
_BARE_END = {"}": pattern(r"(\,,},<)"), "]": pattern(r"(\,,],<)")}


def _read_until(run: Candidate, end: Pattern) -> Reading[tuple[str, Match]]:
    start = run.cursor.offset
    found = yield from run.cursor.find(end)
    if found is None:
        raise Incomplete
    return run.cursor.slice(start), found


@dataclass(frozen=True)
class Delimited(Grammar):
    """`{key:value,…}` with bare keys, and strings between two tokens."""

    title = "custom values"
    body_start = "{"

    quote: str
    quotes_everything: bool = False  # so a quoted value need not be a string

    def read(self, run: Candidate, head: Match) -> Reading[Block]:
        name = head["name"]
        yield from run.cursor.skip_space()
        arguments = yield from self._read_container(run, run.named(name), 1)
        yield from skip_surplus_brace(run.cursor)
        return Block([Draft(name, arguments)])

    def _read_container(self, run: Candidate, schema: Schema, depth: int) -> Reading[Any]:
        cursor = run.cursor
        if depth > run.max_depth:
            raise TooDeep
        end = "}" if cursor.text[cursor.pos] == "{" else "]"
        cursor.pos += 1
        members: dict[str, Any] = {}
        items: list[Any] = []
        after_bare_text = False
        while (yield from cursor.skip_space()) != end:
            if end == "]":
                items.append(
                    (yield from self._read_value(run, schema.item(len(items)), depth, end))
                )
            else:
                key = yield from self._read_key(run)
                if after_bare_text and not schema.declares(key):
                    raise Malformed  # the comma and colon may have been part of that text
                value, after_bare_text = yield from self._read_value(
                    run, schema.member(key), depth, end
                )
                put_once(members, key, value)
            yield from cursor.skip_space()
            if depth == 1 and (yield from run.shape.closer_follows(cursor)):
                return members  # only the last brace is missing
            if (yield from expect(cursor, "," + end)) == ",":
                cursor.pos += 1
        cursor.pos += 1
        return members if end == "}" else [item for item, _ in items]

    def _read_key(self, run: Candidate) -> Reading[str]:
        key = yield from self._read_quoted(run)
        if key is None:
            key = (yield from _read_until(run, _KEY_END))[0].strip()
        yield from expect(run.cursor, ":")
        run.cursor.pos += 1
        return key

    def _read_quoted(self, run: Candidate) -> Reading[str | None]:
        cursor = run.cursor
        char = yield from cursor.skip_space()
        if char in ("'", '"'):
            start = cursor.offset
            yield from skip_string(cursor)
            return str(parse_literal(cursor.slice(start), 1))
        if not (yield from cursor.take(pattern(self.quote))):
            return None
        text, closing = yield from _read_until(run, pattern(self.quote))
        cursor.pos = closing.end()
        return text

    def _read_value(
        self, run: Candidate, schema: Schema, depth: int, end: str
    ) -> Reading[tuple[Any, bool]]:
        """A value, and whether it was text without quotes, as it is when tokens are stripped."""
        if (text := (yield from self._read_quoted(run))) is not None:
            return Raw(text) if self.quotes_everything else text, False
        if (yield from run.cursor.skip_space()) in ("{", "["):
            if not run.wrapped and "string" in schema.types:
                raise Malformed  # it may be a string that lost its quotes
            return (yield from self._read_container(run, schema, depth + 1)), False
        text = (yield from _read_until(run, _BARE_END[end]))[0].strip()
        if not text:
            raise Malformed
        try:
            scalar = parse_scalar(text)
        except NonFinite:
            raise
        except Malformed:
            return Raw(text), True
        return scalar if run.wrapped or "string" not in schema.types else Raw(text), False


@dataclass(frozen=True)
class NestedTags(Grammar):
    """Keys are tag names, values nest as tags, and every tag has a prefix."""

    title = "custom values"
    body_start = "]"

    prefix: str

    def read(self, run: Candidate, head: Match) -> Reading[Block]:
        name = head["name"]
        children = yield from self._read_children(run, run.named(name), 1)
        ended = yield from run.cursor.take(pattern(f"{self.prefix}</invoke>"))
        arguments: dict[str, Any] = {}
        for key, value in children:
            put_once(arguments, key, value)
        return Block([Draft(name, arguments)], ended=bool(ended))

    def _read_children(self, run: Candidate, schema: Schema, depth: int) -> Reading[list[Any]]:
        cursor = run.cursor
        if depth > run.max_depth:
            raise TooDeep
        children: list[tuple[str, Any]] = []
        while True:
            yield from cursor.skip_space()
            tag = yield from cursor.peek(pattern(f"{self.prefix}<{{key}}>"))
            if tag is None or tag["key"].startswith("/"):
                return children
            cursor.pos = tag.end()
            key = tag["key"]
            in_list = key == "item" and "array" in schema.types
            child = schema.item(len(children)) if in_list else schema.member(key)
            children.append((key, (yield from self._read_element(run, key, child, depth))))

    def _read_element(self, run: Candidate, key: str, schema: Schema, depth: int) -> Reading[Any]:
        any_tag = pattern(f"{self.prefix}<{{key}}>")
        text, tag = yield from _read_until(run, any_tag)
        value: object = Raw(text)
        if not text.strip() and not tag["key"].startswith("/"):
            value = Tree((yield from self._read_children(run, schema, depth + 1)))
            text, tag = yield from _read_until(run, any_tag)
            if text:
                raise Malformed
        elif not text and "string" not in schema.types:
            # An empty tag is how the template writes an empty container, and null in a list.
            if schema.types & {"array", "object"} and not (
                key == "item" and "null" in schema.types
            ):
                value = Tree([])
            elif "null" in schema.types:
                value = None
        if tag["key"] != f"/{key}":
            raise Malformed
        run.cursor.pos = tag.end()
        return value
