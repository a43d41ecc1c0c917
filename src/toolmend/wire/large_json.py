"""Megabytes of JSON, read in short steps.

A decoder keeps every other thread waiting until it returns or calls back into Python.
"""

import json
import json.scanner
import re
from collections.abc import Callable
from typing import Any

READ_AT_ONCE = 1024 * 1024
_BYTES_PER_MEMBER = 10_000  # above this on average, single values may be too long for one step
# A part of a string, which ends neither inside an escape nor between the halves of a pair.
_STRING_PART = re.compile(
    r'(?:[^"\\]{1,1024}|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\[^u]){1,1024}'
)


def decode_in_steps(text: str, on_object: Callable[[dict[str, Any]], object]) -> Any:
    """Raises ValueError or RecursionError."""
    decoder = json.JSONDecoder(object_hook=on_object, parse_float=lambda digits: float(digits))
    members = text.count('":') - text.count('\\":')  # roughly
    if members * _BYTES_PER_MEMBER < len(text):
        # Only the scanner that is written in Python asks its decoder for strings.
        decoder.parse_string = _read_string  # type: ignore[attr-defined]
        decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    return decoder.decode(text)


def _read_string(text: str, position: int, strict: bool) -> tuple[str, int]:
    parts = []
    while part := _STRING_PART.match(text, position):
        parts.append(json.loads(f'"{part[0]}"'))
        position = part.end()
    if not text.startswith('"', position):
        raise ValueError("a string does not end")
    return "".join(parts), position + 1
