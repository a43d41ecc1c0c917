"""Give values the types that the tool's schema asks for, when nothing is lost by it."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from toolmend.repair.arguments.schema import TYPES, Schema, has_type
from toolmend.repair.arguments.validity import is_valid
from toolmend.repair.reading.errors import Malformed, NonFinite, TooDeep, UnsafeLiteral
from toolmend.repair.reading.literals import Syntax, dump_json, is_json, parse_literal, put_once

_WRAPPER_KEYS = ("arguments", "input")
_WORD = re.compile(r"[\w-]+")
_PUNCTUATION = re.compile(r"""["'<>{}()\[\],:=\n]""")


class Flag(Enum):
    """What the format itself says a value is."""

    NONE = auto()
    STRING = auto()
    LITERAL = auto()


@dataclass(frozen=True)
class Raw:
    """A value written as bare text."""

    text: str
    flag: Flag = Flag.NONE


@dataclass(frozen=True)
class Tree:
    """Child tags, which only the schema can tell to be an object or a list."""

    children: list[tuple[str, "Raw | Tree"]]


def typed_arguments(written: dict[str, Any], schema: Schema, max_depth: int) -> dict[str, Any]:
    """A call's arguments, taken out of their wrapper if they have one."""
    arguments: dict[str, Any] = conform(_unwrapped(written, schema, max_depth), schema, max_depth)
    return arguments


def plain_values(arguments: object) -> set[str]:
    """The values at any depth, without their keys, and alike whether written or decoded."""
    found, waiting = set(), [arguments]
    while waiting:
        match value := waiting.pop():
            case dict():
                waiting += value.values()
            case list():
                waiting += value
            case Tree():
                waiting += (child for _, child in value.children)
            case _:
                found.add((value.text if isinstance(value, Raw) else str(value)).strip().lower())
    return found


def possible_values(broken_block: str) -> set[str]:
    """All that stands between its punctuation, in the form of `plain_values`."""
    return {piece.strip().lower() for piece in _PUNCTUATION.split(broken_block)} - {""}


def has_value_in_key(written: dict[str, Any], schema: Schema) -> bool:
    """Whether a tag holds a value where its key belongs, as in `<parameter=tmp/cache>`."""
    for key, value in written.items():
        if not isinstance(value, Raw) or schema.declares(key):
            continue
        first_word = _WORD.match(key)
        word = first_word[0] if first_word else ""
        if schema.declares(word) and word not in written:
            return True
        if not value.text.strip() and (schema.rules_out(key) or word != key):
            return True
    return False


def fits(arguments: dict[str, Any], schema: Schema) -> bool:
    """Whether the arguments have every required key, no undeclared one, and the right types."""
    return schema.required <= arguments.keys() and all(
        schema.declares(key) and has_type(value, schema.member(key).types or TYPES)
        for key, value in arguments.items()
    )


def conform(value: object, schema: Schema, room: int) -> Any:
    """The JSON value for `value`, which may nest `room` levels deep. A valid one stays."""
    if isinstance(value, Raw):
        return _from_text(value, schema, room)
    if isinstance(value, str):
        try:
            return _from_text(Raw(value, Flag.STRING), schema, room)
        except NonFinite:  # the string "NaN" is no number, and so does not fit
            return value
    if isinstance(value, Tree):
        value = _from_tree(value, schema)
    if not isinstance(value, dict | list):
        return value
    if room < 1:
        raise TooDeep
    typed: object
    if isinstance(value, dict):
        typed = {key: conform(item, schema.member(key), room - 1) for key, item in value.items()}
    else:
        typed = [conform(item, schema.item(index), room - 1) for index, item in enumerate(value)]
    needed_no_change = typed != value and _has_own_types(value) and is_valid(value, schema)
    return value if needed_no_change else typed


def read_arguments(text: str, max_depth: int) -> dict[str, Any]:
    """Arguments given as JSON text, perhaps encoded twice or with a brace too many."""
    value: object = text
    for _ in range(2):
        if isinstance(value, str):
            value = _without_surplus_brace(value.strip() or "{}", max_depth)
    if not isinstance(value, dict):
        raise Malformed
    return value


def _has_own_types(value: object) -> bool:
    """Whether all of it was written with types, and none as bare text."""
    if isinstance(value, dict):
        return all(map(_has_own_types, value.values()))
    if isinstance(value, list):
        return all(map(_has_own_types, value))
    return not isinstance(value, Raw | Tree)


def _unwrapped(written: dict[str, Any], schema: Schema, max_depth: int) -> object:
    key, inner = next(iter(written.items()), ("", None))
    if len(written) != 1 or key not in _WRAPPER_KEYS or not schema.rules_out(key):
        return written
    if isinstance(inner, Tree):
        inner = _from_tree(inner, schema)
    elif isinstance(inner, Raw | str):
        try:
            inner = parse_literal(inner if isinstance(inner, str) else inner.text, max_depth)
        except Malformed:
            return written
    return inner if isinstance(inner, dict) and all(map(schema.declares, inner)) else written


def _without_surplus_brace(text: str, max_depth: int) -> object:
    try:
        return parse_literal(text, max_depth)
    except Malformed:
        if not text.endswith("}"):
            raise
        return parse_literal(text[:-1], max_depth)


def _from_tree(tree: Tree, schema: Schema) -> object:
    only_items = all(key == "item" for key, _ in tree.children)
    if only_items and ("array" in schema.types or not schema.types):
        return [child for _, child in tree.children]
    members: dict[str, Any] = {}
    for key, child in tree.children:
        put_once(members, key, child)
    return members


def _needs_trimming(text: str, trimmed: str, schema: Schema) -> bool:
    return text != trimmed and trimmed in schema.strings and not is_valid(text, schema)


def _from_text(raw: Raw, schema: Schema, room: int) -> Any:
    text, types = raw.text, schema.types
    trimmed = text.strip()
    may_be_string = "string" in types or not types
    as_string = trimmed if _needs_trimming(text, trimmed, schema) else text
    if raw.flag is not Flag.LITERAL and types == {"string"}:
        return as_string
    if raw.flag is Flag.STRING and may_be_string:
        return as_string
    try:
        value = parse_literal(trimmed, room, Syntax.UNKNOWN if may_be_string else Syntax.JSON)
    except UnsafeLiteral:
        if "string" in types or (not types and raw.flag is Flag.NONE and trimmed[0] not in "[{"):
            return as_string
        raise
    except Malformed:
        return as_string
    if isinstance(value, str):
        return value if raw.flag is Flag.LITERAL and may_be_string else as_string
    is_container = isinstance(value, dict | list)
    if not types:
        wins = raw.flag is Flag.LITERAL or (is_container and trimmed[0] != "(")
    elif "string" in types and raw.flag is Flag.NONE:
        is_exact = text in (dump_json(value), repr(value)) or (is_container and is_json(text))
        wins = has_type(value, types) and is_exact
    else:
        wins = has_type(value, types)
    return conform(value, schema, room) if wins else as_string
