"""JSON from peers that are not always strict."""

import json
from typing import Any, TypeVar

import msgspec

from toolmend.repair.literals import dump_json

T = TypeVar("T")
Object = dict[str, Any]


class Unreadable(ValueError):
    """Not UTF-8, not JSON, or not the expected shape."""


def loads(data: bytes | msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return lenient_loads(bytes(data))


def lenient_loads(data: bytes) -> Any:
    """Also reads what msgspec rejects and peers do send: NaN, and half of a surrogate pair."""
    try:
        return json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise Unreadable from error


def decode(decoder: "msgspec.json.Decoder[T]", data: bytes) -> T:
    """Decode only the fields that `decoder` asks for."""
    try:
        if not data.isascii():
            data.decode()  # msgspec does not check the fields that it skips
        return decoder.decode(data)
    except (ValueError, RecursionError, msgspec.DecodeError):
        try:
            converted: T = msgspec.convert(lenient_loads(data), decoder.type)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise Unreadable from error
        return converted


def dumps(value: object) -> bytes:
    # A lone surrogate can only stand inside a string, where its backslash form is valid JSON.
    return dump_json(value).encode("utf-8", "backslashreplace")


def as_object(value: object) -> Object:
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def text_of(content: object) -> str:
    """The text of a `content` field, which every API allows to be a string or a list of parts."""
    return as_text(content) or "".join(as_text(part.get("text")) for part in objects_in(content))
