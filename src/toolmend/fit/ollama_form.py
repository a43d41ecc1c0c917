"""Ollama's own request, to the Chat form and back. Its other fields pass through as they are."""

from toolmend.fit.bodies import json_text
from toolmend.fit.content import (
    SHARED_FIELDS,
    assistant,
    calls_in,
    function_of,
    image_part,
    is_text,
    left_out,
    only,
    parts_of,
    reasoning_in,
    schema_format,
    text_in,
    tool_call,
    with_function,
    without,
)
from toolmend.fit.history import arguments_object, short_ids
from toolmend.wire.jsonio import Object, as_object, as_text

# Ollama's images come without a type. Their first bytes, in base64, give it.
_IMAGE_TYPES = {"/9j/": "jpeg", "R0lG": "gif", "UklG": "webp"}


def ollama_to_chat(request: Object) -> Object:
    return request | {"messages": [_chat_message(message) for message in request["messages"]]}


def _chat_message(message: Object) -> Object:
    chat = without(message, "images", "thinking", "tool_name")
    if isinstance(images := message.get("images"), list) and images:
        pictures = [_image(as_text(image)) for image in images]
        chat["content"] = parts_of(message.get("content")) + pictures
    if message.get("thinking"):
        chat["reasoning"] = message["thinking"]
    if message.get("tool_name"):
        chat["name"] = message["tool_name"]
    if calls := calls_in(message):
        chat["tool_calls"] = [
            with_function(call, arguments=json_text(arguments_object(call))) for call in calls
        ]
    return chat


def _image(data: str) -> Object:
    return image_part(f"data:image/{_IMAGE_TYPES.get(data[:4], 'png')};base64,{data}")


def for_chat_route(chat: Object) -> Object:
    """For a server without Ollama's route: its fields under the names that Chat has for them."""
    options = as_object(chat.get("options"))
    request = only(chat, "model", "tools", "tool_choice") | only(options, *SHARED_FIELDS, "stop")
    request["messages"] = [_with_chat_keys(message) for message in short_ids(chat["messages"])]
    if type(limit := options.get("num_predict")) is int and limit > 0:
        request["max_tokens"] = limit
    if (think := chat.get("think")) is False or isinstance(think, str):
        request["reasoning_effort"] = think or "none"
    if isinstance(schema := chat.get("format"), dict):
        request["response_format"] = schema_format("output", schema)
    elif schema == "json":
        request["response_format"] = {"type": "json_object"}
    return request


def _with_chat_keys(message: Object) -> Object:
    if message.get("role") != "assistant":
        return message
    calls = [
        tool_call(
            call["id"], as_text(function_of(call).get("name")), function_of(call)["arguments"]
        )
        for call in calls_in(message)
    ]
    return assistant(message.get("content") or "", reasoning_in(message), calls)


def chat_to_ollama(chat: Object) -> Object:
    request = without(chat, "response_format")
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
