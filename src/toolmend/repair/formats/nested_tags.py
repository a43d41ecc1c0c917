"""The grammar whose keys are tag names, and whose values nest as tags."""

from dataclasses import dataclass
from typing import Any

from toolmend.repair.arguments.schema import Schema
from toolmend.repair.arguments.values import Raw, Tree
from toolmend.repair.formats.shape import Block, Candidate, Grammar, WrittenCall
from toolmend.repair.reading.cursor import Match, Reading
from toolmend.repair.reading.errors import Malformed, TooDeep
from toolmend.repair.reading.literals import put_once
from toolmend.repair.reading.pattern import pattern

_PIECE = 3  # as much of the prefix as ordinary text does not hold


@dataclass(frozen=True)
class NestedTags(Grammar):
    """Every tag has a prefix."""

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
        return Block([WrittenCall(name, arguments)], ended=bool(ended))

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
        text, tag = yield from run.cursor.read_until(any_tag)
        if self.prefix[:_PIECE] in text:
            raise Malformed  # a broken tag
        value: object = Raw(text)
        if not text.strip() and not tag["key"].startswith("/"):
            value = Tree((yield from self._read_children(run, schema, depth + 1)))
            text, tag = yield from run.cursor.read_until(any_tag)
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
