"""What a row of the family table is made of, and what a grammar must do."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, Protocol

from toolmend.repair.arguments.schema import Schema
from toolmend.repair.reading.cursor import Cursor, Match, Reading
from toolmend.repair.reading.pattern import Pattern, pattern

CLOSING_TAG = pattern("</{tag}>")
# Surplus closers may have any name. These are near enough to a call's or a section's to count as
# a misspelling of it.
CLOSES_CALL = re.compile(r"fun[ct]|invo|call|tool", re.IGNORECASE)
CLOSES_VALUE = re.compile(r"p[ar]{1,3}m|arg|val", re.IGNORECASE)
CLOSES_SECTION = re.compile(r"calls?\W*[>\]]", re.IGNORECASE)


class Bare(Enum):
    """What a block needs when its opener is missing."""

    NEVER = auto()  # it is not even recognised, except right after another block
    LINE = auto()  # it must start a line
    CLOSED = auto()  # it must start a line, and the closer must follow
    CHAINED = auto()  # it must follow another block, and the closer must follow it
    WHOLE = auto()  # the shape is unmarked, and must be the whole message


@dataclass
class WrittenCall:
    """A call as it was written."""

    name: str
    arguments: dict[str, Any]
    number: str | None = None


class LastValue(Enum):
    """Whether a block's last value, if it is raw text between tags, had its closer."""

    NONE = auto()
    CLOSED = auto()
    UNCLOSED = auto()


@dataclass
class Block:
    drafts: list[WrittenCall]
    ended: bool = True  # it has its own closer, and so needs no wrapper's
    last_value: LastValue = LastValue.NONE
    value_end: Pattern | None = None  # if this comes later, the last value may have run up to it


class Candidate(Protocol):
    """The run that a grammar reads a block for."""

    cursor: Cursor
    max_depth: int
    shape: "Shape"

    @property
    def wrapped(self) -> bool:
        """Whether the block's opener is there, or that of a section around it."""

    def named(self, name: str) -> Schema:
        """Report a name as soon as it is known, so that a hopeless run is released early."""


class Grammar(ABC):
    title: str
    body_start: str  # what a body begins with; anything else makes the opener a mere mention

    @abstractmethod
    def read(self, run: Candidate, head: Match) -> Reading[Block]:
        """Read one block's body. Raises Malformed, and leaves the cursor where reading failed."""


@dataclass(frozen=True, eq=False)
class Shape:
    """One way to write a block: `opener head body inner closer`, in the notation of `pattern`."""

    grammar: Grammar
    opener: str = ""
    head: str = ""  # may mark the body's start with {@body}, and go on to say what must follow
    closer: str = ""  # the outermost one
    inner: str = ""  # closers within it, and stop tokens that servers usually drop
    bare: Bare = Bare.NEVER
    joint: str = ""  # a stop token that in this family only leads on to the next message
    telltale: bool = True  # the opener alone shows that a call was meant
    declared_only: bool = False  # only a declared name shows that this is a name at all
    lists_tools: bool = False  # its tags are those that templates put around the definitions

    @cached_property
    def start(self) -> Pattern:
        head = self.head
        if "{@body}" not in head:
            space = " " if head else ""
            head = f"{head}{{@body}}{space}{self.grammar.body_start}"
        return pattern(f"({self.opener} {{@wrapped}},){head}" if self.opener else head)

    @cached_property
    def any_closer(self) -> Pattern | None:
        closers = ",".join(filter(None, (self.closer, self.inner)))
        return pattern(f"({closers})") if closers else None

    @property
    def stray_start(self) -> str:
        """What shows that another block began here, even if it cannot be read."""
        head = self.head.partition("{@body}")[0]
        starts = [self.opener, head if head.startswith("<") else "", self.joint]
        return f"({','.join(filter(None, starts)) or self.head})"

    @property
    def begins_with_name(self) -> bool:
        return self.head.startswith("{name}")

    def closer_follows(self, cursor: Cursor) -> Reading[bool]:
        return self.any_closer is not None and bool((yield from cursor.peek(self.any_closer)))


@dataclass(frozen=True)
class Relative:
    """Another family whose calls, with a slip or without their tokens, have this one's shape."""

    name: str
    sign: str  # a regular expression that a block of that family has
    is_closed: bool = False  # and a closer must have come


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    models: str
    shapes: tuple[Shape, ...]
    template: str = ""  # the project and file of a real chat template that the row was tested with
    source: str = ""  # what it follows instead, if that is not just the parsers below
    vllm: str = ""  # what `--tool-call-parser` takes, in vLLM 0.35 and in SGLang 1.0
    sglang: str = ""
    numbered_ids: bool = False  # its template reads the tool's name back out of the id
    not_a_tool: str = ""  # a name that means "no call"
    relative: Relative | None = None

    @property
    def checked(self) -> bool:
        return bool(self.template)

    @property
    def parsers(self) -> Mapping[str, str]:
        """The parser's name, by server. Where it depends on the model it reads "a or b"."""
        names = {"vllm": self.vllm, "sglang": self.sglang}
        return {server: name for server, name in names.items() if name}


def has_opener(start: Match) -> bool:
    """Whether a match of `Shape.start` includes the shape's opener."""
    return start.groupdict().get("wrapped") is not None
