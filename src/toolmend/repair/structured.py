"""The name and the arguments of a call that a server structured, but not as clients need them."""

import re
from contextlib import suppress
from typing import Any

from toolmend.repair.arguments.schema import Schema
from toolmend.repair.arguments.values import fits, read_arguments, typed_arguments
from toolmend.repair.message import Message
from toolmend.repair.options import Options
from toolmend.repair.reading.errors import LimitReached, Malformed
from toolmend.repair.reading.literals import dump_json, is_json, put_once
from toolmend.repair.request import Request, Toolset
from toolmend.repair.verdict import CONTENT, Ending

_BEFORE_NAME = re.compile(r"(?:\s|<[^<>=]*>|\[[A-Z_]+\]|<?function=|to=|[\"'])*+")
_NAME = re.compile(r"([^<\[({>\s\"']*?)(?::\d+)?(?=[<\[({>\s\"']|\Z)")
# Parts of markers, which say nothing about the arguments.
_REMAINS = re.compile(
    r"""(?: <\|(?:channel|constrain)\|>\ ?(?:commentary|analysis|final|json)?(?:\ ?(?:json|code))?
          | <[|｜][^<>]*> | </[^<>]*> | <[^<>=]{0,32}(?:call|sep|arg_)[^<>=]*>(?!\s*[^\s<{])
          | \[/?[A-Z_]+\] | ```(?:json)? | [\s>"'] | \(\) | \{\} | [<\[({]\Z )*+""",
    re.VERBOSE,
)
# Markup that a server cut short must not be completed by the closer that is added below.
_COMPLETE = re.compile(
    r"(?:\A[({].*[)}]|</[^<>]{0,32}(?:param|value|func|invoke|call)[^<>]{0,32}>)\Z", re.DOTALL
)
# What turns arguments in some family's markup into a call to `f`.
_FRAMES = (
    ("<tool_call>f", "</tool_call>"),
    ('<function_calls><invoke name="f">', "</function_calls>"),
    ('<｜DSML｜tool_calls><｜DSML｜invoke name="f">', "</｜DSML｜tool_calls>"),
    ("<|python_start|>f", "<|python_end|>"),
    ("<|tool_call>call:f", "<tool_call|>"),
)


def read_name(
    written: str, tools: Toolset, max_depth: int, arguments: str | None = None
) -> tuple[str, str | None] | None:
    """The declared tool, and the JSON of any arguments that were left in its name.

    None means that the name must stay as it is. A name that lacks its prefix is resolved only if
    the call's complete `arguments` are given.
    """
    if tool := tools.resolve(written):
        return tool, None
    name, rest = _split_name(written)
    tool = tools.resolve(name) or _with_prefix(name, arguments, tools, max_depth)
    if tool is None or not rest:
        return (tool, None) if tool else None
    try:
        found = _read_any(rest, tools.schema(tool), max_depth)
        return tool, dump_json(typed_arguments(found, tools.schema(tool), max_depth))
    except (Malformed, LimitReached):
        return None


def lacks_prefix(written: str, tools: Toolset) -> bool:
    """Whether the name can be resolved only once the call's arguments are complete."""
    name = _split_name(written)[0]
    return not (tools.resolve(written) or tools.resolve(name)) and bool(tools.ending_with(name))


def fixed_arguments(text: str, schema: Schema, max_depth: int) -> str | None:
    """The arguments with their slips put right, or None if they have none or no safe reading."""
    is_object = text.lstrip().startswith("{")
    try:
        written = _read_any(text.strip(), schema, max_depth, json_only=is_object)
        fixed = dump_json(typed_arguments(_unquote_keys(written, schema), schema, max_depth))
    except (Malformed, LimitReached):
        return None
    is_healthy = is_object and fixed == dump_json(written) and is_json(text)
    return None if is_healthy else fixed


def _split_name(written: str) -> tuple[str, str]:
    """The name, and what follows it besides the remains of markers."""
    rest = _BEFORE_NAME.sub("", written, count=1)
    name = _NAME.match(rest)
    assert name is not None  # it may be empty
    return name[1], _REMAINS.sub("", rest[name.end() :], count=1).rstrip()


def _with_prefix(name: str, arguments: str | None, tools: Toolset, max_depth: int) -> str | None:
    tool = tools.ending_with(name)
    if tool is not None and arguments is not None:
        schema = tools.schema(tool)
        with suppress(Malformed, LimitReached):
            typed = typed_arguments(read_arguments(arguments, max_depth), schema, max_depth)
            return tool if fits(typed, schema) else None
    return None


def _read_any(
    text: str, schema: Schema, max_depth: int, *, json_only: bool = False
) -> dict[str, Any]:
    """Arguments as JSON, or else in any family's markup."""
    try:
        return read_arguments(text, max_depth)
    except Malformed:
        if json_only or not _COMPLETE.search(text):
            raise
    request = Request(tools=Toolset({"f": schema.root}))
    for before, after in _FRAMES:
        message = Message(request, Options(max_depth=max_depth))
        message.feed(CONTENT, before + text + after)
        verdict = message.settle(Ending.CLEAN)
        if verdict.start == 0 and len(verdict.calls) == 1 and verdict.calls[0].arguments:
            return verdict.calls[0].arguments
    raise Malformed


def _unquote_keys(value: Any, schema: Schema) -> Any:
    if isinstance(value, list):
        return [_unquote_keys(item, schema.item(index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    members: dict[str, Any] = {}
    for written, item in value.items():
        bare = written.removeprefix('<|"|>').removesuffix('<|"|>').strip("\"'")
        key = bare if schema.declares(bare) and not schema.declares(written) else written
        put_once(members, key, _unquote_keys(item, schema.member(key)))
    return members
