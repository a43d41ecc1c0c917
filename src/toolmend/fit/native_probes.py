"""The probes in Messages and Responses, to see what a server's own translation of them keeps."""

import json
from collections.abc import Callable, Iterator

from toolmend.fit.content import (
    Messages,
    calls_in,
    is_text,
    parts_of,
    reasoning_in,
    said,
    text_part,
)
from toolmend.fit.features import Feature
from toolmend.fit.fitted import MESSAGES, RESPONSES
from toolmend.fit.roles import leading_systems
from toolmend.wire.jsonio import Object

Pad = Callable[[str], str]
_NO_PARAMETERS = {"type": "object", "properties": {}}


def chat_as_messages(chat: Object) -> Object:
    count = leading_systems(chat["messages"])
    request: Object = {"messages": []}
    if count:
        request["system"] = [
            part for m in chat["messages"][:count] for part in parts_of(m["content"])
        ]
    after_result = False
    for message in chat["messages"][count:]:
        role = "user" if message["role"] == "tool" else message["role"]
        if not (after_result and role == "user"):
            request["messages"].append(said(role, []))
        request["messages"][-1]["content"] += _blocks(message)
        after_result = message["role"] == "tool"
    if "tools" in chat:
        request["tools"] = [
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
            for f in (tool["function"] for tool in chat["tools"])
        ]
    return request


def _blocks(message: Object) -> Iterator[Object]:
    content = [part if is_text(part) else _image(part) for part in parts_of(message["content"])]
    if message["role"] == "tool":
        given = message["content"] if isinstance(message["content"], str) else content
        yield {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": given}
        return
    if reasoning := reasoning_in(message):
        yield {"type": "thinking", "thinking": reasoning, "signature": ""}
    yield from content
    for call in calls_in(message):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        yield {"type": "tool_use", "id": call["id"], "name": name, "input": arguments}


def _image(part: Object) -> Object:
    data = part["image_url"]["url"].partition(",")[2]
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}


def chat_as_responses(chat: Object) -> Object:
    request: Object = {"input": list(_items(chat["messages"]))}
    if "tools" in chat:
        request["tools"] = [{"type": "function"} | tool["function"] for tool in chat["tools"]]
    return request


def _items(messages: Messages) -> Iterator[Object]:
    for message in messages:
        role, content = message["role"], message["content"]
        kind = "output_text" if role == "assistant" else "input_text"
        parts = [
            part | {"type": kind}
            if is_text(part)
            else {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
            for part in parts_of(content)
        ]
        if reasoning := reasoning_in(message):
            thoughts = [{"type": "reasoning_text", "text": reasoning}]
            yield {"type": "reasoning", "id": "rs_1", "summary": [], "content": thoughts}
        if role == "tool":
            call_id, output = (
                message["tool_call_id"],
                content if isinstance(content, str) else parts,
            )
            yield {"type": "function_call_output", "call_id": call_id, "output": output}
        elif role != "assistant":
            yield {"type": "message", "role": role, "content": parts}
        elif parts or not calls_in(message):
            done = {"id": "msg_1", "status": "completed"}
            parts = [part | {"annotations": []} for part in parts]
            yield {"type": "message", "role": role, "content": parts} | done
        for call in calls_in(message):
            yield {"type": "function_call", "call_id": call["id"]} | call["function"]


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
    MESSAGES: {Feature.ADDED_TOOL: _added_tool, Feature.DOCUMENT: _document},
    RESPONSES: {
        Feature.NAMESPACE: _namespace,
        Feature.CUSTOM_TOOL: _custom_tool,
        Feature.ADDED_TOOL: _searched_tool,
    },
}
