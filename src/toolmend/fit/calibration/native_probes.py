"""Probes for what only Messages or Responses can say, which a server's own route may drop."""

from collections.abc import Callable

from toolmend.fit.calibration.probes import Pad
from toolmend.fit.features import Feature
from toolmend.wire.chat.content import (
    said,
    text_part,
)
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import Object

_NO_PARAMETERS = {"type": "object", "properties": {}}


def _namespace(pad: Pad) -> Object:
    tool = {"type": "namespace", "name": "notes", "description": "Notes", "tools": [_function(pad)]}
    return {"input": "Go on", "tools": [tool]}


def _function(pad: Pad) -> Object:
    described = {"description": pad("Adds"), "parameters": _NO_PARAMETERS}
    return {"type": "function", "name": "add"} | described


def _custom_tool(pad: Pad) -> Object:
    call = {"call_id": "call00000", "name": "patch"}
    items = [
        said("user", "Go on"),
        {"type": "custom_tool_call", "input": pad("text")} | call,
        {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": pad("Done")},
    ]
    return {
        "input": items,
        "tools": [{"type": "custom", "name": "patch", "description": pad("It")}],
    }


def _searched_tool(pad: Pad) -> Object:
    call = {"call_id": "call00000", "execution": "client"}
    items = [
        said("user", "Go on"),
        {"type": "tool_search_call", "arguments": {}} | call,
        {"type": "tool_search_output", "tools": [_function(pad)]} | call,
    ]
    search = {"execution": "client", "description": pad("Finds"), "parameters": _NO_PARAMETERS}
    return {"input": items, "tools": [{"type": "tool_search"} | search]}


def _added_tool(pad: Pad) -> Object:
    definition = {"name": "add", "description": pad("Adds"), "input_schema": _NO_PARAMETERS}
    block = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}
    return {"messages": [said("user", "Go on"), said("system", [block])]}


def _document(pad: Pad) -> Object:
    source = {"type": "text", "media_type": "text/plain", "data": pad("Read")}
    return {"messages": [said("user", [{"type": "document", "source": source}, text_part("Go")])]}


OWN_PROBES: dict[str, dict[Feature, Callable[[Pad], Object]]] = {
    ApiName.MESSAGES: {Feature.ADDED_TOOL: _added_tool, Feature.DOCUMENT: _document},
    ApiName.RESPONSES: {
        Feature.NAMESPACE: _namespace,
        Feature.CUSTOM_TOOL: _custom_tool,
        Feature.ADDED_TOOL: _searched_tool,
    },
}
