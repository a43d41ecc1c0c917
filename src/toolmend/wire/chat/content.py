"""Chat messages and their content. Nothing here changes a message: it makes a new one."""

from collections.abc import Iterable
from itertools import groupby

from toolmend.wire.jsonio import Object, as_object, as_text, json_object, objects_in

Messages = list[Object]
Content = str | list[Object]

SYSTEM_ROLES = ("system", "developer")
# llama.cpp reads the first and Ollama the second, and each ignores the other.
REASONING_KEYS = ("reasoning_content", "reasoning")
# Servers take these under the same names in every API, though not every API defines them.
SHARED_FIELDS = (
    *("model", "stream", "temperature", "top_p", "top_k", "min_p", "seed", "chat_template_kwargs"),
    *("presence_penalty", "frequency_penalty", "repeat_penalty", "repetition_penalty"),
    "cache_salt",  # keeps one tenant's cached prompts from another
)
PARAGRAPH = "\n\n"
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}


def said(role: str, content: object) -> Object:
    return {"role": role, "content": content}


def text_part(text: str) -> Object:
    return {"type": "text", "text": text}


def image_part(url: str) -> Object:
    return {"type": "image_url", "image_url": {"url": url}}


def automatic_note(text: str) -> str:
    """What the proxy adds to a conversation, marked so that no model takes it for the user's."""
    return f"[Automatic note, not from the user: {text}]"


def left_out(what: str) -> Object:
    return text_part(automatic_note(f"{what} left out here, as this model cannot be given it."))


def is_text(part: Object) -> bool:
    return as_text(part.get("type")) in _TEXT_KEYS


def is_image(part: Object) -> bool:
    return "image" in as_text(part.get("type"))


def parts_of(content: object) -> list[Object]:
    if isinstance(content, list):
        return [part if isinstance(part, dict) else text_part(str(part)) for part in content]
    if isinstance(content, dict):
        return [content]
    return [] if content is None or content == "" else [text_part(str(content))]


def media_in(content: object) -> list[Object]:
    return [part for part in objects_in(content) if not is_text(part)]


def joined(contents: Iterable[object]) -> Content:
    """One content that holds all of these in order: a string, unless there is more than text."""
    parts: list[Object] = []
    for text, run in groupby((p for content in contents for p in parts_of(content)), is_text):
        if not text:
            parts += run
        elif words := PARAGRAPH.join(filter(None, map(_text_in, run))):
            parts.append(text_part(words))
    return parts if media_in(parts) else "".join(part["text"] for part in parts)


def _text_in(part: Object) -> str:
    return as_text(part.get(_TEXT_KEYS[part["type"]]))


def text_in(content: object) -> str:
    if isinstance(content, str):
        return content
    return PARAGRAPH.join(filter(None, map(_text_in, filter(is_text, parts_of(content)))))


def is_blank(content: object) -> bool:
    if content is None or isinstance(content, str):
        return not content or content.isspace()
    text = text_in(content)
    return (not text or text.isspace()) and not media_in(content)


def reasoning_in(message: Object) -> str:
    return as_text(message.get("reasoning_content")) or as_text(message.get("reasoning"))


def calls_in(message: Object) -> list[Object]:
    calls = message.get("tool_calls")
    return objects_in(calls) if calls else []


def function_of(call_or_tool: Object) -> Object:
    return as_object(call_or_tool.get("function"))


def with_function(call_or_tool: Object, **members: object) -> Object:
    return call_or_tool | {"function": function_of(call_or_tool) | members}


def tool_call(call_id: object, name: str, arguments: object) -> Object:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool_result(call_id: object, content: object) -> Object:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def function_tool(name: str, description: str, schema: Object) -> Object:
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def schema_format(name: str, schema: object) -> Object:
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}


def assistant(content: object, reasoning: str, calls: list[Object]) -> Object:
    message = said("assistant", content)
    if reasoning:
        message |= dict.fromkeys(REASONING_KEYS, reasoning)
    if calls:
        message["tool_calls"] = calls
    return message


def without(members: Object, *keys: str) -> Object:
    return {key: value for key, value in members.items() if key not in keys}


def only(members: Object, *keys: str) -> Object:
    return {key: members[key] for key in keys if members.get(key) is not None}


def arguments_object(call: Object) -> Object:
    given = function_of(call).get("arguments")
    if isinstance(given, dict):
        return given
    if given is None or (isinstance(given, str) and not given.strip()):
        return {}
    parsed = json_object(given) if isinstance(given, str) else None
    # Not mended: the result that follows answers what was really sent.
    return {"invalid_arguments": given} if parsed is None else parsed


def stop_strings(request: Object) -> list[object]:
    stop = request.get("stop")
    return stop if isinstance(stop, list) else [stop] if stop else []


def leading_systems(messages: Messages) -> int:
    others = (place for place, m in enumerate(messages) if m.get("role") not in SYSTEM_ROLES)
    return next(others, len(messages))
