"""What has a call's form and is none: a placeholder, a tool's definition, a list of tools.

A model writes these when it is asked about its tools or repeats its prompt. They are neither run
nor asked for again.
"""

import re
from collections.abc import Sequence
from typing import Any

from toolmend.repair.arguments.schema import Schema
from toolmend.repair.formats.shape import WrittenCall

HEAD = 2048  # as much of a run as is searched

_NAME = r"(?:(?:the|your|example)[ _-])?(?:function|func|tool)(?:'s)?[ _-]?name(?:[_-]?\d+)?"
_DOTS = r"(?:\.\.\.|…)"
_PLACEHOLDER_NAME = re.compile(rf"{_NAME}|example_(?:function|tool)|name", re.IGNORECASE)
_UNREADABLE_NAME = re.compile(
    rf"""name"\s*:\s*"?(?:{_NAME}|{_DOTS}|<[\w -]+>)|[{{\[$]{_NAME}\b|=\s*"?<{_NAME}>"""
    rf"|(?:\A[^\s>]*>|=)\s*{_DOTS}\s*(?:</|>)",
    re.IGNORECASE,
)
_PLACEHOLDER_ARGUMENTS = re.compile(
    rf"""(?:arguments|parameters)"\s*:\s*(?:<[\w -]+>|{_DOTS}|\{{\s*{_DOTS}\s*\}})\s*\}}"""
)
_SCHEMA_KEY = r'"(?:parameters|input_schema|inputSchema)"\s*:'
_DEFINITION = re.compile(
    rf'"name"\s*:\s*"[^"]*"\s*,\s*"description"\s*:\s*"(?:[^"\\]|\\.)*+"\s*(?:\}}|,\s*{_SCHEMA_KEY})'
    rf'|{_SCHEMA_KEY}\s*\{{\s*"(?:type"\s*:\s*"object"|properties"\s*:\s*\{{)'
)
# No template writes a call so: Llama's have these keys, but stand in no array.
_LIST_ENTRY = re.compile(r'\[\s*\{\s*"name"\s*:\s*"[^"]*"\s*,\s*"parameters"')
_PYTHON_NAMES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_KEYWORDS = frozenset(
    {"type", "description", "title", "default", "enum", "items", "properties", "required"}
    | {"additionalProperties", "$schema", "$defs"}
)


def is_placeholder_name(name: str) -> bool:
    return _PLACEHOLDER_NAME.fullmatch(name) is not None


def is_template(text: str, *, names_a_tool: bool) -> bool:
    """For a run that could not be read: whether it is a definition, or has placeholders."""
    if _DEFINITION.search(text) or _PLACEHOLDER_ARGUMENTS.search(text):
        return True
    return not names_a_tool and _UNREADABLE_NAME.search(text) is not None


def is_tool_list(entries: Sequence[WrittenCall], text: str, *, in_list_tags: bool) -> bool:
    """For a run that no call's marker sets off: whether it only names tools."""
    if not entries or any(entry.arguments for entry in entries):
        return False
    names_several = len({entry.name for entry in entries}) > 1
    return in_list_tags or names_several or _LIST_ENTRY.search(text) is not None


def is_definition(arguments: dict[str, Any], schema: Schema, *, is_marked: bool) -> bool:
    """Whether a schema, or a type for each key, stands where the arguments would be."""
    if not arguments:
        return False
    if arguments.get("type") == "object" and "properties" in arguments:
        return not schema.declares("properties") or arguments == schema.root
    is_schema = arguments.get("type") == "object" or isinstance(arguments.get("properties"), dict)
    if is_schema and all(key in _KEYWORDS and schema.rules_out(key) for key in arguments):
        return True
    return all(
        _describes(value, schema.member(key), is_marked=is_marked)
        for key, value in arguments.items()
    )


def _describes(value: object, schema: Schema, *, is_marked: bool) -> bool:
    if isinstance(value, dict) and "object" not in schema.types and value.keys() <= _KEYWORDS:
        value = value.get("type")
    elif is_marked:
        return False  # a real call may well search for the word "string"
    if not isinstance(value, str) or value in schema.strings:
        return False
    return _PYTHON_NAMES.get(value, value) in schema.types
