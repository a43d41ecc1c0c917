"""Reads a user's tool definitions: OpenAI, Anthropic or MCP listings, or a saved request."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from toolmend.check import strict_json

Json = dict[str, Any]

_LIST_KEYS = ("tools", "functions")
_WRAPPER_KEYS = ("result", "request", "body")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


@dataclass
class ToolFile:
    tools: list[Json] = field(default_factory=list)  # in the Chat Completions shape
    skipped: list[str] = field(default_factory=list)  # a provider's own tools, which have no schema


def read_tools(content: bytes) -> ToolFile:
    """Raises ValueError with the cause."""
    found = ToolFile()
    by_name: dict[str, Json] = {}
    entries = [entry for document in _documents(content) for entry in _entries(document)]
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
    if not found.tools:
        raise ValueError("it has no function tools; expected a list of tools, or a `tools` key")
    return found


def _documents(content: bytes) -> list[Any]:
    """One JSON value, or several in a row as in JSON Lines."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 or UTF-16 text (at byte {error.start})") from error
    documents = []
    position = 0
    while start := re.compile(r"\S").search(text, position):
        try:
            _, position = json.JSONDecoder().raw_decode(text, start.start())
            documents.append(strict_json.parse(text[start.start() : position]))
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise ValueError(f"it is not valid JSON: {error.msg} ({where})") from error
        except strict_json.BadJSON as error:
            raise ValueError(f"it has {error}") from error
        except RecursionError as error:
            raise ValueError("its JSON is nested too deeply") from error
    return documents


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
                inner = _documents(inner.encode())[0]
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
