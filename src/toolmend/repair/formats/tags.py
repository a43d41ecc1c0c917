"""Grammar A: one tag per parameter, with the value as raw text."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from toolmend.repair.cursor import Match, Reading
from toolmend.repair.errors import Incomplete, Malformed
from toolmend.repair.formats.brackets import read_object
from toolmend.repair.formats.shape import (
    CLOSES_CALL,
    CLOSING_TAG,
    Block,
    Candidate,
    Draft,
    Grammar,
    Shape,
)
from toolmend.repair.formats.tag_values import TagPatterns, ValueReader
from toolmend.repair.literals import put_once
from toolmend.repair.pattern import Pattern, pattern
from toolmend.repair.values import Flag, Raw

_CDATA_START = pattern("<![CDATA[")
_LAYOUT = re.compile(r"\r?\n[ \t]*\Z")
_LAST_CLOSER = re.compile(r"</ ?([^<>\s/=]+)[^<>\n]*>\Z")
_LIKE_VALUE_CLOSER = re.compile(r"p[ar]{1,3}m|arg|val", re.IGNORECASE)
_TAIL = 128  # as much of a value's end as a closer and its layout take


@dataclass
class _Pair:
    key: str
    text: str
    flag: Flag
    closed: bool


@dataclass(frozen=True)
class Tags(Grammar):
    title = "tags"
    body_start = "(<,{)"

    parameter: str
    parameter_end: str
    function: str = ""  # the tag that opens a call, if the family has one
    function_end: str = ""
    value: str = ""  # a separate opener for the value, which models sometimes skip
    framed: bool = False  # the template puts a newline on each side of a value
    cdata: bool = False
    escaped_keys: bool = False
    tokens: tuple[str, ...] = ()  # parts of tags, which in a value show that a tag is broken

    def read(self, run: Candidate, head: Match) -> Reading[Block]:
        cursor = run.cursor
        name = head["name"]
        schema = run.named(name)
        if (yield from cursor.skip_space()) == "{":
            return Block([Draft(name, (yield from read_object(run, is_last=True)))])
        pairs: list[_Pair] = []
        seen: set[str] = set()

        def is_expected(key: str) -> bool:
            return schema.declares(self._key(key)) and self._key(key) not in seen

        ended = False
        while not ended and (yield from cursor.skip_space()):
            if opener := (yield from cursor.take(pattern(self.parameter))):
                seen.add(self._key(opener["key"]))
                pairs.append((yield from self._read_pair(run, opener, is_expected)))
            elif self.function_end and (yield from cursor.take(pattern(self.function_end))):
                ended = True
            elif not (yield from self._skip_surplus_closer(run)):
                break
        return Block([Draft(name, self._arguments(pairs))], ended=ended)

    def _key(self, written: str) -> str:
        key = written.strip().rstrip("'")
        return key.replace("&quot;", '"').replace("&amp;", "&") if self.escaped_keys else key

    def _skip_surplus_closer(self, run: Candidate) -> Reading[bool]:
        cursor = run.cursor
        if (yield from cursor.take(pattern(self.parameter_end))):
            return True
        closer = yield from cursor.peek(CLOSING_TAG)
        if closer is None or CLOSES_CALL.search(closer[0]):
            return False
        cursor.pos = closer.end()
        return True

    def _read_pair(
        self, run: Candidate, opener: Match, is_expected: Callable[[str], bool]
    ) -> Reading[_Pair]:
        cursor = run.cursor
        key = self._key(opener["key"])
        if self.cdata and (yield from cursor.take(_CDATA_START)):
            start = cursor.offset
            end = yield from cursor.find(pattern(f"]]> {self.parameter_end}"))
            if end is None:
                raise Incomplete
            text = cursor.slice(start).replace("]]]]><![CDATA[>", "]]>")
            cursor.pos = end.end()
            return _Pair(key, text, Flag.STRING, closed=True)
        value_opener = pattern(f" {self.value}( {self.value},)")
        skipped_opener = self.value and not (yield from cursor.take(value_opener))
        reader = ValueReader(cursor, _patterns(self, run.shape), is_expected, run.max_depth)
        text, closed = yield from reader.read()
        if any(token in text for token in self.tokens):
            raise Malformed
        if skipped_opener:
            text = _without_first_newline(text)
        if not closed:
            text, closed = _without_misspelt_closer(text, key)
        if " <|" in opener[0]:  # a detokenizer that puts spaces around every special token
            text = text.removeprefix(" ").removesuffix(" ")
        return _Pair(key, text, _flag(opener.groupdict().get("type")), closed)

    def _arguments(self, pairs: list[_Pair]) -> dict[str, Any]:
        framed = self.framed and not _is_written_inline(pairs)
        arguments: dict[str, Any] = {}
        for pair in pairs:
            text = _without_first_newline(pair.text) if framed else pair.text
            if framed and pair.closed:
                text = _without_last_newline(text, crlf=not pair.text.startswith("\n"))
            elif not pair.closed:
                text = _without_layout(text)
            put_once(arguments, pair.key, Raw(text, pair.flag))
        return arguments


@cache
def _patterns(tags: Tags, shape: Shape) -> TagPatterns:
    parameter = f"{tags.parameter}( {tags.value},)" if tags.value else tags.parameter
    wrapper_end = shape.any_closer.notation if shape.any_closer else ""
    own = {
        "open_parameter": parameter,
        "open_function": tags.function,
        "open_wrapper": shape.opener,
        "close_parameter": tags.parameter_end,
        "close_function": tags.function_end,
        "close_wrapper": wrapper_end,
    }
    # Other documents have tags of the same names, and their closers must not end a value.
    alike = {
        "like_parameter": tags.value or _any_opener_of(tags.parameter_end),
        "like_function": _any_opener_of(tags.function_end),
    }
    marked = (f"{tag}{{@{role}}}" for role, tag in (own | alike).items() if tag)
    return TagPatterns(
        any_tag=Pattern(f"({','.join(marked)})", capture=False),
        parameter=pattern(tags.parameter),
        structure_next=Pattern(f" ({','.join(filter(None, own.values()))},{{end}})", capture=False),
        call_goes_on=pattern(f" ({tags.parameter},{tags.function_end or wrapper_end})"),
        closer_next=pattern(" (</,<|,<｜){tag}>"),
    )


def _any_opener_of(closer: str) -> str:
    name = re.match(r"</([\w:]+)", closer)
    return f"<{name[1]}({{attributes}},)>" if name else ""


def _flag(announced: str | None) -> Flag:
    """DSML announces `string="true"` or `"false"`; other families name the type."""
    if announced is None:
        return Flag.NONE
    return Flag.STRING if announced in ("true", "string", "str") else Flag.LITERAL


def _is_written_inline(pairs: list[_Pair]) -> bool:
    """Whether the model is one that shares these tags but adds no newlines, as MiMo does."""
    texts = [pair.text for pair in pairs if pair.closed]
    opens = [text.startswith(("\n", "\r\n")) for text in texts]
    closes = [text.endswith("\n") for text in texts]
    edges = {int(first) + int(last) for first, last in zip(opens, closes, strict=True)}
    if 2 in edges or not texts:
        return False
    return 0 in edges or (not any(opens) and any("\n" in text[:-1] for text in texts))


def _without_first_newline(text: str) -> str:
    return text[2:] if text.startswith("\r\n") else text.removeprefix("\n")


def _without_last_newline(text: str, *, crlf: bool) -> str:
    return text[:-2] if crlf and text.endswith("\r\n") else text.removesuffix("\n")


def _without_layout(text: str) -> str:
    layout = _LAYOUT.search(text, max(len(text) - _TAIL, 0))
    return text[: layout.start()] if layout else text


def _without_misspelt_closer(text: str, key: str) -> tuple[str, bool]:
    """A value with no closer of its own may end in another that nothing in it opened."""
    trimmed = text.rstrip()
    closer = _LAST_CLOSER.search(trimmed, max(len(trimmed) - _TAIL, 0))
    if closer is None or f"<{closer[1]}" in text:
        return text, False
    if closer[1] != key and not _LIKE_VALUE_CLOSER.search(closer[0]):
        raise Malformed  # a surplus closer or the value's last line: there is no telling
    return text[: closer.start()], True
