"""Reads a user's saved request, and tells its API by its shape."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from toolmend.check.apis import DIALECTS
from toolmend.check.inputs.jsonfile import read_documents
from toolmend.check.judging.strict_json import Json
from toolmend.traces.file import is_trace, read_trace
from toolmend.wire.jsonio import objects_in

# Logs and browsers keep a body under these keys, as an object or as its text.
_WRAPPER_KEYS = ("request", "body", "json", "postData", "text", "log", "entries")
_MESSAGES_FIELDS = {"system", "stop_sequences", "anthropic_version", "output_config"}
_MESSAGES_BLOCKS = ("tool_use", "tool_result", "redacted_thinking", "image", "document")
_OLLAMA_FIELDS = {"options", "keep_alive", "think", "format"}
_OLLAMA_MESSAGE_FIELDS = {"images", "tool_name", "thinking"}


@dataclass(frozen=True)
class SavedRequest:
    body: Json
    api: str

    @property
    def model(self) -> str | None:
        name = self.body.get("model")
        return name if isinstance(name, str) and name else None


def read_request(content: bytes) -> SavedRequest:
    """Raises ValueError with the cause."""
    api = None
    if is_trace(text := content.decode(json.detect_encoding(content), "replace")):
        trace = read_trace(text)
        content, api = trace.request.data, trace.api.value
    found = list(_requests(read_documents(content), api))
    if not found:
        raise ValueError("it holds no request; expected a JSON object with `messages` or `input`")
    if len(found) > 1:
        raise ValueError(f"it holds {len(found)} requests; keep only the one to send")
    return found[0]


def _requests(value: Any, api: str | None) -> Iterator[SavedRequest]:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = read_documents(value.encode(errors="surrogatepass"))
    if isinstance(value, list):
        for member in value:
            yield from _requests(member, api)
    elif isinstance(value, dict):
        if isinstance(value.get("messages"), list) or isinstance(value.get("input"), list | str):
            yield SavedRequest(value, api or _api_by_shape(value))
            return
        path = str(value.get("path") or value.get("url")).partition("?")[0].rstrip("/")
        api = next((name for name, known in DIALECTS.items() if path.endswith(known.path)), api)
        for key in _WRAPPER_KEYS:
            yield from _requests(value.get(key), api)


def _api_by_shape(body: Json) -> str:
    if "messages" not in body:
        return "responses"
    messages, tools = objects_in(body["messages"]), objects_in(body.get("tools"))
    blocks = [block for message in messages for block in objects_in(message.get("content"))]
    calls = [call for message in messages for call in objects_in(message.get("tool_calls"))]
    if body.keys() & _OLLAMA_FIELDS or any(m.keys() & _OLLAMA_MESSAGE_FIELDS for m in messages):
        return "ollama"
    if any(_is_ollama_call(call) for call in calls):
        return "ollama"
    if calls or any("function" in tool for tool in tools):
        return "chat"
    is_messages = (
        body.keys() & _MESSAGES_FIELDS
        or any("input_schema" in tool for tool in tools)
        or any(block.get("type") in _MESSAGES_BLOCKS or "signature" in block for block in blocks)
    )
    return "messages" if is_messages else "chat"


def _is_ollama_call(call: Json) -> bool:
    function = call.get("function")
    has_object = isinstance(function, dict) and isinstance(function.get("arguments"), dict)
    return has_object and "type" not in call
