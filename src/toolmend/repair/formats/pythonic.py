"""The grammar of `name(key=value, …)`, alone or in a list."""

from dataclasses import dataclass

from toolmend.repair.formats.brackets import skip_brackets
from toolmend.repair.formats.shape import Block, Candidate, Grammar, WrittenCall
from toolmend.repair.reading.cursor import Match, Reading
from toolmend.repair.reading.errors import Malformed
from toolmend.repair.reading.literals import parse_keywords
from toolmend.repair.reading.pattern import pattern

_CALL = pattern(r"{name}\(")


@dataclass(frozen=True)
class Pythonic(Grammar):
    title = "pythonic"
    body_start = r"([ ,){name}\("

    method: str = ""  # what the family appends to a tool's name

    def read(self, run: Candidate, head: Match) -> Reading[Block]:
        cursor = run.cursor
        if (yield from cursor.skip_space()) != "[":
            return Block([(yield from self._read_call(run))])
        cursor.pos += 1
        drafts = []
        while (char := (yield from cursor.skip_space())) not in ("]", "<", ""):
            drafts.append((yield from self._read_call(run)))
            if (yield from cursor.skip_space()) == ",":
                cursor.pos += 1
        if char == "]":
            cursor.pos += 1
        return Block(drafts, ended=char == "]")

    def _read_call(self, run: Candidate) -> Reading[WrittenCall]:
        cursor = run.cursor
        call = yield from cursor.peek(_CALL)
        if call is None:
            raise Malformed
        name = call["name"].removesuffix(self.method)
        run.named(name)
        cursor.pos = call.end("name")
        start = cursor.offset
        if (yield from skip_brackets(cursor, run.max_depth)):
            raise Malformed
        return WrittenCall(name, parse_keywords(cursor.slice(start), run.max_depth))
