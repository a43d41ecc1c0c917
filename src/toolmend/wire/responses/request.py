"""The facts of a Responses request."""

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
from toolmend.wire.responses.echo import ECHOED
from toolmend.wire.responses.items import is_client_call
from toolmend.wire.tools import RESPONSES_DECLARING_ITEMS, chosen_name, responses_tools


class _ResponsesFields(OutputConstraints, gc=False):
    tools: msgspec.Raw = UNREAD
    input: msgspec.Raw = UNREAD
    model: Any = None
    tool_choice: Any = None
    parallel_tool_calls: Any = None
    text: Any = None
    max_output_tokens: Any = None
    stream: Any = None
    include_reasoning: Any = None


_ONLY_ECHOED = [
    (name, msgspec.Raw, UNREAD) for name in ECHOED if name not in _ResponsesFields.__struct_fields__
]
_DECODER: "msgspec.json.Decoder[_ResponsesFields]" = msgspec.json.Decoder(
    msgspec.defstruct("_WithEchoed", _ONLY_ECHOED, bases=(_ResponsesFields,))
)


def read_request(body: bytes) -> ClientRequest:
    fields = read_fields(_DECODER, body)
    if mentions(body, RESPONSES_DECLARING_ITEMS):
        tools = toolset_of(responses_tools(read_list(fields.tools), read_list(fields.input)))
    else:
        tools = read_tools(fields.tools, responses_tools)
    request = ClientRequest(
        model=as_text(fields.model),
        tools=tools,
        parallel=fields.parallel_tool_calls is not False,
        wants_json=asks_for_json(as_object(fields.text).get("format")) or fields.constrain_output,
        token_limit=fields.max_output_tokens if type(fields.max_output_tokens) is int else None,
        streamed=fields.stream is True,
        hides_reasoning=fields.include_reasoning is False,
        size=len(body),
        prefill=read_prefill(fields.input),
        fields=fields,
        history=lazy_history(fields.input, body, _read_history),
    )
    choice = fields.tool_choice
    if not isinstance(choice, dict):
        apply_choice(request, choice)
    elif choice.get("type") == "allowed_tools":
        chosen = objects_in(choice.get("tools"))
        apply_choice(request, choice.get("mode"), _chosen_names(request, chosen))
    else:
        apply_choice(request, "named", _chosen_names(request, [choice]))
    return request


def _chosen_names(request: ClientRequest, chosen: list[Object]) -> list[str]:
    names = []
    for entry in chosen:
        if entry.get("type") == "namespace":
            name = as_text(entry.get("name"))
            names += [n for n, tool in request.tools.special.items() if tool.namespace == name]
        else:
            names.append(chosen_name(entry, request.tools.suffixes))
    return names


def _read_history(items: list[Object]) -> History:
    return History(
        [text_of(item["output"]) for item in items if "output" in item],
        [as_text(item.get("call_id")) for item in items if is_client_call(item)],
    )
