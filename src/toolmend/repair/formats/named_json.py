"""The grammar of a marker and the name, then the arguments as one JSON object."""

from toolmend.repair.arguments.values import read_arguments
from toolmend.repair.formats.brackets import expect, read_object, skip_string
from toolmend.repair.formats.shape import CLOSING_TAG, Block, Candidate, Grammar, WrittenCall
from toolmend.repair.reading.cursor import Match, Reading
from toolmend.repair.reading.errors import Malformed
from toolmend.repair.reading.literals import parse_literal


class NamedJson(Grammar):
    title = "name, then JSON"
    body_start = "({,{quote}{)"

    def read(self, run: Candidate, head: Match) -> Reading[Block]:
        name = head["name"]
        run.named(name)
        arguments = yield from read_json_arguments(run, is_last=True)
        return Block([WrittenCall(name, arguments, head.groupdict().get("number"))])


class NameAsTag(NamedJson):
    """`<NAME>`, the arguments, `</NAME>`."""

    def read(self, run: Candidate, head: Match) -> Reading[Block]:
        block = yield from super().read(run, head)
        yield from expect(run.cursor, "<")
        closer = yield from run.cursor.take(CLOSING_TAG)
        if closer is None or closer[0] != f"</{block.drafts[0].name}>":
            raise Malformed
        return block


def read_json_arguments(run: Candidate, *, is_last: bool) -> Reading[dict[str, object]]:
    """An object, or a string that holds one."""
    cursor = run.cursor
    if (yield from expect(cursor, "{\"'")) == "{":
        return (yield from read_object(run, is_last=is_last))
    start = cursor.offset
    yield from skip_string(cursor)
    return read_arguments(parse_literal(cursor.slice(start), 1), run.max_depth)
