"""A body as lines that can be read and compared, with the differences marked."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice
from typing import Literal, NamedTuple

_MOST_LINES = 20_000
_LARGEST_JSON = 16 * 1024 * 1024
_DEEPEST = 40  # levels of indentation
_MOST_COMPARED = 4000  # lines that differ on one side, since comparing takes quadratic time
_CONTEXT = 2  # unchanged lines that stay in view beside a change
_MOST_UNFOLDED = 12
_MORE = "… the rest is in the trace's file"

Change = Literal["same", "removed", "added"]


class Passage(NamedTuple):
    change: Change
    lines: list[str]
    is_folded: bool


def outline(body: bytes) -> list[str]:
    """JSON has a line for each value, and for each line of a text. Anything else stays as it is."""
    if len(body) <= _LARGEST_JSON:
        try:
            return bounded(_lines(json.loads(body), "", 0))
        except (ValueError, RecursionError):
            pass
    return raw_lines(body)


def raw_lines(body: bytes) -> list[str]:
    text = body.decode(errors="backslashreplace").rstrip("\n")
    return bounded(iter(text.split("\n", _MOST_LINES)))


def bounded(lines: Iterator[str]) -> list[str]:
    kept = list(islice(lines, _MOST_LINES))
    return kept if next(lines, None) is None else [*kept, _MORE]


def unmarked(lines: list[str]) -> list[Passage]:
    return list(_passages("same", lines, _MOST_UNFOLDED // 2, _MOST_UNFOLDED // 2))


def marked(before: list[str], after: list[str]) -> list[Passage]:
    """All lines of both. Without the added ones it is `before`; without the removed, `after`."""
    passages: list[Passage] = []
    runs = [(change, lines) for change, lines in _runs(before, after) if lines]
    for position, (change, lines) in enumerate(runs):
        if change == "same":
            first, last = _CONTEXT * (position > 0), _CONTEXT * (position < len(runs) - 1)
            passages += _passages(change, lines, first, last)
        else:
            passages += _passages(change, lines, _MOST_UNFOLDED // 2, _CONTEXT)
    return passages


def _lines(value: object, label: str, depth: int) -> Iterator[str]:
    indent = "  " * min(depth, _DEEPEST)
    if isinstance(value, dict | list) and value:
        if label:
            yield indent + label
        # With no numbers on a list's items, one that is added does not change the later ones.
        items = value.items() if isinstance(value, dict) else ((None, item) for item in value)
        for key, item in items:
            yield from _lines(item, "-" if key is None else f"{key}:", depth + bool(label))
    elif isinstance(value, str) and "\n" in value:
        yield indent + label
        yield from (f"{indent}  │ {line}" for line in value.split("\n"))
    else:
        shown = f'"{value}"' if isinstance(value, str) else json.dumps(value)
        yield f"{indent}{label} {shown}"


def _runs(before: list[str], after: list[str]) -> Iterator[tuple[Change, list[str]]]:
    start = _shared_start(before, after)
    end = _shared_start(before[start:][::-1], after[start:][::-1])
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    yield "same", before[:start]
    if max(len(old), len(new)) > _MOST_COMPARED:
        yield "removed", old
        yield "added", new
    else:
        for kind, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
            yield ("same" if kind == "equal" else "removed"), old[a:b]
            yield "added", [] if kind == "equal" else new[c:d]
    yield "same", before[len(before) - end :]


def _shared_start(one: list[str], other: list[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _passages(change: Change, lines: list[str], first: int, last: int) -> Iterator[Passage]:
    """Of a long run, only the `first` and `last` lines stay in view."""
    if len(lines) <= first + last + _CONTEXT + 1:
        yield Passage(change, lines, False)
        return
    end = len(lines) - last
    parts = ((lines[:first], False), (lines[first:end], True), (lines[end:], False))
    yield from (Passage(change, part, is_folded) for part, is_folded in parts if part)
