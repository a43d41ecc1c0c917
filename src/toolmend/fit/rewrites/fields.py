"""Rewrites of a request's fields other than the conversation."""

import re
from typing import Any

from toolmend.fit.rewrites.prompted import remove_tools
from toolmend.fit.rewrites.schemas import on_schemas, without_nulls
from toolmend.wire.chat.content import calls_in, function_of, only, with_function, without
from toolmend.wire.jsonio import Object, encoded, objects_in

LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
THINKING_FIELDS = ("reasoning_effort", "reasoning", "thinking", "think")
_NEAREST_EFFORT = {"minimal": "low", "xhigh": "high", "max": "high"}
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def no_empty_tools(request: Object) -> Object:
    return request if request.get("tools") else remove_tools(request)


def fill_nulls(request: Object) -> Object:
    request = only(request, *request) | {"messages": list(map(_filled, request["messages"]))}
    if tools := objects_in(request.get("tools")):
        request["tools"] = [_filled_tool(tool) if function_of(tool) else tool for tool in tools]
    return on_schemas(without_nulls)(request) if b":null" in encoded(tools) else request


def _filled(message: Object) -> Object:
    if "content" not in message or None in message.values():
        message = {"content": ""} | only(message, *message)
    if "tool_calls" not in message:
        return message
    calls = [
        call if call.get("type") else call | {"type": "function"} for call in calls_in(message)
    ]
    return message | {"tool_calls": calls} if calls else without(message, "tool_calls")


def _filled_tool(tool: Object) -> Object:
    function = function_of(tool)
    parameters = function.get("parameters") or {"type": "object"}
    if isinstance(parameters, dict) and parameters.keys() <= {"type", "required"}:
        parameters = parameters | {"properties": {}}
    filled = {"description": function.get("description") or "", "parameters": parameters}
    return tool | {"type": "function", "function": only(function, *function) | filled}


def standard_keys(request: Object) -> Object:
    """Leaves messages, calls and tools only the keys that every server knows."""

    def standard(message: Object) -> Object:
        kept = only(message, "role", "content", "tool_call_id")
        if isinstance(kept.get("content"), list):
            kept["content"] = [
                without(part, "cache_control") for part in objects_in(kept["content"])
            ]
        if calls := calls_in(message):
            kept["tool_calls"] = [_standard(call, "name", "arguments") for call in calls]
        return kept

    request = request | {"messages": list(map(standard, request["messages"]))}
    if tools := objects_in(request.get("tools")):
        request["tools"] = [_standard(t, "name", "description", "parameters") for t in tools]
    return request


def _standard(call_or_tool: Object, *keys: str) -> Object:
    if not (function := function_of(call_or_tool)):
        return call_or_tool
    return with_function(only(call_or_tool, "id", "type"), **only(function, *keys))


def no_output_limit(request: Object) -> Object:
    """The server then allows what is left of its window, however long the prompt grows."""
    return without(request, *LIMIT_FIELDS)


def older_limit_name(request: Object) -> Object:
    if "max_completion_tokens" not in request:
        return request
    return no_output_limit(request) | {"max_tokens": request["max_completion_tokens"]}


def common_effort(request: Object) -> Object:
    return request | {
        key: _NEAREST_EFFORT[value]
        for key in THINKING_FIELDS
        if isinstance(value := request.get(key), str) and value in _NEAREST_EFFORT
    }


def unstreamed(request: Object) -> Object:
    """Not for several choices, since only one is replayed."""
    if request.get("n") not in (None, 1):
        return request
    return without(request, "stream_options") | {"stream": False}


def whole_characters(value: Any) -> Any:
    """Half of a surrogate pair, as a client leaves when it cuts a string, becomes U+FFFD."""
    if isinstance(value, dict):
        return {key: whole_characters(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(whole_characters, value))
    if isinstance(value, str) and not value.isascii():
        return _LONE_SURROGATE.sub("\ufffd", value)
    return value
