"""Whether a point in Markdown is inside code or a block quote, as CommonMark has them.

One departure: a backtick that has no partner yet counts as opening inline code until its
paragraph ends, since the partner may still come. A block that it hides, or that a lazily
continued block quote hides, may well have been meant as a call.
"""

import re
from collections.abc import Callable
from enum import Enum, auto

_BLOCK_QUOTE = 0  # in the container stack, where a list item is the width of its marker
_CODE_INDENT = 4
_HEAD = 1024  # a line's kind is judged from this much of it
_MOST_CONTAINERS = 32

_QUOTE_MARK = re.compile(r" {0,3}> ?")
_LIST_MARK = re.compile(r"( {0,3}(?:[-+*]|(\d{1,9})[.)]))(?: {1,4}(?=\S)| |$)")
_FENCE = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})")
_HEADING = re.compile(r" {0,3}#{1,6}(?: |$)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,}$")
_UNDERLINE = re.compile(r" {0,3}(?:=+|-+)$")
_PROSE_LINES = re.compile(r"(?:(?: {0,3}(?:[^\W\d_]|<)[^`\n]*+)?\n)++")
_CODE_LINES = re.compile(r"(?:[^`~\n]*+\n)++")
_INLINE = re.compile(r"`+|\\+|[^`\\]+")


class _InlineCode(Enum):
    """What is known of the inline code that is open."""

    EMPTY = auto()
    TEXT = auto()
    BLOCK = auto()  # it hides one, so its partner must come
    STRAY = auto()  # it began inside a word, or ran on past its line


class Quotation:
    def __init__(self, on_plain_text: Callable[[str], None] = lambda text: None) -> None:
        self.doubtful = False  # a block was hidden that may not be an example
        self._on_plain_text = on_plain_text
        self.fence = ""  # the opening run of the fence that is open
        self._containers: list[int] = []
        self._paragraph = False
        self._head: str | None = ""  # the line so far, until its kind is known
        self._indented = False
        self._on_fence_line = False
        self._empty_item = False
        self._span = 0  # length of the backtick run that opened inline code
        self._in_span = _InlineCode.EMPTY
        self._ticks = 0  # length of the run that is being read
        self._after_word = False  # at the start of that run
        self._lazy = False  # the line is in a block quote without having its mark
        self._escaped = False

    def feed(self, text: str) -> None:
        position = 0
        while (end := text.find("\n", position := self._pass_plain_lines(text, position))) >= 0:
            self._extend(text[position:end])
            self._end_line()
            position = end + 1
        self._extend(text[position:])

    def is_quoted(self) -> bool:
        """Whether visible text that came next would be quoted."""
        if self._head is not None:
            self._begin_line(self._head, coming="x")
        self._end_ticks()
        return self._in_quoted_block() or self._span > 0

    def hide_block(self) -> None:
        """Note that a block starts at this point, which is quoted."""
        if self._lazy or (self._span and self._in_span is _InlineCode.STRAY):
            self.doubtful = True
        elif self._span and not self._in_quoted_block():
            self._in_span = _InlineCode.BLOCK

    def _in_quoted_block(self) -> bool:
        return bool(self.fence or self._indented or _BLOCK_QUOTE in self._containers)

    def _pass_plain_lines(self, text: str, start: int) -> int:
        """Most lines can open or close nothing, and are passed together. Returns their end."""
        if self._head != "" or self._containers or self._span:
            return start
        lines = (_CODE_LINES if self.fence else _PROSE_LINES).match(text, start)
        if lines is None:
            return start
        if not self.fence:
            self._paragraph = lines[0][-2:].strip("\n") != ""
            self._on_plain_text(lines[0])
        return lines.end()

    def _end_line(self) -> None:
        if self._head is not None:
            self._begin_line(self._head.rstrip(" \t\r"))
        self._end_ticks()
        self._on_plain_text("\n")
        self._head, self._escaped, self._after_word = "", False, False
        if self._in_span is _InlineCode.TEXT:
            self._in_span = _InlineCode.STRAY

    def _extend(self, text: str) -> None:
        if self._head is not None:
            line = self._head + text
            self._head, text = line[:_HEAD], line[_HEAD:]
            if text:
                self._begin_line(self._head)
        if text:
            self._read_inline(text)

    def _begin_line(self, line: str, coming: str = "") -> None:
        self._head = None
        self._indented = self._on_fence_line = self._lazy = False
        line, kept = self._continue_containers(line.expandtabs(4) + coming)
        all_kept = kept == len(self._containers)
        if self.fence and all_kept:
            marks = line.strip()
            if _indent(line) < _CODE_INDENT and marks.startswith(self.fence):
                self.fence = self.fence if marks.strip(self.fence[0]) else ""
            return
        self.fence = ""
        line, opened = self._open_containers(line, in_paragraph=self._paragraph and all_kept)
        fence = _FENCE.match(line)
        ends = not line or _RULE.match(line)
        heading = _HEADING.match(line)
        if self._paragraph and not (opened or fence or ends or heading):
            # A paragraph's next line stays in its containers even without their marks.
            self._paragraph = not (all_kept and _UNDERLINE.match(line))
            self._lazy = _BLOCK_QUOTE in self._containers[kept:]
        else:
            self._containers[kept:] = opened[: _MOST_CONTAINERS - kept]
            self._empty_item = bool(opened and opened[-1] and not line)
            self._indented = _indent(line) >= _CODE_INDENT
            self._paragraph = not (fence or ends or heading or self._indented)
            self.doubtful |= self._in_span is _InlineCode.BLOCK
            self._span, self._in_span = 0, _InlineCode.EMPTY
        if fence:
            self.fence, self._on_fence_line = fence[1], fence[1][0] == "`"
        else:
            self._read_inline(line.removesuffix(coming))

    def _continue_containers(self, line: str) -> tuple[str, int]:
        for kept, width in enumerate(self._containers):
            if width == _BLOCK_QUOTE:
                if not (mark := _QUOTE_MARK.match(line)):
                    return line, kept
                line = line[mark.end() :]
            elif line and _indent(line) >= width:
                line = line[width:]
            elif line or (self._empty_item and kept == len(self._containers) - 1):
                return line, kept
        return line, len(self._containers)

    @staticmethod
    def _open_containers(line: str, *, in_paragraph: bool) -> tuple[str, list[int]]:
        opened: list[int] = []
        while len(opened) < _MOST_CONTAINERS:
            if mark := _QUOTE_MARK.match(line):
                opened.append(_BLOCK_QUOTE)
            elif (mark := _LIST_MARK.match(line)) and not _RULE.match(line):
                may_interrupt = line[mark.end() :] and int(mark[2] or 1) == 1
                if in_paragraph and not opened and not may_interrupt:
                    break
                opened.append(max(mark.end(), mark.end(1) + 1))
            else:
                break
            line = line[mark.end() :]
        return line, opened

    def _read_inline(self, text: str) -> None:
        if self._on_fence_line and "`" in text:
            # A backtick later on the line shows that the run opened inline code after all.
            self._span, self.fence = len(self.fence), ""
            self._on_fence_line, self._paragraph = False, True
        if self.fence or self._indented:
            return
        for token in _INLINE.findall(text):
            if token[0] == "`":
                self._ticks += len(token) - (1 if self._escaped else 0)
                self._escaped = False
                continue
            self._end_ticks()
            in_prose = token[0] == "\\" and not self._span
            self._escaped = in_prose and self._escaped != (len(token) % 2 == 1)
            self._after_word = token[-1].isalnum()
            if not self._span:
                self._on_plain_text("." if _BLOCK_QUOTE in self._containers else token)
            elif self._in_span is _InlineCode.EMPTY and not token.isspace():
                self._in_span = _InlineCode.TEXT

    def _end_ticks(self) -> None:
        if self._ticks and self._span in (0, self._ticks):
            self._span = self._ticks - self._span
            self._in_span = (
                _InlineCode.STRAY if self._span and self._after_word else _InlineCode.EMPTY
            )
            self._on_plain_text("`")
        self._ticks = 0


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
