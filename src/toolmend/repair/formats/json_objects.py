"""The grammar of JSON objects that hold the name and the arguments, alone or in an array.

An object's own keys are read as they arrive, so that ordinary JSON is released at the first key
that no call has.
"""

from dataclasses import dataclass, field
from typing import Any

from toolmend.repair.arguments.schema import Schema
from toolmend.repair.formats.brackets import expect, skip_surplus_brace
from toolmend.repair.formats.named_json import read_json_arguments
from toolmend.repair.formats.shape import Block, Candidate, Grammar, WrittenCall
from toolmend.repair.reading.cursor import Match, Reading
from toolmend.repair.reading.errors import Incomplete, Malformed
from toolmend.repair.reading.pattern import Pattern, pattern

_KEY = pattern(
    "{q}((name,tool_name){@name},(arguments,parameters,args,tool_input){@arguments},"
    "function{@function},type{@type},(id,tool_call_id,call_id,index){@id}){q} : "
)
OBJECT_START = "{ ({quote},(name,tool_name,arguments,function,type,id) :)"
_COMMA_AND_CALL = pattern(r" \, { {quote}name{quote} :")
_NAME = pattern("{quote}{name}{quote}")
_NAME_AS_KEY = pattern("{quote}{name}{quote} :")
_NULL = pattern("(null,None)")
_IGNORED = {
    "type": pattern("{quote}(function,tool_call){quote}"),
    "id": pattern("({quote}({word},){quote},{number},null)"),
}


@dataclass
class _CallObject:
    """What has been read of one call's object."""

    fields: dict[str, Any] = field(default_factory=dict)
    schema: Schema = field(default_factory=Schema)
    arguments_key: str = "arguments"
    dropped_keys: list[str] = field(default_factory=list)

    def has_two_readings(self) -> bool:
        """Whether a key that was taken for the call's own may be one of the tool's."""
        schema, arguments = self.schema, self.fields.get("arguments", {})
        if any(schema.declares(key) and key not in arguments for key in self.dropped_keys):
            return True
        return schema.declares(self.arguments_key) and not all(map(schema.declares, arguments))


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
            drafts = [(yield from self._read_call(run))]
            # Between a call's markers, this is an array that lost its brackets.
            while run.wrapped and (yield from cursor.peek(_COMMA_AND_CALL)):
                yield from expect(cursor, ",")
                cursor.pos += 1
                yield from expect(cursor, "{")
                drafts.append((yield from self._read_call(run)))
            return Block(drafts)
        cursor.pos += 1
        drafts = []
        while (yield from expect(cursor, "{]")) == "{":
            drafts.append((yield from self._read_call(run)))
            if (yield from expect(cursor, ",]")) == ",":
                cursor.pos += 1
        cursor.pos += 1
        return Block(drafts)

    def _read_call(self, run: Candidate) -> Reading[WrittenCall]:
        call = _CallObject()
        fields = call.fields
        yield from self._read_fields(run, call, outermost=True)
        yield from skip_surplus_brace(run.cursor)
        optional = self.arguments_optional and run.wrapped
        if "name" not in fields or not ("arguments" in fields or optional):
            raise Malformed
        if call.has_two_readings():
            raise Malformed
        return WrittenCall(fields["name"], fields.get("arguments", {}))

    def _read_fields(self, run: Candidate, call: _CallObject, *, outermost: bool) -> Reading[None]:
        cursor = run.cursor
        cursor.pos += 1
        while (yield from cursor.skip_space()) != "}":
            yield from self._read_field(run, call)
            if (yield from cursor.skip_space()) == ",":
                cursor.pos += 1
            elif (
                outermost
                and "arguments" in call.fields
                and (yield from run.shape.closer_follows(cursor))
            ):
                return  # only the last brace is missing
            else:
                yield from expect(cursor, "}")
        cursor.pos += 1

    def _read_field(self, run: Candidate, call: _CallObject) -> Reading[None]:
        fields = call.fields
        if self.name_is_key and not fields:
            fields["name"] = (yield from _require(run, _NAME_AS_KEY))["name"]
            call.schema = run.named(fields["name"])
            key = written = "arguments"
        else:
            found = yield from _require(run, _KEY)
            key, written = found.lastgroup or "", found[0].partition(":")[0].strip().strip("\"'")
        if key in fields:
            raise Malformed
        if key == "name":
            fields[key] = (yield from _require(run, _NAME))["name"]
            call.schema = run.named(fields[key])
        elif key == "arguments":
            call.arguments_key = written
            is_null = yield from run.cursor.take(_NULL)
            fields[key] = {} if is_null else (yield from read_json_arguments(run, is_last=False))
        elif key == "function":
            fields[key] = yield from expect(run.cursor, "{")
            call.dropped_keys.clear()  # they stand outside the object that has the arguments
            yield from self._read_fields(run, call, outermost=False)
        else:
            yield from _require(run, _IGNORED[key])
            if key == "id" or "arguments" in fields:  # `type` leads in many a well-formed call
                call.dropped_keys.append(written)


def _require(run: Candidate, wanted: Pattern) -> Reading[Match]:
    cursor = run.cursor
    if match := (yield from cursor.take(wanted)):
        return match
    cut_short = cursor.final and wanted.open_match.match(cursor.text, cursor.pos)
    raise Incomplete if cut_short else Malformed
