"""JSON from peers that are not always strict."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from toolmend.repair.options import DEEPEST_LIMIT
from toolmend.repair.reading.errors import LimitReached, Malformed
from toolmend.repair.reading.literals import dump_json, escaped_pieces, parse_literal
from toolmend.wire.large_json import READ_AT_ONCE, decode_in_steps, decode_large

T = TypeVar("T")
Object = dict[str, Any]
_WRITTEN_AT_ONCE = 256  # entries of a list
_encode = msgspec.json.Encoder().encode
_LONG_NUMBER = re.compile(r"[\d.]{16}")


class Unreadable(ValueError):
    """Not UTF-8, not JSON, or not the expected shape."""


def loads(data: bytes | msgspec.Raw, most_objects: float = math.inf) -> Any:
    """Raises Unreadable, or TooManyObjects for a large text with more than `most_objects`."""
    is_large = len(data) > READ_AT_ONCE
    try:
        return decode_large(data, most_objects) if is_large else msgspec.json.decode(data)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        if is_large:
            raise Unreadable from error
        return lenient_loads(data)


def decoded_or_none(data: bytes | msgspec.Raw) -> Any:
    try:
        return loads(data)
    except Unreadable:
        return None


def lenient_loads(data: bytes | msgspec.Raw) -> Any:
    """Also reads what msgspec rejects and peers do send: NaN, and half of a surrogate pair."""
    try:
        if len(data) > READ_AT_ONCE:
            return decode_in_steps(data, math.inf)
        return json.loads(str(data, "utf-8-sig"))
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
    return _as_bytes(dump_json(value))


def _as_bytes(json_text: str) -> bytes:
    # A lone surrogate can only stand inside a string, where its backslash form is valid JSON.
    return json_text.encode("utf-8", "backslashreplace")


def encoded(value: object) -> bytes:
    """Quicker than `dumps`, but only for plain values, and it writes NaN as null."""
    if isinstance(value, list) and len(value) > _WRITTEN_AT_ONCE:
        starts = range(0, len(value), _WRITTEN_AT_ONCE)
        batches = [encoded(value[at : at + _WRITTEN_AT_ONCE])[1:-1] for at in starts]
        return b"[%b]" % b",".join(batches)
    try:
        return _encode(value)
    except (UnicodeError, OverflowError):  # half of a surrogate pair, or an enormous integer
        return b"".join(_lenient_pieces(value))


def _lenient_pieces(value: object) -> Iterator[bytes]:
    if isinstance(value, str):
        yield from (b'"', *map(_as_bytes, escaped_pieces(value)), b'"')
    elif isinstance(value, dict):
        yield b"{"
        for place, (key, item) in enumerate(value.items()):
            yield from (b"," * bool(place), dumps(key), b":", *_lenient_pieces(item))
        yield b"}"
    elif isinstance(value, list):
        yield b"["
        for place, item in enumerate(value):
            yield from (b"," * bool(place), *_lenient_pieces(item))
        yield b"]"
    else:
        yield dumps(value)


def as_object(value: object) -> Object:
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def text_of(content: object) -> str:
    """The text of a `content` field, which every API allows to be a string or a list of parts."""
    return as_text(content) or "".join(as_text(part.get("text")) for part in objects_in(content))


def as_count(value: object) -> int:
    return value if type(value) is int and value > 0 else 0


def load_object(data: bytes) -> Object:
    """Raises Unreadable."""
    value = loads(data)
    if not isinstance(value, dict):
        raise Unreadable
    return value


def decode_arguments(arguments: str) -> Object | None:
    """The object that a call's text holds, if it is complete JSON."""
    try:
        return load_object(arguments.encode("utf-8", "backslashreplace"))
    except Unreadable:
        return None


def exact_arguments(arguments: str) -> Object | None:
    """`decode_arguments`, keeping every digit of a number, for writing the object again."""
    decoded = decode_arguments(arguments)
    if decoded is not None and _LONG_NUMBER.search(arguments):
        with suppress(Malformed, LimitReached):
            return as_object(parse_literal(arguments.strip(), DEEPEST_LIMIT))
    return decoded


def is_error(reply: Object) -> bool:
    return bool(reply.get("error")) or "error" in (reply.get("type"), reply.get("object"))


def json_text(value: object) -> str:
    """JSON that a model will read, spaced as templates write it."""
    try:
        return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    except (UnicodeError, OverflowError):  # half of a surrogate pair, or an enormous integer
        return json.dumps(value, ensure_ascii=False)


def json_object(text: str) -> Object | None:
    """The object that `text` holds, if it is strict JSON."""
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return value if isinstance(value, dict) else None
