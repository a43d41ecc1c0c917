"""The argument text of a call that the server structured, as it arrives."""

import io
import json
import re

from toolmend.wire.jsonio import decode_arguments

_JSON_SYNTAX = re.compile(r'[{}"\\]')
_EMPTY_OBJECT = re.compile(r"\s*\{\s*\}\s*")
_SEAM = re.compile(r"\}\s*\{")
_PLACEHOLDERS = re.compile(r"(?:\s*\{\s*\}\s*(?=\{))++")
_NOT_SPACE = re.compile(r"\S")
_HEAD = 32
_read_value = json.JSONDecoder().raw_decode


class Arguments:
    """Text that can tell cheaply, however often it is asked, whether it is complete JSON."""

    def __init__(self, most: int) -> None:
        self.length = 0
        self.is_blank = True
        self._most = most
        self._head = ""
        self._text = io.StringIO(newline="")
        self._scanned = self._depth = 0
        self._in_string = False
        self._complete: bool | None = None  # known once the first brace has closed

    @property
    def overflowed(self) -> bool:
        return self.length > self._most

    @property
    def begins_empty(self) -> bool:
        return bool(_EMPTY_OBJECT.match(self._head))

    def add(self, text: str) -> None:
        if self.length < _HEAD:
            self._head += text[:_HEAD]
        self.length += len(text)
        if not self.overflowed:
            self._text.write(text)
        if text and not text.isspace():
            self.is_blank = False
            self._complete = None if self._complete is None else False

    def text(self) -> str:
        return self._text.getvalue()

    def is_complete(self) -> bool:
        if self._complete is None and not self.overflowed and self._has_closed():
            self._complete = decode_arguments(self.text()) is not None
        return bool(self._complete)

    def _has_closed(self) -> bool:
        if self._scanned >= self.length:
            return False
        self._text.seek(self._scanned)
        fresh, pos = self._text.read(), 0
        while found := _JSON_SYNTAX.search(fresh, pos):
            pos = found.end()
            if found[0] == "\\":
                pos += 1
            elif found[0] == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += 1 if found[0] == "{" else -1
                if self._depth <= 0:
                    return True
        self._scanned += max(pos, len(fresh))
        return False


def is_placeholder(text: str) -> bool:
    return bool(_EMPTY_OBJECT.fullmatch(text))


def canonical(text: str) -> str:
    """A form that is the same for texts of the same object."""
    decoded = decode_arguments(text)
    return text.strip() if decoded is None else json.dumps(decoded, sort_keys=True)


def without_repeats(text: str) -> str:
    """Drop a `{}` that real arguments follow, and copies of the arguments that follow them."""
    if not _SEAM.search(text) or decode_arguments(text) is not None:
        return text
    if placeholders := _PLACEHOLDERS.match(text):
        text = text[placeholders.end() :]
    copies, pos = [], 0
    try:
        while start := _NOT_SPACE.search(text, pos):
            pos = _read_value(text, start.start())[1]
            copies.append(text[start.start() : pos])
    except (ValueError, RecursionError):
        return text
    return copies[0] if len(set(map(canonical, copies))) == 1 else text


def without_halves(text: str) -> str | None:
    """Join surrogate pairs that deltas split. None if a half is left: no client reads it."""
    try:
        return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        return None
