"""Ollama's own request, to the Chat form and back. Its other fields pass through as they are."""

from toolmend.fit.bodies import json_text
from toolmend.fit.content import (
    calls_in,
    function_of,
    image_part,
    is_text,
    left_out,
    parts_of,
    reasoning_in,
    text_in,
    with_function,
    without,
)
from toolmend.fit.history import arguments_object
from toolmend.wire.jsonio import Object, as_object, as_text

_DATA_URL = "data:image/*;base64,"


def ollama_to_chat(request: Object) -> Object:
    return request | {"messages": [_chat_message(message) for message in request["messages"]]}


def _chat_message(message: Object) -> Object:
    chat = without(message, "images", "thinking", "tool_name")
    if isinstance(images := message.get("images"), list) and images:
        pictures = [image_part(_DATA_URL + as_text(image)) for image in images]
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
