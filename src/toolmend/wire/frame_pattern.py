"""Recognise, without parsing, a frame that differs from an earlier one only in its text."""

import re
from functools import lru_cache

import msgspec

from toolmend.wire.jsonio import dumps

_LONGEST_FRAME = 4096
_STRING = rb'"[^"\\]*(?:\\.[^"\\]*)*"'
_RUNNING_VALUE = rb'(?:(?:0|[1-9]\d{0,17})(?:\.\d{1,20})?|"[\w.:+-]{0,64}")'
_decode_string = msgspec.json.Decoder(str).decode


def running_fields(*keys: str) -> re.Pattern[bytes]:
    """Finds the clocks and counters under these keys, which change from frame to frame."""
    return re.compile(rb'("(?:%b)": ?)%b(?=[,}])' % ("|".join(keys).encode(), _RUNNING_VALUE))


class FramePattern:
    """Fixed parts, with one string among them and any number of running values."""

    def __init__(self, before: list[bytes], after: list[bytes]) -> None:
        self._match = _pattern(tuple(map(len, before)), tuple(map(len, after))).fullmatch
        self._fixed = (*before, *after)
        self._text_group = len(before) + 1
        self._fixed_groups = [n for n in range(1, len(self._fixed) + 2) if n != self._text_group]
        self._last_frame, self._last_text = b"", ""  # a frame with a marker is asked about again

    @classmethod
    def of(cls, raw: bytes, text: str, running: re.Pattern[bytes] | None) -> "FramePattern | None":
        """For a valid frame that holds `text`."""
        if len(raw) > _LONGEST_FRAME:
            return None
        # The text's place is certain only if it is spelt once, and no other string has escapes.
        before, token, after = raw.partition(dumps(text))
        if not token or token in after or b"\\" in before + after or before.count(b'"') % 2:
            return None
        return cls(_fixed_parts(before, running), _fixed_parts(after, running))

    def text_in(self, raw: bytes) -> str | None:
        if raw is self._last_frame:
            return self._last_text
        found = self._match(raw) if len(raw) <= _LONGEST_FRAME else None
        if found is None or found.group(*self._fixed_groups) != self._fixed:
            return None
        try:
            self._last_text = _decode_string(found[self._text_group])
        except (ValueError, msgspec.DecodeError):
            return None
        self._last_frame = raw
        return self._last_text


def _fixed_parts(piece: bytes, running: re.Pattern[bytes] | None) -> list[bytes]:
    parts, start = [], 0
    for field in running.finditer(piece) if running else ():
        parts.append(piece[start : field.end(1)])
        start = field.end()
    return [*parts, piece[start:]]


@lru_cache(maxsize=256)
def _pattern(before: tuple[int, ...], after: tuple[int, ...]) -> re.Pattern[bytes]:
    """It knows only the parts' lengths, so a server's streams share it, whatever their ids."""
    left, right = (_RUNNING_VALUE.join(b"(.{%d})" % n for n in side) for side in (before, after))
    return re.compile(b"%b(%b)%b" % (left, _STRING, right), re.DOTALL)
