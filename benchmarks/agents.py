"""One conversation of twenty turns, in the shapes that each agent sends."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks.payloads import PROSE

Object = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """What a turn adds to the history: the model's last reply, and then what the agent has."""

    calls: int = 1
    says: str = ""
    thinks: str = ""
    lists_result: bool = False  # as text parts, where the API has them
    fails: bool = False
    user: str = ""
    system: str = ""


# A shape first appears where it would in a real session, long after the first request.
STEPS = (
    Step(),
    Step(),
    Step(says="I will read the next file."),
    Step(calls=2),
    Step(thinks="The list is filled too late, so the caller matters."),
    Step(calls=0, says="The loop checks the length too early.", user="Then fix it, please."),
    Step(),
    Step(lists_result=True),
    Step(calls=3, says="Three files use it.", thinks="Each of them needs the same change."),
    Step(fails=True),
    Step(user="Stop, and leave the tests as they are."),
    Step(),
    Step(system="The user has changed a file since it was read."),
    Step(says="I will read it again."),
    Step(calls=0, says="The fix is in place.", thinks="Nothing is left.", user="Add a test."),
    Step(calls=2, lists_result=True),
    Step(),
    Step(says="One more check.", user="Use the short form there."),
    Step(),
)
_INSTRUCTIONS = "You help with code. " + PROSE * 6
_NOTES = "The shell is sh, and the project is in the working folder."
_TASK = "Why does the loop stop early?"
_TOOLS = 12
_SCHEMA_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


class Call(NamedTuple):
    id: str
    name: str
    arguments: Object
    result: str


def _calls(number: int, step: Step) -> list[Call]:
    """The ids are as long as llama-server's."""
    return [
        Call(
            f"call{number:02}{place}".ljust(32, "x"),
            f"tool_{(number + place) % _TOOLS}",
            {"path": f"src/part_{number}_{place}.py"},
            "There is no such file." if step.fails else f"Part {number}.{place}\n{PROSE[:400]}",
        )
        for place in range(step.calls)
    ]


def _functions(count: int = _TOOLS, **keywords: object) -> list[Object]:
    text = {"type": "string", "description": "The file to use, from the project's root."}
    entry = {"type": "object", "properties": {"text": text}, "required": ["text"]}
    others = [
        {"limit": {"type": "integer", "minimum": 1, "maximum": 2**53 - 1}},
        {"mode": {"type": "string", "enum": ["short", "full"]}},
        {"entries": {"type": "array", "items": entry}},
        {"note": {"anyOf": [{"type": "string"}, {"type": "null"}]}},
    ]
    return [
        {
            "name": f"tool_{number}",
            "description": f"Tool {number}. {PROSE[:250]}",
            "parameters": keywords
            | {"type": "object", "properties": {"path": text} | others[number % len(others)]}
            | {"required": ["path"]},
        }
        for number in range(count)
    ]


def _chat_tools(functions: list[Object]) -> list[Object]:
    return [{"type": "function", "function": function} for function in functions]


def _parts(*texts: str, kind: str = "text") -> list[Object]:
    return [{"type": kind, "text": text} for text in texts if text]


def _result(call: Call, step: Step, kind: str = "text") -> str | list[Object]:
    return _parts(*call.result.split("\n", 1), kind=kind) if step.lists_result else call.result


def _afterwards(step: Step) -> list[Object]:
    said = {"user": step.user, "system": step.system}
    return [{"role": role, "content": text} for role, text in said.items() if text]


def claude_code(steps: Sequence[Step]) -> Object:
    messages: list[Object] = [
        {"role": "user", "content": _parts(_NOTES, _TASK)},
        {"role": "system", "content": "These helpers exist: one that searches the project."},
    ]
    for number, step in enumerate(steps):
        calls = _calls(number, step)
        thought = {"type": "thinking", "thinking": step.thinks, "signature": ""}
        uses = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in calls
        ]
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": _result(call, step)}
            | ({"is_error": True} if step.fails else {})
            for call in calls
        ]
        reply = ([thought] if step.thinks else []) + _parts(step.says) + uses
        messages.append({"role": "assistant", "content": reply})
        messages.append({"role": "user", "content": results + _parts(step.user)})
        if step.system:
            messages.append({"role": "system", "content": step.system})
    system = _parts("Notes on this session.", _INSTRUCTIONS)
    last_of_user = next(m for m in reversed(messages) if m["role"] == "user")
    for blocks in (system, last_of_user["content"]):
        blocks[-1]["cache_control"] = {"type": "ephemeral"}
    return {
        "system": system,
        "messages": messages,
        "tools": [
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
            for f in _functions(**_SCHEMA_DIALECT, additionalProperties=False)
        ],
        "metadata": {"user_id": "u1"},
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "output_config": {"effort": "high"},
    }


def codex(steps: Sequence[Step]) -> Object:
    def message(role: str, *texts: str) -> list[Object]:
        content = _parts(*texts, kind="output_text" if role == "assistant" else "input_text")
        return [{"type": "message", "role": role, "content": content}] if content else []

    *own, grouped = (
        {"type": "function", "strict": False} | function
        for function in _functions(additionalProperties=False)
    )
    items = message("developer", _INSTRUCTIONS)
    items += message("developer", "Stay in the folder.", "Ask before deleting.")
    items += message("user", _NOTES) + message("user", _TASK)
    for number, step in enumerate(steps):
        calls = _calls(number, step)
        if thought := _parts(step.thinks, kind="reasoning_text"):
            items.append(
                {"type": "reasoning", "summary": [], "content": thought, "encrypted_content": ""}
            )
        items += message("assistant", step.says)
        items += [
            {"type": "function_call", "call_id": call.id, "name": call.name}
            | {"arguments": json.dumps(call.arguments)}
            | ({"namespace": "notes"} if call.name == grouped["name"] else {})
            for call in calls
        ]
        items += [
            {"type": "function_call_output", "call_id": call.id}
            | {"output": _result(call, step, "input_text")}
            for call in calls
        ]
        items += message("user", step.user) + message("developer", step.system)
    namespace = {"type": "namespace", "name": "notes", "description": "Notes.", "tools": [grouped]}
    return {
        "input": items,
        "tools": [*own, namespace, {"type": "web_search", "external_web_access": False}],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "k1",
    }


def _chat_history(steps: Sequence[Step]) -> list[Object]:
    messages: list[Object] = [{"role": "user", "content": _TASK}]
    for number, step in enumerate(steps):
        calls = _calls(number, step)
        written = [
            {"id": call.id, "type": "function"}
            | {"function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
            for call in calls
        ]
        messages.append(
            {"role": "assistant", "content": step.says}
            | ({"reasoning_content": step.thinks} if step.thinks else {})
            | ({"tool_calls": written} if calls else {})
        )
        messages += [
            {"role": "tool", "tool_call_id": call.id, "content": _result(call, step)}
            for call in calls
        ]
        messages += _afterwards(step)
    return messages


def opencode(steps: Sequence[Step]) -> Object:
    return {
        "messages": [{"role": "system", "content": _INSTRUCTIONS}, *_chat_history(steps)],
        "tools": _chat_tools(_functions(**_SCHEMA_DIALECT)),
        "tool_choice": "auto",
        "max_tokens": 32000,
        "stream_options": {"include_usage": True},
    }


def open_webui(steps: Sequence[Step]) -> Object:
    """It has no instructions, but many tools."""
    return {"messages": _chat_history(steps), "tools": _chat_tools(_functions(2 * _TOOLS))}


def open_webui_on_ollama(steps: Sequence[Step]) -> Object:
    messages: list[Object] = [{"role": "user", "content": _TASK}]
    for number, step in enumerate(steps):
        calls = _calls(number, step)
        written = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]
        messages.append(
            {"role": "assistant", "content": step.says}
            | ({"thinking": step.thinks} if step.thinks else {})
            | ({"tool_calls": written} if calls else {})
        )
        messages += [{"role": "tool", "tool_call_id": c.id, "content": c.result} for c in calls]
        messages += _afterwards(step)
    return open_webui(()) | {"messages": messages}


class Agent(NamedTuple):
    name: str
    path: str
    request: Callable[[Sequence[Step]], Object]  # after those steps

    def requests(self, model: str) -> list[Object]:
        fields = {"model": model, "stream": True}
        return [fields | self.request(STEPS[:taken]) for taken in range(len(STEPS) + 1)]


CLAUDE_CODE = Agent("claude", "/v1/messages?beta=true", claude_code)
CODEX = Agent("codex", "/v1/responses", codex)
OPENCODE = Agent("opencode", "/v1/chat/completions", opencode)
OPEN_WEBUI = Agent("webui", "/v1/chat/completions", open_webui)
OPEN_WEBUI_ON_OLLAMA = Agent("webui", "/api/chat", open_webui_on_ollama)
