"""A request in the Chat form, as Ollama's own API has it."""

from collections.abc import Iterator

from toolmend.wire.chat.content import (
    REASONING_KEYS,
    Messages,
    arguments_object,
    calls_in,
    function_of,
    is_text,
    left_out,
    media_in,
    only,
    parts_of,
    reasoning_in,
    stop_strings,
    text_in,
    with_function,
    without,
)
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import Object, as_object, as_text, objects_in

# Ollama's /v1 routes set these over the model's own, unless the request does. `/api/chat` does not.
_ROUTE_DEFAULTS: dict[str, Object] = {
    ApiName.CHAT: {"temperature": 1.0, "top_p": 1.0},
    ApiName.RESPONSES: {"temperature": 1.0},
}
# Ollama's names for Chat's fields. Of two that have one name, the later counts.
_OPTIONS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "min_p", "typical_p", "seed")},
    **{name: name for name in ("presence_penalty", "frequency_penalty")},
    **dict.fromkeys(("repetition_penalty", "repeat_penalty"), "repeat_penalty"),
    **dict.fromkeys(("max_tokens", "max_completion_tokens"), "num_predict"),
}
# These ask for something in the reply that is not written back from Ollama's.
_CHAT_ONLY_FIELDS = ("logprobs", "top_logprobs", "audio", "functions", "_debug_render_only")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_FORMATS = (None, "text", "json_object", "json_schema")


def chat_to_ollama(chat: Object) -> Object:
    request = without(chat, "response_format", "stop")
    if stops := stop_strings(chat):
        request["options"] = as_object(chat.get("options")) | {"stop": stops}
    request["messages"] = [_own_message(message) for message in chat["messages"]]
    return request | _format(chat)


def for_ollama_route(chat: Object, client_api: str = ApiName.CHAT) -> Object:
    """For a client of another API: the request for `/api/chat` that behaves as its own would.

    It sets no window. Like Ollama's /v1 routes, it ignores `tool_choice`. See `needs_chat_route`.
    """
    options = {name: chat[key] for key, name in _OPTIONS.items() if chat.get(key) is not None}
    request = only(chat, "model", "tools", "stop", "response_format") | _thinking(chat)
    request |= {
        "messages": list(_with_ollama_keys(chat["messages"])),
        "options": _ROUTE_DEFAULTS.get(client_api, {}) | options,
        "stream": chat.get("stream") is True,  # here the default is a stream
    }
    return chat_to_ollama(request)


def needs_chat_route(chat: Object) -> bool:
    """Whether it has something that `/api/chat` cannot express, or that is for Chat to refuse."""
    return (
        chat.get("n") not in (None, 1)
        or any(map(chat.get, _CHAT_ONLY_FIELDS))
        or as_object(chat.get("response_format")).get("type") not in _FORMATS
        or any(type(chat[key]) not in (int, float) for key in only(chat, *_OPTIONS))
        or not all(isinstance(stop, str) for stop in stop_strings(chat))
        or not all(map(function_of, objects_in(chat.get("tools"))))
        or not all(map(_is_expressible, chat["messages"]))
    )


def _is_expressible(message: Object) -> bool:
    return (
        message.get("role") in _ROLES
        and not message.get("function_call")
        and all(map(function_of, calls_in(message)))
        and all(map(_image_data, media_in(parts_of(message.get("content")))))
    )


def _with_ollama_keys(messages: Messages) -> Iterator[Object]:
    """Ollama's templates know no developer, and show a result under its tool's name."""
    names: dict[str, str] = {}  # by a call's id
    for message in messages:
        kept = only(message, "role", "content", "tool_call_id", *REASONING_KEYS)
        if message.get("role") == "developer":
            kept["role"] = "system"
        elif message.get("role") == "tool":
            name = message.get("name") or names.get(as_text(message.get("tool_call_id")))
            kept |= {"name": name} if name else {}
        if calls := calls_in(message):
            kept["tool_calls"] = [
                only(call, "id") | {"function": only(function_of(call), "name", "arguments")}
                for call in calls
            ]
            names |= {as_text(c.get("id")): as_text(function_of(c).get("name")) for c in calls}
        yield {"content": ""} | kept


def _thinking(chat: Object) -> Object:
    """Never `true`: a model that can think does so anyway, and any other would refuse it."""
    effort = as_object(chat.get("reasoning")).get("effort") or chat.get("reasoning_effort")
    switch = as_object(chat.get("chat_template_kwargs")).get("enable_thinking")
    if effort == "none" or switch is False:
        return {"think": False}
    return {"think": effort} if effort else {}


def _format(chat: Object) -> Object:
    wanted = as_object(chat.get("response_format"))
    if wanted.get("type") == "json_object":
        return {"format": "json"}
    described = as_object(wanted.get("json_schema"))
    return {"format": described["schema"]} if "schema" in described else {}


def _own_message(message: Object) -> Object:
    own = without(message, "reasoning", "reasoning_content", "name")
    if not isinstance(message.get("content", ""), str | None):
        parts = parts_of(message["content"])
        own["content"] = text_in([_text_or_note(part) for part in parts if not _image_data(part)])
        if images := list(filter(None, map(_image_data, parts))):
            own["images"] = images
    if reasoning := reasoning_in(message):
        own["thinking"] = reasoning
    if "name" in message:
        own["tool_name" if message.get("role") == "tool" else "name"] = message["name"]
    if calls := calls_in(message):
        own["tool_calls"] = [
            with_function(call, arguments=arguments_object(call))
            for call in calls
            if function_of(call)
        ]
    return own


def _text_or_note(part: Object) -> Object:
    return part if is_text(part) else left_out("An attachment is")


def _image_data(part: Object) -> str:
    given = part.get("image_url")
    head, _, data = (as_text(given) or as_text(as_object(given).get("url"))).partition(",")
    return data if head.startswith("data:") and head.endswith(";base64") else ""


def is_loose(request: Object) -> bool:
    """Whether it has content as a list or arguments as a string, which Ollama refuses."""
    return any(
        isinstance(message.get("content"), list)
        or any(
            not isinstance(function_of(call).get("arguments"), dict) for call in calls_in(message)
        )
        for message in request["messages"]
    )
