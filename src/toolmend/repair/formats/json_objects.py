"""The grammar of JSON objects that hold the name and the arguments, alone or in an array.

An object's own keys are read as they arrive, so that ordinary JSON is released at the first key
that no call has.
"""

from dataclasses import dataclass
from typing import Any

from toolmend.repair.cursor import Match, Reading
from toolmend.repair.errors import Incomplete, Malformed
from toolmend.repair.formats.brackets import expect, skip_surplus_brace
from toolmend.repair.formats.named_json import read_json_arguments
from toolmend.repair.formats.shape import Block, Candidate, Grammar, WrittenCall
from toolmend.repair.pattern import Pattern, pattern

_KEY = pattern(
    "{q}((name,tool_name){@name},(arguments,parameters,args,tool_input){@arguments},"
    "function{@function},type{@type},(id,tool_call_id,call_id,index){@id}){q} : "
)
OBJECT_START = "{ ({quote},(name,tool_name,arguments,function,type,id) :)"
_NAME = pattern("{quote}{name}{quote}")
_NAME_AS_KEY = pattern("{quote}{name}{quote} :")
_NULL = pattern("(null,None)")
_IGNORED = {
    "type": pattern("{quote}(function,tool_call){quote}"),
    "id": pattern("({quote}({word},){quote},{number},null)"),
}


@dataclass(frozen=True)
class JsonObjects(Grammar):
    title = "JSON objects"
    body_start = f"([ ,){OBJECT_START}"

    name_is_key: bool = False
    # Whether `{"name": …}` alone is a call. Elsewhere it could be an entry in a list of tools.
    arguments_optional: bool = True

    def read(self, run: Candidate, head: Match) -> Reading[Block]:
        cursor = run.cursor
        if (yield from expect(cursor, "[{")) == "{":
            return Block([(yield from self._read_call(run))])
        cursor.pos += 1
        drafts = []
        while (yield from expect(cursor, "{]")) == "{":
            drafts.append((yield from self._read_call(run)))
            if (yield from expect(cursor, ",]")) == ",":
                cursor.pos += 1
        cursor.pos += 1
        return Block(drafts)

    def _read_call(self, run: Candidate) -> Reading[WrittenCall]:
        fields: dict[str, Any] = {}
        yield from self._read_fields(run, fields, outermost=True)
        yield from skip_surplus_brace(run.cursor)
        optional = self.arguments_optional and run.wrapped
        if "name" not in fields or not ("arguments" in fields or optional):
            raise Malformed
        return WrittenCall(fields["name"], fields.get("arguments", {}))

    def _read_fields(
        self, run: Candidate, fields: dict[str, Any], *, outermost: bool
    ) -> Reading[None]:
        cursor = run.cursor
        cursor.pos += 1
        while (yield from cursor.skip_space()) != "}":
            yield from self._read_field(run, fields)
            if (yield from cursor.skip_space()) == ",":
                cursor.pos += 1
            elif (
                outermost
                and "arguments" in fields
                and (yield from run.shape.closer_follows(cursor))
            ):
                return  # only the last brace is missing
            else:
                yield from expect(cursor, "}")
        cursor.pos += 1

    def _read_field(self, run: Candidate, fields: dict[str, Any]) -> Reading[None]:
        if self.name_is_key and not fields:
            fields["name"] = (yield from _require(run, _NAME_AS_KEY))["name"]
            run.named(fields["name"])
            key = "arguments"
        else:
            key = (yield from _require(run, _KEY)).lastgroup or ""
        if key in fields:
            raise Malformed
        if key == "name":
            fields[key] = (yield from _require(run, _NAME))["name"]
            run.named(fields[key])
        elif key == "arguments":
            is_null = yield from run.cursor.take(_NULL)
            fields[key] = {} if is_null else (yield from read_json_arguments(run, is_last=False))
        elif key == "function":
            fields[key] = yield from expect(run.cursor, "{")
            yield from self._read_fields(run, fields, outermost=False)
        else:
            yield from _require(run, _IGNORED[key])


def _require(run: Candidate, wanted: Pattern) -> Reading[Match]:
    cursor = run.cursor
    if match := (yield from cursor.take(wanted)):
        return match
    cut_short = cursor.final and wanted.open_match.match(cursor.text, cursor.pos)
    raise Incomplete if cut_short else Malformed
