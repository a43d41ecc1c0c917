"""A request in the Chat form, as Responses has it. It covers what the proxy's own probes use."""

from collections.abc import Iterator

from toolmend.wire.chat.content import Messages, calls_in, is_text, parts_of, reasoning_in
from toolmend.wire.jsonio import Object


def chat_to_responses(chat: Object) -> Object:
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
