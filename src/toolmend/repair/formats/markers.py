"""An index over the family table: one search finds any place where a block could start.

Markers share one trie, so the cost of ordinary text does not depend on the number of families.
A shape's own patterns are compiled only when its marker first shows up.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from toolmend.repair.formats.rows import OBJECTS
from toolmend.repair.formats.shape import Bare, Family, Shape
from toolmend.repair.formats.table import (
    END_OF_TURN,
    FAMILIES,
    NEXT_TURN,
    TAUGHT_RESULT,
    THINK_CLOSERS,
    THINK_OPENERS,
)
from toolmend.repair.reading.pattern import literal_prefixes, pattern

NEWLINE = "\n"
STOP_TOKEN = pattern(f"({','.join(END_OF_TURN)},</s>)")
TURN_BREAK = pattern(f"({','.join((*END_OF_TURN, *NEXT_TURN))})")
_CLOSERS = {c for f in FAMILIES for shape in f.shapes for c in (shape.closer, shape.inner)}
# Any family's closer may be left over, also those that are tokens and do not look like tags.
TOKEN_CLOSER = pattern(
    f"({','.join(sorted(c for c in _CLOSERS if c.startswith(('<|', '<｜', '<t', '<e', '['))))})"
)
_SYMBOLS = "<[]"
# A marker that is an ordinary word counts only where a line or a sentence starts. Otherwise every
# " to" in a reply would have to wait for the next token.
_WORD_CONTEXTS = (r"[\n.!?:>]", r"[\n.!?:>] ", r"[\n.!?:>]  ", r"\n   ")


class Entry(NamedTuple):
    family: Family
    shape: Shape


BARE_JSON = next(
    Entry(family, shape)
    for family in FAMILIES
    for shape in family.shapes
    if shape.grammar is OBJECTS and shape.bare is Bare.WHOLE and not shape.opener
)


class Markers:
    def __init__(self, families: Iterable[Family], stops: Iterable[str] = ()) -> None:
        self.unmarked: list[Entry] = []
        self.after_name: list[Entry] = []  # begin with a tool's name, at the start of a line
        self.line_start: dict[str, list[Entry]] = {}  # by their first character
        anywhere: list[tuple[str, Entry]] = []
        for entry in (Entry(family, shape) for family in families for shape in family.shapes):
            anywhere += ((prefix, entry) for prefix in self._sort(entry))
        # The shortest prefix stands for all that extend it, so a match is always one marker.
        prefixes = {prefix for prefix, _ in anywhere}
        self.entries: dict[str, list[Entry]] = {}
        for prefix, entry in anywhere:
            marker = min((other for other in prefixes if prefix.startswith(other)), key=len)
            if entry not in self.entries.setdefault(marker, []):
                self.entries[marker].append(entry)
        others = (*THINK_OPENERS, *THINK_CLOSERS, NEWLINE, TAUGHT_RESULT, *stops)
        self.complete = frozenset({*self.entries, *others})
        # Matches a marker, or the start of one at the end of the text.
        self.regex = re.compile(_trie(sorted(self.complete), root=True))

    def _sort(self, entry: Entry) -> set[str]:
        """File an entry under the places where it can start; returns those that are anywhere."""
        shape = entry.shape
        if shape.bare is Bare.WHOLE:
            self.unmarked.append(entry)
            return set()
        prefixes = literal_prefixes(shape.opener) if shape.opener else set()
        if shape.bare is Bare.NEVER:
            return prefixes
        if shape.begins_with_name:
            self.after_name.append(entry)
            return prefixes
        for prefix in literal_prefixes(shape.head):
            if prefix[0] in _SYMBOLS:
                prefixes.add(prefix)
            else:
                self.line_start.setdefault(prefix[0], []).append(entry)
        return prefixes


@cache
def markers() -> Markers:
    return Markers(FAMILIES)


@cache
def markers_after_block(*, next_turn: bool) -> Markers:
    """Also stops wherever a stray closer could start, and perhaps the next turn."""
    stops = ("</", TOKEN_CLOSER.notation, *([TURN_BREAK.notation] if next_turn else []))
    return Markers(FAMILIES, literal_prefixes(f"({','.join(stops)})"))


def _trie(words: list[str], *, root: bool = False) -> str:
    if words == [""]:
        return ""
    branches = []
    for first in dict.fromkeys(word[0] for word in words if word):
        atom = re.escape(first)
        if root and first.isalpha():
            atom += "(?:" + "|".join(f"(?<={context}{atom})" for context in _WORD_CONTEXTS) + ")"
        branches.append(atom + _trie([word[1:] for word in words if word[:1] == first]))
    if root:
        return "|".join(branches)
    return "(?:" + "|".join([*branches, "" if "" in words else r"\Z"]) + ")"
