"""Which HTML or XML elements prose has opened. A block inside one is an example.

Not every tag opens an element: `List<String>` and "the <div> tag" are words of a sentence. So a tag
quotes at once only if it starts a line, stands right before the block, or is one that is used for
examples. Any other tag quotes only if its closer comes after the block.
"""

import re
from enum import Enum
from functools import lru_cache

_COMMENT = "!--"
_TAG = re.compile(r"<(/?)([A-Za-z][\w:.-]{0,63})(?:[\s=][^<>]{0,256})?>|<!--|-->")
_UNFINISHED = re.compile(r"(?:<[^<>]{0,324}|--?)\Z")
_LONGEST_TAG = 326
_CLOSER_NAME = re.compile(r"</\s*([\w:.-]+)")
_MOST_OPEN = 64


class _Kind(Enum):
    """What a tag's name says, with the names that say it."""

    NO_ELEMENT = (
        r"area|base|br|col|embed|hr|img|input|link|meta|source|track|wbr"
        r"|s|bos|eos|(?:start|end)_of_\w+|(?:\w+:)?(?:think|thinking|thought)(?::\w+)?"
        r"|(?:\w+[:_])?(?:tool|function)[_-]?calls?(?::\w+)?"
    )
    FOR_EXAMPLES = r"pre|code|samp|details|blockquote|textarea|!--|\w*examples?"
    # Left open by a broken call, after which the model may try again.
    PART_OF_CALL = r"(?:\w+[:_])?(?:function|invoke|param(?:eter)?|key|value)(?::\w+)?"
    OTHER = r".*"


@lru_cache(maxsize=256)
def _kind_of(name: str) -> _Kind:
    return next(kind for kind in _Kind if re.fullmatch(kind.value, name))


def closer_name(closer: str) -> str:
    name = _CLOSER_NAME.match(closer)
    return name[1].lower() if name else ""


class Elements:
    def __init__(self) -> None:
        self._open: list[tuple[str, bool]] = []  # a name, and whether it quotes at once
        self._unread = ""  # what may be the start of a tag
        self._before = "\n"  # the last character of text, with "\n" for only tags on this line
        self._just_opened = False

    @property
    def names(self) -> set[str]:
        return {name for name, _ in self._open}

    def is_quoted(self) -> bool:
        just_opened = self._just_opened and not self._unread
        return just_opened or any(quotes for _, quotes in self._open)

    def feed(self, text: str) -> None:
        """Take prose that is not in Markdown's code or quotes."""
        text, self._unread = self._unread + text, ""
        position = 0
        if "<" in text or "-" in text:
            for tag in _TAG.finditer(text):
                self._read_text(text[position : tag.start()])
                self._read_tag(tag)
                position = tag.end()
            if rest := _UNFINISHED.search(text, max(position, len(text) - _LONGEST_TAG)):
                text, self._unread = text[: rest.start()], rest[0]
        self._read_text(text[position:])

    def _read_text(self, text: str) -> None:
        if not text:
            return
        if not text.isspace():
            self._just_opened = False
        last = text.rstrip(" \t")[-1:] or self._before
        self._before = " " if last != "\n" and text.endswith((" ", "\t")) else last

    def _read_tag(self, tag: re.Match[str]) -> None:
        name = (tag[2] or _COMMENT).lower()
        self._just_opened = False
        if tag[1] or tag[0] == "-->":
            self._close(name)
        elif not tag[0].endswith("/>") and (kind := _kind_of(name)) is not _Kind.NO_ELEMENT:
            self._just_opened = kind is not _Kind.PART_OF_CALL and not self._before.isalnum()
            quotes = kind is _Kind.FOR_EXAMPLES or (self._just_opened and self._before == "\n")
            if len(self._open) == _MOST_OPEN:
                (_, outer_quotes), (inner, inner_quotes) = self._open[:2]
                self._open[:2] = [(inner, outer_quotes or inner_quotes)]
            self._open.append((name, quotes))

    def _close(self, name: str) -> None:
        for level in reversed(range(len(self._open))):
            if self._open[level][0] == name:
                del self._open[level:]
                return
