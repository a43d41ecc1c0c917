"""A request in the Chat form, as Ollama's own API has it."""

from toolmend.wire.chat.content import (
    arguments_object,
    calls_in,
    function_of,
    is_text,
    left_out,
    parts_of,
    reasoning_in,
    stop_strings,
    text_in,
    with_function,
    without,
)
from toolmend.wire.jsonio import Object, as_object, as_text


def chat_to_ollama(chat: Object) -> Object:
    request = without(chat, "response_format", "stop")
    if stops := stop_strings(chat):
        request["options"] = as_object(chat.get("options")) | {"stop": stops}
    request["messages"] = [_own_message(message) for message in chat["messages"]]
    wanted = as_object(as_object(chat.get("response_format")).get("json_schema"))
    return request | {"format": wanted["schema"]} if "schema" in wanted else request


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
    url = as_text(as_object(part.get("image_url")).get("url"))
    return url.partition(",")[2] if url.startswith("data:") else ""


def is_loose(request: Object) -> bool:
    """Whether it has content as a list or arguments as a string, which Ollama refuses."""
    return any(
        isinstance(message.get("content"), list)
        or any(
            not isinstance(function_of(call).get("arguments"), dict) for call in calls_in(message)
        )
        for message in request["messages"]
    )
