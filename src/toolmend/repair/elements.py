"""Which HTML or XML elements prose has opened. A block inside one is an example.

Not every tag opens an element: `List<String>` and "the <div> tag" are words of a sentence. So a tag
quotes at once only if it starts a line, stands right before the block, or is one that is used for
examples. Any other tag quotes only if its closer comes after the block.
"""

import re

_COMMENT = "!--"
_TAG = re.compile(r"<(/?)([A-Za-z][\w:.-]{0,63})(?:[\s=][^<>]{0,256})?>|<!--|-->")
_UNFINISHED = re.compile(r"(?:<[^<>]{0,324}|--?)\Z")
_LONGEST_TAG = 326
_CLOSER_NAME = re.compile(r"</\s*([\w:.-]+)")
_FOR_EXAMPLES = re.compile(r"pre|code|samp|details|blockquote|textarea|!--|\w*examples?")
_NO_ELEMENT = re.compile(
    r"area|base|br|col|embed|hr|img|input|link|meta|source|track|wbr"
    r"|s|bos|eos|(?:start|end)_of_\w+|(?:\w+:)?(?:think|thinking|thought)(?::\w+)?"
    r"|(?:\w+[:_])?(?:tool|function)[_-]?calls?(?::\w+)?"
)
# Left open by a broken call, after which the model may try again.
_PART_OF_CALL = re.compile(r"(?:\w+[:_])?(?:function|invoke|param(?:eter)?|key|value)(?::\w+)?")
_MOST_OPEN = 64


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
        if text and not text.isspace():
            self._just_opened = False
        last = text.rstrip(" \t")[-1:] or self._before
        self._before = " " if last != "\n" and text.endswith((" ", "\t")) else last

    def _read_tag(self, tag: re.Match[str]) -> None:
        name = (tag[2] or _COMMENT).lower()
        self._just_opened = False
        if tag[1] or tag[0] == "-->":
            self._close(name)
        elif not (tag[0].endswith("/>") or _NO_ELEMENT.fullmatch(name)):
            is_element = not (self._before.isalnum() or _PART_OF_CALL.fullmatch(name))
            quotes = (is_element and self._before == "\n") or bool(_FOR_EXAMPLES.fullmatch(name))
            self._just_opened = is_element
            if len(self._open) == _MOST_OPEN:
                self._open.remove(min(self._open, key=lambda element: element[1]))
            self._open.append((name, quotes))

    def _close(self, name: str) -> None:
        for level in reversed(range(len(self._open))):
            if self._open[level][0] == name:
                del self._open[level:]
                return
