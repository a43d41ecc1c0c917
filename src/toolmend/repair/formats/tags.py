"""The grammar with one tag per parameter, and the value as raw text."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from toolmend.repair.arguments.values import Flag, Raw
from toolmend.repair.formats.brackets import read_object
from toolmend.repair.formats.shape import (
    CLOSES_CALL,
    CLOSING_TAG,
    Block,
    Candidate,
    Grammar,
    LastValue,
    Shape,
    WrittenCall,
)
from toolmend.repair.formats.tag_layout import (
    Pair,
    framed_text,
    has_damaged_frame,
    is_framed,
    is_written_inline,
    without_damaged_closer,
    without_first_newline,
    without_layout,
)
from toolmend.repair.formats.tag_values import TagPatterns, ValueReader
from toolmend.repair.reading.cursor import Match, Reading
from toolmend.repair.reading.errors import Malformed
from toolmend.repair.reading.literals import put_once
from toolmend.repair.reading.pattern import Pattern, pattern

_CDATA_START = pattern("<![CDATA[")
_CDATA_PIECE = re.compile(r"\A<(?:!|\Z)|\]\]>\Z")
_CDATA_JOINT = "]]><![CDATA["
_TAG_PIECE = re.compile(r"\s*(?:<|[\w|:]*>)")
_KEY_AS_TAG = pattern("<{name}>")


@dataclass(frozen=True)
class Tags(Grammar):
    title = "tags"
    body_start = "(<,{,parameter=)"

    parameter: str
    parameter_end: str
    function: str = ""  # the tag that opens a call, if the family has one
    function_end: str = ""
    value: str = ""  # a separate opener for the value, which models sometimes skip
    damaged_parameters: tuple[str, ...] = ()  # slips, so they count only where no value is open
    framed: bool = False  # the template puts a newline on each side of a value
    cdata: bool = False
    escaped_keys: bool = False
    tokens: tuple[str, ...] = ()  # parts of tags, which in a value show that a tag is broken

    def read(self, run: Candidate, head: Match) -> Reading[Block]:
        name = head["name"].removesuffix("/")
        reader = _CallReader(self, run, name)
        if head.string.endswith("/>", 0, head.end("body")):
            return Block([WrittenCall(name, {})])
        if (yield from run.cursor.skip_space()) == "{":
            return Block([WrittenCall(name, (yield from read_object(run, is_last=True)))])
        return (yield from reader.read())


class _CallReader:
    """Reads the parameters of one call."""

    def __init__(self, tags: Tags, run: Candidate, name: str) -> None:
        self._tags = tags
        self._run = run
        self._cursor = run.cursor
        self._name = name
        self._schema = run.named(name)
        self._pairs: list[Pair] = []
        self._seen: set[str] = set()
        self._keys_inside: dict[str, bool] = {}  # expected keys whose openers were taken as data
        self._may_be_two = False
        self._layout_from = self._cursor.offset
        self._first_layout = ""

    def read(self) -> Reading[Block]:
        cursor, tags = self._cursor, self._tags
        ended = False
        while not ended and (yield from cursor.skip_space()):
            if pair := (yield from self._read_parameter()):
                self._pairs.append(pair)
                self._layout_from = cursor.offset
            elif tags.function_end and (yield from cursor.take(pattern(tags.function_end))):
                ended = True
            elif not (yield from self._skip_surplus_closer()):
                break
        drafts = [WrittenCall(self._name, self._arguments())]
        if not self._pairs:
            return Block(drafts, ended)
        last_value = LastValue.CLOSED if self._pairs[-1].closed else LastValue.UNCLOSED
        return Block(drafts, ended, last_value, _value_end(tags, self._run.shape))

    def _key(self, written: str) -> str:
        if self._tags.escaped_keys:
            written = written.replace("&quot;", '"').replace("&amp;", "&")
        return written if self._schema.declares(written) else written.strip().rstrip("'")

    def _is_expected(self, written: str) -> bool:
        key = self._key(written)
        return key not in self._seen and not self._schema.rules_out(key)

    def _read_parameter(self) -> Reading[Pair | None]:
        cursor, tags = self._cursor, self._tags
        if opener := (yield from cursor.peek(pattern(tags.parameter))):
            return (yield from self._read_pair(opener))
        for notation in tags.damaged_parameters:
            opener = yield from cursor.peek(pattern(notation))
            if opener and self._is_expected(opener["key"]):
                return (yield from self._read_pair(opener))
        opener = yield from cursor.peek(_KEY_AS_TAG)
        if opener and self._schema.declares(opener["name"]) and opener["name"] not in self._seen:
            return (yield from self._read_key_as_tag(opener))
        return None

    def _begin_pair(self, key: str, opener: Match) -> Pair:
        cursor = self._cursor
        layout, line = cursor.slice(self._layout_from), cursor.line_so_far()
        if not self._pairs:
            self._first_layout = layout
        elif not self._is_expected(key) and self._pairs[-1].closed and layout != self._first_layout:
            raise Malformed  # more likely the last value holds its own closer
        if not self._schema.declares(key) and _is_cut(opener):
            raise Malformed  # the tag was cut, and what seems to end it is part of the value
        self._seen.add(key)
        cursor.pos = opener.end()
        flag = _flag(opener.groupdict().get("type"))
        return Pair(key, "", flag, indentation="" if line.strip() else line)

    def _read_pair(self, opener: Match) -> Reading[Pair]:
        cursor, tags = self._cursor, self._tags
        pair = self._begin_pair(self._key(opener["key"]), opener)
        if tags.cdata and (yield from cursor.take(_CDATA_START)):
            pair.text, pair.flag = (yield from self._read_cdata()), Flag.STRING
            return pair
        skipped_opener = tags.value and not (yield from cursor.take(pattern(f" {tags.value}")))
        patterns = _patterns(tags, self._run.shape)
        reader = ValueReader(cursor, patterns, self._is_expected, self._run.max_depth)
        text, closed, keys_inside, may_be_two = yield from reader.read()
        self._may_be_two |= may_be_two
        for key, looks_real in keys_inside.items():
            self._keys_inside[self._key(key)] = looks_real or self._keys_inside.get(key, False)
        if any(token in text for token in tags.tokens):
            raise Malformed
        if tags.cdata and _CDATA_PIECE.search(text):
            raise Malformed
        if self._repeats_opener(text, opener[0]):
            raise Malformed  # a doubled opener, or the value's own
        if not closed:
            text, closed = without_damaged_closer(text, pair.key, pattern(tags.parameter_end))
        if (skipped_opener or not closed) and not text.strip():
            raise Malformed  # a key without a value
        if skipped_opener:
            text = _without_skipped_opener(text)
        if " <|" in opener[0]:  # a detokenizer that puts spaces around every special token
            text = text.removeprefix(" ").removesuffix(" ")
        pair.text, pair.closed = text, closed
        return pair

    def _repeats_opener(self, text: str, opener: str) -> bool:
        tags = self._tags
        repeats = tags.value and pattern(f" {tags.value}").exact.match(text)
        is_nested = pattern(tags.parameter_end).exact.search(text)
        return bool(repeats or text.lstrip().startswith(opener)) and not is_nested

    def _read_cdata(self) -> Reading[str]:
        text, end = yield from self._cursor.read_until(pattern(f"]]> {self._tags.parameter_end}"))
        if _CDATA_JOINT in text:
            raise Malformed  # XML would join the sections, and the template would not
        self._cursor.pos = end.end()
        return text

    def _read_key_as_tag(self, opener: Match) -> Reading[Pair]:
        """`<key>value</key>`. This is a slip, so its value may hold none of the call's tags."""
        cursor, patterns = self._cursor, _patterns(self._tags, self._run.shape)
        pair = self._begin_pair(opener["name"], opener)
        start = cursor.offset
        while True:
            _, end = yield from cursor.read_until(_any_closer(self._tags))
            if end[0] == f"</{pair.key}>" or end.lastgroup == "own":
                break
            cursor.pos = end.end()
        pair.text = cursor.slice(start)
        if opener[0] in pair.text or patterns.any_tag.exact.search(pair.text):
            raise Malformed
        self._cursor.pos = end.end()
        return pair

    def _skip_surplus_closer(self) -> Reading[bool]:
        cursor = self._cursor
        if closer := (yield from cursor.peek(pattern(self._tags.parameter_end))):
            is_doubtful = bool(self._pairs) and not self._is_doubled_closer()
        else:
            closer = yield from cursor.peek(CLOSING_TAG)
            if closer is None or CLOSES_CALL.search(closer[0]):
                return False
            is_doubtful = closer[0][2:-1] in self._seen
        if is_doubtful:
            raise Malformed  # the closer before it may be the end of the value's text
        cursor.pos = closer.end()
        return True

    def _is_doubled_closer(self) -> bool:
        """Models repeat the closer's line after a plain word, which no markup file ends in."""
        text = self._pairs[-1].text
        is_plain_line = text.count("\n") == 2 and "<" not in text and text[0] in "\r\n"
        layout = self._cursor.slice(self._layout_from)
        return self._tags.framed and is_plain_line and layout in ("\n", "\r\n")

    def _arguments(self) -> dict[str, Any]:
        pairs, tags = self._pairs, self._tags
        self._check_nothing_swallowed()
        if tags.framed and any(map(has_damaged_frame, pairs)):
            raise Malformed
        if any(map(self._is_padded, pairs)):
            raise Malformed  # line breaks may have become spaces, also inside the value
        framed = tags.framed and not is_written_inline(pairs)
        has_strange_key = any(self._schema.rules_out(pair.key) for pair in pairs[1:])
        if has_strange_key and any(self._seems_cut(p, framed=framed) for p in pairs if p.closed):
            raise Malformed  # more likely a value holds its own closer
        arguments: dict[str, Any] = {}
        for pair in pairs:
            if framed:
                text = framed_text(pair)
            elif pair.closed or "\n" not in self._first_layout:
                text = pair.text
            else:
                text = without_layout(pair.text)
            put_once(arguments, pair.key, Raw(text, pair.flag))
        return arguments

    def _is_padded(self, pair: Pair) -> bool:
        """Whether a string starts with a space, in a call where spaces part the tags."""
        layout, types = self._first_layout, self._schema.member(pair.key).types
        is_spaced = layout != "" and not layout.strip(" \t") and not self._tags.tokens
        return is_spaced and pair.text.startswith(layout) and ("string" in types or not types)

    def _seems_cut(self, pair: Pair, *, framed: bool) -> bool:
        text, is_text = pair.text.strip(), "string" in self._schema.member(pair.key).types
        is_open = text.startswith(("[", "{")) != text.endswith(("]", "}"))
        return (is_open and not is_text) or (framed and not is_framed(pair))

    def _check_nothing_swallowed(self) -> None:
        """Where a closer or an opener is lost, two values read as one."""
        missing = self._schema.required - self._seen
        for key, looks_real in self._keys_inside.items():
            if key in missing or (looks_real and key not in self._seen):
                raise Malformed
        if self._may_be_two and not self._schema.keys <= self._seen:
            raise Malformed


def _is_cut(opener: Match) -> bool:
    before_key = opener.string[opener.start() : opener.start("key")]
    return opener[0].count('"') % 2 == 1 or "\n" in before_key or opener["key"].endswith(" ")


def _without_skipped_opener(text: str) -> str:
    if _TAG_PIECE.match(text):
        raise Malformed  # a piece of the opener, or of the value
    return without_first_newline(text)


@cache
def _patterns(tags: Tags, shape: Shape) -> TagPatterns:
    parameter = f"{tags.parameter}( {tags.value},)" if tags.value else tags.parameter
    wrapper_end = shape.any_closer.notation if shape.any_closer else ""
    own = {
        "close_parameter": tags.parameter_end,
        "close_function": tags.function_end,
        "close_wrapper": wrapper_end,  # before the openers, since beam's begins with one
        "open_parameter": parameter,
        "open_function": tags.function,
        "open_wrapper": shape.opener,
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
        framed=tags.framed,
        cdata=tags.cdata,
    )


def _any_closer(tags: Tags) -> Pattern:
    return pattern(f"({tags.parameter_end}{{@own}},{CLOSING_TAG.notation})")


def _value_end(tags: Tags, shape: Shape) -> Pattern:
    call_end = tags.function_end or (shape.any_closer.notation if shape.any_closer else "")
    return pattern(f"{tags.parameter_end} {call_end}")


def _any_opener_of(closer: str) -> str:
    name = re.match(r"</([\w:]+)", closer)
    return f"<{name[1]}({{attributes}},)>" if name else ""


def _flag(announced: str | None) -> Flag:
    """DSML announces `string="true"` or `"false"`; other families name the type."""
    if announced is None:
        return Flag.NONE
    return Flag.STRING if announced in ("true", "string", "str") else Flag.LITERAL
