"""The requests and replies that the workloads send."""

from __future__ import annotations

import json
import re
from functools import cache
from typing import Any

PROSE = """The loop stops early because the check `i < len(items)` runs before the list is
filled. Each entry looks like {"id": 7, "tags": ["new"]}, so items[0] is a mapping and not a
string. I would read the whole file first and then compare the two values, as the guide [1]
suggests. In the page itself, wrap the result in a <div> and keep the café's name as it is:

```python
total = sum(row["price"] for row in rows if row["price"] < limit)
```

That keeps the old behaviour for empty input, and the tests should pass without any change.
"""


LEAK = """

<tool_call>
<function=tool_3>
<parameter=path>
src/app.py
</parameter>
<parameter=limit>
40
</parameter>
</function>
</tool_call>"""
ARGUMENTS = {"path": "src/app.py", "limit": 40}
PATHS = {
    "chat": "/v1/chat/completions",
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "ollama": "/api/chat",
}
CHAT_ONLY = "chat-only"  # a model that the mock serves on no other route


class BenchError(Exception):
    """A proxy did not do what the workload needs."""


def dumps(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def tool(number: int) -> dict[str, Any]:
    properties = {
        "path": {"type": "string", "description": "File to work on, relative to the root."},
        "limit": {"type": "integer", "minimum": 1, "description": "Most lines to return."},
        "mode": {"type": "string", "enum": ["read", "write", "append"]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "options": {"type": "object", "properties": {"force": {"type": "boolean"}}},
    }
    function = {
        "name": f"tool_{number}",
        "description": "Works on one file of the project and reports what changed. " * 3,
        "parameters": {"type": "object", "properties": properties, "required": ["path"]},
    }
    return {"type": "function", "function": function}


def doubling_schema(levels: int) -> object:
    """Each definition uses the next one twice, and the last one the first."""
    refs = [{"$ref": f"#/$defs/d{level % levels}"} for level in range(levels + 1)]
    definitions = {
        f"d{level}": {"type": "object", "properties": {"a": ref, "b": ref}}
        for level, ref in enumerate(refs[1:])
    }
    return {"type": "object", "properties": {"root": refs[0]}, "$defs": definitions}


def tool_call(call_id: str) -> dict[str, Any]:
    function = {"name": "tool_3", "arguments": dumps(ARGUMENTS).decode()}
    return {"id": call_id, "type": "function", "function": function}


def _chat_turn(call_id: str) -> list[object]:
    return [
        {"role": "assistant", "content": "", "tool_calls": [tool_call(call_id)]},
        {"role": "tool", "tool_call_id": call_id, "content": PROSE * 6},
    ]


def _messages_turn(call_id: str) -> list[object]:
    use = {"type": "tool_use", "id": call_id, "name": "tool_3", "input": ARGUMENTS}
    result = {"type": "tool_result", "tool_use_id": call_id, "content": PROSE * 6}
    return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]


def _responses_turn(call_id: str) -> list[object]:
    return [
        {"type": "function_call", "call_id": call_id, **tool_call(call_id)["function"]},
        {"type": "function_call_output", "call_id": call_id, "output": PROSE * 6},
    ]


def request_for(api: str, *, stream: bool, size: int = 0, model: str = "mock") -> bytes:
    """A request with 40 tools, grown to about `size` bytes with agent turns."""
    history: list[object] = [{"role": "user", "content": "Why does the loop stop early?"}]
    tools = [tool(number) for number in range(40)]
    functions = [entry["function"] for entry in tools]
    fields: dict[str, object] = {"messages": history, "tools": tools}
    turn = _chat_turn
    if api == "messages":
        for function in functions:
            function["input_schema"] = function.pop("parameters")
        fields, turn = fields | {"tools": functions, "max_tokens": 4096}, _messages_turn
    elif api == "responses":
        tools = [{"type": "function"} | function for function in functions]
        fields, turn = {"input": history, "tools": tools}, _responses_turn
    request = {"model": model, **fields, "stream": stream}
    for number in range((size - len(dumps(request))) // len(dumps(turn("call_000")))):
        history += turn(f"call_{number}")
    return dumps(request)


def envelope(kind: str, choice: dict[str, object]) -> dict[str, object]:
    return {
        "choices": [{"index": 0, **choice}],
        "created": 1700000000,
        "id": "chatcmpl-Zq3vT8mKx1LpR7aYc0WnB5dHs9EfUj2G",
        "model": "mock",
        "system_fingerprint": "b0000-0a1b2c3d",
        "object": kind,
    }


def event(delta: dict[str, object], finish: str | None = None) -> bytes:
    chunk = envelope("chat.completion.chunk", {"finish_reason": finish, "delta": delta})
    return b"data: %b\n\n" % dumps(chunk)


def tokens_of(text: str) -> list[str]:
    return re.findall(r" ?\w{1,6}| ?[^\w\s]{1,3}|\s+", text)


@cache
def whole_reply(request_size: int) -> bytes:
    """Some text and a good call. The prompt's count follows the request, as probes expect."""
    message = {"role": "assistant", "content": PROSE[:300], "tool_calls": [tool_call("call_1")]}
    prompt = request_size // 4
    usage = {"completion_tokens": 90, "prompt_tokens": prompt, "total_tokens": prompt + 90}
    reply = envelope("chat.completion", {"finish_reason": "tool_calls", "message": message})
    return dumps(reply | {"usage": usage})
