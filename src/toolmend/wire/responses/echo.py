"""The settings that a Response repeats from its request."""

import math

from toolmend.wire.chat.content import only
from toolmend.wire.jsonio import Object, as_object, as_text, objects_in
from toolmend.wire.requests import ClientRequest

_NUMBER = (int, float)
# The types that each may have, and what a Response says if the request does not. The server's own
# sampling defaults cannot be known, and the API allows no null for them, so the API's stand in.
_SETTINGS: dict[str, tuple[tuple[type, ...], object]] = {
    "instructions": ((str,), None),
    "previous_response_id": ((str,), None),
    "tools": ((list,), []),
    "tool_choice": ((str, dict), "auto"),
    "parallel_tool_calls": ((bool,), True),
    "max_tool_calls": ((int,), None),
    "max_output_tokens": ((int,), None),
    "text": ((dict,), {}),
    "reasoning": ((dict,), {}),
    "temperature": (_NUMBER, 1.0),
    "top_p": (_NUMBER, 1.0),
    "presence_penalty": (_NUMBER, 0.0),
    "frequency_penalty": (_NUMBER, 0.0),
    "top_logprobs": ((int,), 0),
    "truncation": ((str,), "disabled"),
    "store": ((bool,), True),
    "metadata": ((dict,), {}),
    "user": ((str,), None),
    "safety_identifier": ((str,), None),
    "prompt_cache_key": ((str,), None),
}
# A request may leave these out, but a Response has them. By the type of a tool, choice or format.
_TOOL_DEFAULTS: dict[str, Object] = {
    "function": {"description": None, "parameters": None, "strict": None},
    "namespace": {"description": ""},
}
_CHOICE_DEFAULTS: dict[str, Object] = {"allowed_tools": {"mode": "auto"}}
_FORMAT_DEFAULTS: dict[str, Object] = {"json_schema": {"description": None, "strict": False}}
_DEEPEST = 128  # a deeper value could exhaust the stack as it is written
ECHOED = tuple(_SETTINGS)


def echoed_settings(request: ClientRequest) -> Object:
    given = {name: request.given(name) for name in _SETTINGS}
    echo: Object = {
        name: given[name] if type(given[name]) in types and _is_writable(given[name]) else default
        for name, (types, default) in _SETTINGS.items()
    }
    text, choice = echo["text"], echo["tool_choice"]
    output_format = _filled(as_object(text.get("format")) or {"type": "text"}, _FORMAT_DEFAULTS)
    return echo | {
        "tools": [_filled(tool, _TOOL_DEFAULTS) for tool in objects_in(echo["tools"])],
        "tool_choice": _filled(choice, _CHOICE_DEFAULTS) if isinstance(choice, dict) else choice,
        "text": only(text, "verbosity") | {"format": output_format},
        "reasoning": {"effort": None, "summary": None} | echo["reasoning"],
        "metadata": dict(echo["metadata"]),
    }


def wants_summary(settings: Object) -> bool:
    asked = only(settings["reasoning"], "summary", "generate_summary")  # the second is its old name
    return any(value != "none" for value in asked.values())


def _filled(entry: Object, defaults: dict[str, Object]) -> Object:
    of_its_type = defaults.get(as_text(entry.get("type")), {})
    return entry | {key: value for key, value in of_its_type.items() if entry.get(key) is None}


def _is_writable(value: object, depth: int = 0) -> bool:
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return depth < _DEEPEST and all(_is_writable(member, depth + 1) for member in members)
    return not isinstance(value, float) or math.isfinite(value)
