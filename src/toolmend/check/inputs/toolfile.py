"""Reads a user's tool definitions: OpenAI, Anthropic or MCP listings, or a saved request."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from toolmend.check.inputs.jsonfile import read_documents
from toolmend.check.judging import strict_json
from toolmend.check.judging.strict_json import Json

_LIST_KEYS = ("tools", "functions")
_WRAPPER_KEYS = ("result", "request", "body")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


@dataclass
class ToolFile:
    tools: list[Json] = field(default_factory=list)  # in the Chat Completions shape
    skipped: list[str] = field(default_factory=list)  # a provider's own tools, which have no schema


def read_tools(content: bytes) -> ToolFile:
    """Raises ValueError with the cause."""
    entries = [entry for document in read_documents(content) for entry in _entries(document)]
    found = _read_entries(entries)
    if not found.tools:
        raise ValueError("it has no function tools; expected a list of tools, or a `tools` key")
    return found


def _read_entries(entries: Iterable[Any]) -> ToolFile:
    found = ToolFile()
    by_name: dict[str, Json] = {}
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            raise ValueError(
                f"tool {number} is a JSON {strict_json.type_name(entry)}, not an object"
            )
        function = entry["function"] if isinstance(entry.get("function"), dict) else entry
        schema = next((function[k] for k in _SCHEMA_KEYS if function.get(k) is not None), None)
        if schema is None and entry.get("type") not in (None, "function"):
            found.skipped.append(str(function.get("name") or entry["type"]))
            continue
        tool = _chat_tool(number, function, schema)
        name = tool["function"]["name"]
        if by_name.setdefault(name, tool) != tool:
            raise ValueError(f"two different tools are named {name}")
    found.tools = list(by_name.values())
    return found


def tools_of_request(request: Json) -> list[Json]:
    """The function tools of a request on any API. An entry that makes no sense is left out."""
    tools = []
    for entry in _flattened(_entries({"tools": request.get("tools")})):
        with contextlib.suppress(ValueError):
            tools += _read_entries([entry]).tools
    return tools


def _flattened(entries: list[Any]) -> Iterator[Any]:
    """A namespace's tools stand in for it."""
    for entry in entries:
        is_namespace = isinstance(entry, dict) and entry.get("type") == "namespace"
        yield from _entries({"tools": entry.get("tools")}) if is_namespace else [entry]


def _entries(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    if isinstance(document, dict):
        for key in _LIST_KEYS:
            if isinstance(document.get(key), list):
                return list(document[key])
        for key in _WRAPPER_KEYS:
            inner = document.get(key)
            if isinstance(inner, str) and inner.lstrip().startswith("{"):
                inner = read_documents(inner.encode())[0]
            if isinstance(inner, dict | list):
                return _entries(inner)
        if any(key in document for key in ("function", *_SCHEMA_KEYS)):
            return [document]
    return []


def _chat_tool(number: int, function: Json, schema: Any) -> Json:
    name = function.get("name")
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"tool {number} has no name")
    if schema is not None and not isinstance(schema, dict):
        raise ValueError(f"the schema of {name} is not a JSON object")
    kept = {
        key: function[key] for key in ("description", "strict") if function.get(key) is not None
    }
    parameters = {"type": "object", "properties": {}} if schema is None else schema
    return {"type": "function", "function": {"name": name, **kept, "parameters": parameters}}
