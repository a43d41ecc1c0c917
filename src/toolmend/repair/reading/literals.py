"""JSON and Python literals, read without evaluating anything, and JSON written back.

Both directions are plain Python on purpose: a huge value must not hold the interpreter lock, and
numbers must keep digits that a float would lose.
"""

import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from enum import Enum, auto
from json.encoder import encode_basestring
from typing import Any

from toolmend.repair.reading.errors import Malformed, NonFinite, TooDeep, UnknownEscape

_ESCAPED_AT_ONCE = 1 << 18  # characters
_WORDS = {"true": True, "True": True, "false": False, "False": False, "null": None, "None": None}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_SPACE = re.compile(r"\s*")
_SCALAR = re.compile(r"[\w.+-]+")
_NUMBER = re.compile(r"-?(?:(?P<whole>0|[1-9]\d*)(\.\d*)?|(\.\d+))([eE][+-]?\d+)?", re.ASCII)
_NON_FINITE = re.compile(r"[+-]?(?:nan|inf|infinity)", re.IGNORECASE)
_KEYWORD = re.compile(r"([\w.-]+)\s*=")
_BARE_KEY = re.compile(r"(?:[^\W\d]|\$)[\w.$-]*")
_ESCAPE_OR_QUOTE = re.compile(r'\\(?:x[0-9a-fA-F]{2}|U00[01][0-9a-fA-F]{5}|.)|"', re.DOTALL)
# An escape that Python or JSON gives a meaning. Python keeps any other backslash as it is.
_MEANINGFUL_ESCAPE = re.compile(r"""\\[\\'"/abfnrtvxuUN0-7\r\n]""")
_BARE_APOSTROPHE = re.compile(r"(?<!\\)'")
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


class Syntax(Enum):
    """What the text is known to be. Each reads both languages' words, brackets and quotes."""

    JSON = auto()  # so a key may lack its quotes
    PYTHON = auto()  # so a string may be raw, or have three quotes
    UNKNOWN = auto()  # it may be no literal at all, so neither is allowed


class ExactFloat(float):
    """A number with more digits than a float holds, which remembers how it was written."""

    text: str


def dump_json(value: object) -> str:
    if isinstance(value, str):
        if len(value) <= _ESCAPED_AT_ONCE:
            return encode_basestring(value)
        return "".join(['"', *escaped_pieces(value), '"'])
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


def escaped_pieces(text: str) -> Iterator[str]:
    """The inside of a JSON string. One step over megabytes would keep other threads waiting."""
    for start in range(0, len(text), _ESCAPED_AT_ONCE):
        yield encode_basestring(text[start : start + _ESCAPED_AT_ONCE])[1:-1]


def is_json(text: str) -> bool:
    """Whether it is JSON with no slip."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def parse_literal(text: str, max_depth: int, syntax: Syntax = Syntax.JSON) -> Any:
    reader = _Reader(text, max_depth, syntax)
    value = reader.value(0)
    if reader.next_char():
        raise Malformed
    return value


def parse_keywords(text: str, max_depth: int) -> dict[str, Any]:
    """Read `(key=value, …)`. Commas are optional, as one widely copied template omits them."""
    reader = _Reader(text[1:], max_depth, Syntax.PYTHON)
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
    earlier = members.setdefault(key, value)
    if earlier is not value and (earlier != value or type(earlier) is not type(value)):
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


def _decode(body: str, *, python: bool) -> str:
    r"""Decode the escapes that JSON or Python's `repr` writes. `\1` and `\a` are not among them."""

    def as_json(found: re.Match[str]) -> str:
        escape = found[0]
        if escape == '"':
            return r"\""
        if escape == r"\'":
            return "'"
        if python and escape == r"\/":
            raise UnknownEscape
        if python and len(escape) > 2:
            return encode_basestring(chr(int(escape[2:], 16)))[1:-1]
        return escape

    try:
        if python or r"\'" in body:
            body = _ESCAPE_OR_QUOTE.sub(as_json, body)
        return str(_JSON_STRING.decode(f'"{body}"'))
    except ValueError:
        raise UnknownEscape from None


class _Reader:
    def __init__(self, text: str, max_depth: int, syntax: Syntax) -> None:
        self._text = text
        self._pos = 0
        self._max_depth = max_depth
        self._syntax = syntax

    def next_char(self) -> str:
        char = self._text[self._pos : self._pos + 1]
        if char.isspace():
            self.token(_SPACE)
            return self._text[self._pos : self._pos + 1]
        return char

    def skip(self, char: str) -> bool:
        found = self.next_char() == char
        if found:
            self._pos += 1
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
        if self._syntax is Syntax.PYTHON and self._text.startswith(("r'", 'r"'), self._pos):
            self._pos += 1
            return self._string_body(self.next_char())
        if char not in _CLOSERS:
            return parse_scalar(self.token(_SCALAR)[0])
        if depth >= self._max_depth:
            raise TooDeep
        self._pos += 1
        members: dict[str, Any] = {}
        items: list[Any] = []
        comma = True
        while not self.skip(_CLOSERS[char]):
            if not comma:
                raise Malformed
            if char == "{":
                put_once(members, self._key(), self.value(depth + 1))
            else:
                items.append(self.value(depth + 1))
            comma = self.skip(",")
        if char == "(" and not comma and len(items) == 1:
            return items[0]  # parentheses alone make no tuple
        return members if char == "{" else items

    def _key(self) -> str:
        if (char := self.next_char()) in ("'", '"'):
            key = self._string(char)
        elif self._syntax is Syntax.JSON:
            key = self.token(_BARE_KEY)[0]
        else:
            raise Malformed
        if not self.skip(":"):
            raise Malformed
        return key

    def _string(self, quote: str) -> str:
        body = self._string_body(quote)
        if "\\" not in body:
            return body
        if self._syntax is Syntax.PYTHON and not _MEANINGFUL_ESCAPE.search(body):
            return body
        if quote == "'" or self._syntax is Syntax.PYTHON:
            return _decode(body, python=True)
        has_apostrophe = "'" in body and _BARE_APOSTROPHE.search(body) is not None
        if has_apostrophe and r"\'" in body.replace("\\\\", ""):
            raise UnknownEscape  # as in the shell's 'it'\''s', the backslash may be meant
        try:
            return _decode(body, python=False)
        except UnknownEscape:
            # `repr` puts a string in double quotes if it has an apostrophe and none of those.
            if not has_apostrophe or '"' in body:
                raise
            return _decode(body, python=True)

    def _string_body(self, quote: str) -> str:
        # In JSON, three quotes may as well be a docstring whose quotes were not escaped.
        if self._syntax is Syntax.PYTHON and self._text.startswith(quote * 3, self._pos):
            quote *= 3
        start = self._pos = self._pos + len(quote)
        while not self._text.startswith(quote, self._pos):
            step = self.token(STRING_BODY[quote])
            if step.start() == step.end():
                raise Malformed
        self._pos += len(quote)
        return self._text[start : self._pos - len(quote)]
