"""The facts of a Messages request."""

from typing import Any

import msgspec

from toolmend.repair.request import History
from toolmend.wire.jsonio import Object, as_object, as_text, objects_in, text_of
from toolmend.wire.requests import (
    UNREAD,
    ClientRequest,
    OutputConstraints,
    apply_choice,
    asks_for_json,
    lazy_history,
    mentions,
    read_fields,
    read_list,
    read_prefill,
    read_tools,
    toolset_of,
)
from toolmend.wire.tools import MESSAGES_DECLARING_BLOCKS, messages_tools


class _MessagesFields(OutputConstraints, gc=False):
    tools: msgspec.Raw = UNREAD
    messages: msgspec.Raw = UNREAD
    model: Any = None
    tool_choice: Any = None
    output_format: Any = None
    output_config: Any = None
    stream: Any = None
    stop_sequences: Any = None


_DECODER = msgspec.json.Decoder(_MessagesFields)


def read_request(body: bytes) -> ClientRequest:
    fields = read_fields(_DECODER, body)
    if mentions(body, MESSAGES_DECLARING_BLOCKS):
        tools = toolset_of(messages_tools(read_list(fields.tools), read_list(fields.messages)))
    else:
        tools = read_tools(fields.tools, messages_tools)
    choice = as_object(fields.tool_choice)
    output_format = fields.output_format or as_object(fields.output_config).get("format")
    request = ClientRequest(
        model=as_text(fields.model),
        tools=tools,
        parallel=not choice.get("disable_parallel_tool_use"),
        wants_json=asks_for_json(output_format) or fields.constrain_output,
        streamed=fields.stream is True,
        size=len(body),
        prefill=read_prefill(fields.messages),
        fields=fields,
        history=lazy_history(fields.messages, body, _read_history),
    )
    mode = choice.get("type") or fields.tool_choice
    if mode == "tool":
        apply_choice(request, "named", [choice.get("name")])
    else:
        apply_choice(request, "required" if mode == "any" else mode)
    return request


def _read_history(messages: list[Object]) -> History:
    blocks = [block for message in messages for block in objects_in(message.get("content"))]
    results = (block for block in blocks if as_text(block.get("type")).endswith("tool_result"))
    return History(
        [text_of(block.get("content")) for block in results],
        [as_text(block.get("id")) for block in blocks if block.get("type") == "tool_use"],
    )
