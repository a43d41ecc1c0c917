"""A request in the Chat form, as Messages has it. It covers what the proxy's own probes use."""

from collections.abc import Iterator

from toolmend.wire.chat.content import (
    arguments_object,
    calls_in,
    is_text,
    leading_systems,
    parts_of,
    reasoning_in,
    said,
)
from toolmend.wire.jsonio import Object


def chat_to_messages(chat: Object) -> Object:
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
        name, arguments = call["function"]["name"], arguments_object(call)
        yield {"type": "tool_use", "id": call["id"], "name": name, "input": arguments}


def _image(part: Object) -> Object:
    data = part["image_url"]["url"].partition(",")[2]
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
