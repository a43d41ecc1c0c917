"""JSON and Python literals, read without evaluating anything, and JSON written back.

Both directions are plain Python on purpose: a huge value must not hold the interpreter lock, and
numbers must keep digits that a float would lose.
"""

import codecs
import json
import math
import re
from decimal import Decimal, InvalidOperation
from json.encoder import encode_basestring
from typing import Any

from toolmend.repair.errors import LimitReached, Malformed, NonFinite

_WORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_SPACE = re.compile(r"\s*")
_SCALAR = re.compile(r"[\w.+-]+")
_NUMBER = re.compile(r"-?(?:(?P<whole>0|[1-9]\d*)(\.\d*)?|(\.\d+))([eE][+-]?\d+)?", re.ASCII)
_NON_FINITE = re.compile(r"[+-]?(?:nan|inf|infinity)", re.IGNORECASE)
_KEYWORD = re.compile(r"([\w.-]+)\s*=")
_ESCAPE = re.compile(
    r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:10|0[0-9a-fA-F])[0-9a-fA-F]{4}"
    r"|[0-3]?[0-7]{1,2}|[\n\\'\"abfnrtv])"
)
# Bounded, so that no single match runs for long; callers repeat it.
STRING_BODY = {
    quote: re.compile(rf"(?:[^{quote[0]}\\]+|\\.{inner}){{0,4096}}", re.DOTALL)
    for quote, inner in (
        ('"""', '|""?(?=[^"])'),
        ("'''", "|''?(?=[^'])"),
        ('"', ""),
        ("'", ""),
    )
}
_JSON_STRING = json.JSONDecoder(strict=False)


class ExactFloat(float):
    """A number with more digits than a float holds, which remembers how it was written."""

    text: str


def dump_json(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, dict):
        members = [f"{encode_basestring(key)}:{dump_json(item)}" for key, item in value.items()]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join([dump_json(item) for item in value]) + "]"
    if value is None:
        return "null"
    if type(value) is int:
        return str(value)
    return value.text if isinstance(value, ExactFloat) else json.dumps(value)


def parse_literal(text: str, max_depth: int, *, python: bool = True) -> Any:
    """Read one value. With `python` off, a double-quoted string takes JSON's escapes only."""
    reader = _Reader(text, max_depth, python)
    value = reader.value(0)
    if reader.next_char():
        raise Malformed
    return value


def parse_keywords(text: str, max_depth: int) -> dict[str, Any]:
    """Read `(key=value, …)`. Commas are optional, as one widely copied template omits them."""
    reader = _Reader(text[1:], max_depth, python=True)
    arguments: dict[str, Any] = {}
    while reader.next_char() != ")":
        put_once(arguments, reader.token(_KEYWORD)[1], reader.value(1))
        reader.skip(",")
    return arguments


def parse_scalar(word: str) -> Any:
    if word in _WORDS:
        return _WORDS[word]
    number = _NUMBER.fullmatch(word)
    if number is None:
        raise NonFinite if _NON_FINITE.fullmatch(word) else Malformed
    try:
        return int(word) if number.lastgroup == "whole" else _parse_float(word)
    except (ValueError, InvalidOperation):  # thousands of digits
        raise Malformed from None


def put_once(members: dict[str, Any], key: str, value: object) -> None:
    """Add a member. A key with two different values has no safe reading."""
    if members.setdefault(key, value) != value:
        raise Malformed


def _parse_float(word: str) -> float:
    value = float(word)
    if not math.isfinite(value):
        raise NonFinite
    if repr(value) == word or Decimal(repr(value)) == Decimal(word):
        return value
    exact = ExactFloat(value)
    digits = str(Decimal(word))
    exact.text = f"{digits}.0" if digits.lstrip("-").isdigit() else digits
    return exact


def _unescape(escape: re.Match[str]) -> str:
    return codecs.decode(escape[0].encode(), "unicode_escape")


class _Reader:
    def __init__(self, text: str, max_depth: int, python: bool) -> None:
        self._text = text
        self._pos = 0
        self._max_depth = max_depth
        self._python = python

    def next_char(self) -> str:
        char = self._text[self._pos : self._pos + 1]
        if char.isspace():
            self.token(_SPACE)
            return self._text[self._pos : self._pos + 1]
        return char

    def skip(self, char: str) -> bool:
        found = self.next_char() == char
        self._pos += found
        return found

    def token(self, pattern: re.Pattern[str]) -> re.Match[str]:
        match = pattern.match(self._text, self._pos)
        if match is None:
            raise Malformed
        self._pos = match.end()
        return match

    def value(self, depth: int) -> Any:
        char = self.next_char()
        if char in ("'", '"'):
            return self._string(char)
        if char not in _CLOSERS:
            return parse_scalar(self.token(_SCALAR)[0])
        if depth >= self._max_depth:
            raise LimitReached
        self._pos += 1
        members: dict[str, Any] = {}
        items: list[Any] = []
        comma = True
        while not self.skip(_CLOSERS[char]):
            if not comma:
                raise Malformed
            item = self.value(depth + 1)
            if char != "{":
                items.append(item)
            elif isinstance(item, str) and self.skip(":"):
                put_once(members, item, self.value(depth + 1))
            else:
                raise Malformed
            comma = self.skip(",")
        if char == "(" and not comma and len(items) == 1:
            return items[0]  # parentheses alone make no tuple
        return members if char == "{" else items

    def _string(self, quote: str) -> str:
        if self._text.startswith(quote * 3, self._pos):
            quote *= 3
        start = self._pos = self._pos + len(quote)
        while not self._text.startswith(quote, self._pos):
            step = self.token(STRING_BODY[quote])
            if step.start() == step.end():
                raise Malformed
        body = self._text[start : self._pos]
        self._pos += len(quote)
        if "\\" not in body:
            return body
        if quote == '"':
            try:
                return str(_JSON_STRING.decode(f'"{body}"'))
            except ValueError:
                # In `"C:\new\dir"` there is no telling which backslashes were meant as escapes.
                if not self._python:
                    raise Malformed from None
        return _ESCAPE.sub(_unescape, body)
