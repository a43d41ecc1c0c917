"""Megabytes of JSON, read without keeping other threads waiting for long.

A decoder holds the interpreter until it returns or calls back into Python. msgspec is quick enough
to read a long history in one step. The standard library reads what msgspec rejects, and what is too
much for one step, as msgspec has no hook for objects. It is slower, so gets long strings in parts.
"""

import json
import re
from contextlib import suppress
from io import StringIO
from itertools import count
from typing import Any

import msgspec

READ_AT_ONCE = 1024 * 1024  # bytes, whatever they hold
# What msgspec may be given, which it reads in about 60 ms.
_BYTES_AT_ONCE = 32 * READ_AT_ONCE
_OBJECTS_AT_ONCE = 30_000
_BYTES_PER_QUOTE = 2500  # above this on average, single strings may be too long for one step
# A part of a string, which ends neither inside an escape nor between the halves of a pair.
_STRING_PART = re.compile(
    r'(?:[^"\\]{1,1024}|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\[^u]){1,1024}'
)


class TooManyObjects(Exception):
    pass


def _float_in_python(digits: str) -> float:
    return float(digits)


_DECODER = msgspec.json.Decoder(float_hook=_float_in_python)


def count_in_steps(data: bytes | msgspec.Raw, mark: bytes) -> int:
    """It misses a mark of several bytes that lies across two steps."""
    view, starts = memoryview(data), range(0, len(data), READ_AT_ONCE)
    return sum(bytes(view[start : start + READ_AT_ONCE]).count(mark) for start in starts)


def decode_large(data: bytes | msgspec.Raw, most_objects: float) -> Any:
    """Raises TooManyObjects, ValueError or RecursionError."""
    # Never too few: only inside a string can a backslash follow a brace.
    objects = count_in_steps(data, b"{") - count_in_steps(data, b"{\\")
    if len(data) <= _BYTES_AT_ONCE and objects <= min(most_objects, _OBJECTS_AT_ONCE):
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            return _DECODER.decode(data)
    return decode_in_steps(data, most_objects)


def decode_in_steps(data: bytes | msgspec.Raw, most_objects: float) -> Any:
    """Raises TooManyObjects, ValueError or RecursionError."""
    seen = count(1)

    def counted(members: dict[str, Any]) -> dict[str, Any]:
        if next(seen) > most_objects:
            raise TooManyObjects
        return members

    decoder = json.JSONDecoder(object_hook=counted, parse_float=_float_in_python)
    text = str(data, "utf-8-sig")
    quotes = count_in_steps(data, b'"') - count_in_steps(data, b'\\"')  # roughly
    if quotes * _BYTES_PER_QUOTE >= len(data):
        return decoder.decode(text)
    outline, strings = _take_strings_out(text)
    return _with_strings(decoder.decode(outline), strings)


def _take_strings_out(text: str) -> tuple[str, list[str]]:
    """Each string, decoded, and the text with that string's number between its quotes."""
    outline, strings, position = StringIO(), list[str](), 0
    while (start := text.find('"', position)) >= 0:
        outline.write(f'{text[position:start]}"{len(strings)}"')
        parts, position = [], start + 1
        while part := _STRING_PART.match(text, position):
            parts.append(json.loads(f'"{part[0]}"'))
            position = part.end()
        if not text.startswith('"', position):
            raise ValueError("a string does not end")
        strings.append("".join(parts))
        position += 1
    outline.write(text[position:])
    return outline.getvalue(), strings


def _with_strings(value: Any, strings: list[str]) -> Any:
    if isinstance(value, str):
        return strings[int(value)]
    if isinstance(value, list):
        return [_with_strings(item, strings) for item in value]
    if isinstance(value, dict):
        return {strings[int(key)]: _with_strings(item, strings) for key, item in value.items()}
    return value
