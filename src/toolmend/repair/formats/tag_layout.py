"""The layout around values between tags, and what is left of a value's closer."""

import re
from dataclasses import dataclass

from toolmend.repair.arguments.values import Flag
from toolmend.repair.formats.shape import CLOSES_VALUE
from toolmend.repair.reading.errors import Malformed
from toolmend.repair.reading.indentation import dedented
from toolmend.repair.reading.pattern import Pattern

_LAYOUT = re.compile(r"\r?\n([ \t]*)\Z")
_LAST_CLOSER = re.compile(r"</ ?([^<>\s/=]+)[^<>\n]*>\Z")
_CLOSER_END = re.compile(r"(?:\A|[>\n])[^<>\n]*>\Z")
# What a terminal makes of the line break after a tag.
_DAMAGED_BREAK = re.compile(r"[ \t]+\r?\n|\r(?!\n)")
_TAIL = 128  # as much of a value's end as a closer and its layout take


@dataclass
class Pair:
    """A key and its value, with the layout still on."""

    key: str
    text: str
    flag: Flag = Flag.NONE
    closed: bool = True
    indentation: str = ""  # of its opener


def is_framed(pair: Pair) -> bool:
    rest = without_first_newline(pair.text)
    return rest != pair.text and _layout(rest) is not None


def is_written_inline(pairs: list[Pair]) -> bool:
    """Whether the model is one that shares these tags but adds no newlines, as MiMo does."""
    texts = [pair.text for pair in pairs if pair.closed]
    edges = {(text.startswith(("\n", "\r\n")), _layout(text) is not None) for text in texts}
    if (True, True) in edges or not texts:
        return False
    if (False, False) in edges:
        return True
    return edges == {(False, True)} and any("\n" in text[:-1] for text in texts)


def framed_text(pair: Pair) -> str:
    """A value without the newline that the template puts on each side."""
    text = without_first_newline(pair.text)
    layout = _layout(pair.text)
    if layout and pair.indentation and pair.text != text:
        text = dedented(text, pair.indentation)
    if not pair.closed:
        if (text := without_layout(text)).endswith("\n"):
            raise Malformed  # the value's own blank line, or the one that the closer stood on
        return text
    if layout and layout[1]:
        return "" if text.isspace() and "\n" not in text else without_layout(text)
    is_crlf = text.endswith("\r\n") and not pair.text.startswith("\n")
    return text[:-2] if is_crlf else text.removesuffix("\n")


def has_damaged_frame(pair: Pair) -> bool:
    """Whether its line breaks were padded or changed, so that the value's may have been too."""
    ends_line = pair.text.rstrip(" \t").endswith(("\r", "\n"))
    return ends_line and _DAMAGED_BREAK.match(pair.text) is not None


def without_first_newline(text: str) -> str:
    return text[2:] if text.startswith("\r\n") else text.removeprefix("\n")


def without_layout(text: str) -> str:
    layout = _layout(text)
    return text[: layout.start()] if layout else text


def without_damaged_closer(text: str, key: str, closer: Pattern) -> tuple[str, bool]:
    """A value with no closer of its own, and whether it ended in a misspelt one."""
    trimmed = text.rstrip()
    tail = trimmed[-_TAIL:]
    if (last := _LAST_CLOSER.search(tail)) and f"<{last[1]}" not in text:
        if last[1] != key and not CLOSES_VALUE.search(last[0]):
            raise Malformed  # a surplus closer or the value's last line: there is no telling
        return trimmed[: -len(last[0])], True
    fragment = tail[tail.rfind("<") :] if "<" in tail else ""
    if closer.exact.fullmatch(f"{fragment}>"):
        return trimmed[: -len(fragment)], True
    if (fragment and closer.open_match.fullmatch(fragment)) or _CLOSER_END.search(tail):
        raise Malformed  # a piece of the closer, or of the value
    return text, False


def _layout(text: str) -> re.Match[str] | None:
    return _LAYOUT.search(text, max(len(text) - _TAIL, 0))
