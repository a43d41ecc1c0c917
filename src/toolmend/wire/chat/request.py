"""The facts of a Chat Completions request."""

from typing import Any

import msgspec

from toolmend.repair.request import History
from toolmend.wire.jsonio import Object, as_object, as_text, objects_in, text_of
from toolmend.wire.requests import (
    UNREAD,
    ClientRequest,
    OutputConstraints,
    apply_choice,
    lazy_history,
    read_fields,
    read_prefill,
    read_tools,
)
from toolmend.wire.tools import chat_tools


class _ChatFields(OutputConstraints, gc=False):
    tools: msgspec.Raw = UNREAD
    messages: msgspec.Raw = UNREAD
    model: Any = None
    tool_choice: Any = None
    parallel_tool_calls: Any = None
    n: Any = None
    stream: Any = None
    stream_options: Any = None
    include_reasoning: Any = None
    reasoning: Any = None


_DECODER = msgspec.json.Decoder(_ChatFields)


def read_request(body: bytes) -> ClientRequest:
    fields = read_fields(_DECODER, body)
    excludes_reasoning = bool(as_object(fields.reasoning).get("exclude"))
    request = ClientRequest(
        model=as_text(fields.model),
        tools=read_tools(fields.tools, chat_tools),
        parallel=fields.parallel_tool_calls is not False,
        wants_json=fields.constrain_output,
        choices=fields.n if type(fields.n) is int else 1,
        streamed=fields.stream is True,
        wants_usage=bool(as_object(fields.stream_options).get("include_usage")),
        hides_reasoning=fields.include_reasoning is False or excludes_reasoning,
        size=len(body),
        prefill=read_prefill(fields.messages),
        history=lazy_history(fields.messages, body, read_history),
    )
    apply_choice(request, *read_tool_choice(fields.tool_choice))
    return request


def read_tool_choice(choice: object) -> tuple[str, list[str] | None]:
    """The mode (none, auto, required or named), and the tools' names if it narrows to some."""
    if not isinstance(choice, dict):
        return as_text(choice) or "auto", None
    if choice.get("type") == "allowed_tools":
        allowed = as_object(choice.get("allowed_tools"))
        tools = chat_tools(objects_in(allowed.get("tools")))
        return as_text(allowed.get("mode")) or "auto", [tool.name for tool in tools]
    if choice.get("type") in ("none", "auto", "required"):
        return choice["type"], None
    return "named", [tool.name for tool in chat_tools([choice])]


def read_history(messages: list[Object]) -> History:
    results = [text_of(m.get("content")) for m in messages if m.get("role") in ("tool", "function")]
    calls = [call for message in messages for call in objects_in(message.get("tool_calls"))]
    return History(results, [as_text(call.get("id")) for call in calls])
