"""The requests and replies that the workloads send."""

from __future__ import annotations

import json
import random
import re
from dataclasses import dataclass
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


class BenchError(Exception):
    """A proxy did not do what the workload needs."""


def dumps(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def tool(number: int) -> dict[str, object]:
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


def tool_call(call_id: str) -> dict[str, object]:
    function = {"name": "tool_3", "arguments": '{"path":"src/app.py","limit":40}'}
    return {"id": call_id, "type": "function", "function": function}


def chat_request(*, stream: bool, size: int = 0) -> bytes:
    """A request with 40 tools, grown to about `size` bytes with agent turns."""
    messages: list[object] = [{"role": "user", "content": "Why does the loop stop early?"}]
    tools = [tool(number) for number in range(40)]
    request = {"model": "mock", "messages": messages, "tools": tools, "stream": stream}
    while len(dumps(request)) < size:
        call_id = f"call_{len(messages)}"
        messages.append({"role": "assistant", "content": "", "tool_calls": [tool_call(call_id)]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": PROSE * 6})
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


@dataclass(frozen=True)
class Script:
    """One streamed reply: an opening event, one event per token, and the ending."""

    text: str
    events: list[bytes]

    @classmethod
    def of(cls, count: int, seed: int) -> Script:
        words = tokens_of(PROSE)
        start = random.Random(seed).randrange(len(words))
        return cls.from_tokens([words[(start + i) % len(words)] for i in range(count)])

    @classmethod
    def leaking(cls, count: int, seed: int) -> Script:
        """The same number of tokens, of which the last fifty or so are a call."""
        call = tokens_of(LEAK)
        words = tokens_of(PROSE.partition("`")[0])
        lead = [words[(seed + i) % len(words)] for i in range(count - len(call))]
        return cls.from_tokens(lead + call)

    @classmethod
    def from_tokens(cls, tokens: list[str]) -> Script:
        events = [event({"role": "assistant", "content": None})]
        events += [event({"content": token}) for token in tokens]
        events += [event({}, "stop"), b"data: [DONE]\n\n"]
        return cls("".join(tokens), events)


WHOLE_MESSAGE = {"role": "assistant", "content": PROSE[:300], "tool_calls": [tool_call("call_1")]}
WHOLE_REPLY = dumps(
    envelope("chat.completion", {"finish_reason": "tool_calls", "message": WHOLE_MESSAGE})
    | {"usage": {"completion_tokens": 90, "prompt_tokens": 6000, "total_tokens": 6090}}
)


def streamed_deltas(body: bytes) -> list[dict[str, Any]]:
    payloads = [line[5:].strip() for line in body.splitlines() if line.startswith(b"data:")]
    if payloads[-1:] != [b"[DONE]"]:
        raise BenchError("a stream ended without [DONE]")
    return [choice["delta"] for data in payloads[:-1] for choice in json.loads(data)["choices"]]


def streamed_text(body: bytes) -> str:
    return "".join(delta.get("content") or "" for delta in streamed_deltas(body))


def streamed_calls(body: bytes) -> list[object]:
    calls = (call for delta in streamed_deltas(body) for call in delta.get("tool_calls") or [])
    return [call["function"] for call in calls]
