"""Recognise the commonest whole reply, one healthy set of calls, in a single decoding step."""

from typing import Annotated, Literal

import msgspec

from toolmend.repair.formats.markers import shows_marker
from toolmend.repair.options import Options
from toolmend.repair.request import Request


class _Function(msgspec.Struct, gc=False):
    name: str
    arguments: str


class _Call(msgspec.Struct, gc=False):
    id: Annotated[str, msgspec.Meta(min_length=1)]
    type: Literal["function"]
    function: _Function


class _Message(msgspec.Struct, gc=False):
    role: Literal["assistant"]
    tool_calls: Annotated[list[_Call], msgspec.Meta(min_length=1)]
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None


class _Choice(msgspec.Struct, gc=False):
    message: _Message
    finish_reason: Literal["tool_calls"]


class _Reply(msgspec.Struct, gc=False):
    choices: tuple[_Choice]


_decode = msgspec.json.Decoder(_Reply).decode


def has_healthy_calls(body: bytes, request: Request, options: Options) -> bool:
    """True only if the full path would find nothing; false says nothing at all."""
    if options.fix_arguments:
        return False
    try:
        message = _decode(body).choices[0].message
    except (ValueError, RecursionError, msgspec.DecodeError):
        return False
    good_ids = {
        call.id
        for call in message.tool_calls
        if call.function.name in request.tools.names and call.function.arguments.strip()
    }
    text = f"{message.reasoning_content}{message.reasoning}{message.content}"
    return len(good_ids) == len(message.tool_calls) and not shows_marker(text)
