"""Ollama's own request, in the Chat form. Its other fields pass through as they are."""

from toolmend.wire.chat.content import (
    SHARED_FIELDS,
    arguments_object,
    assistant,
    calls_in,
    function_of,
    image_part,
    only,
    parts_of,
    reasoning_in,
    schema_format,
    tool_call,
    with_function,
    without,
)
from toolmend.wire.jsonio import Object, as_object, as_text, json_text

# Ollama's images come without a type. Their first bytes, in base64, give it.
_IMAGE_TYPES = {"/9j/": "jpeg", "R0lG": "gif", "UklG": "webp"}


def ollama_to_chat(request: Object) -> Object:
    chat = without(request, "stop") | {"messages": list(map(_chat_message, request["messages"]))}
    options = as_object(request.get("options"))
    if not options.get("stop"):
        return chat
    return chat | {"stop": options["stop"], "options": without(options, "stop")}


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
    """For a server without Ollama's route: its fields under the names that Chat has for them.

    Every call must have been given an id.
    """
    options = as_object(chat.get("options"))
    request = only(chat, "model", "tools", "tool_choice", "stop") | only(options, *SHARED_FIELDS)
    request["messages"] = [_with_chat_keys(message) for message in chat["messages"]]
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
