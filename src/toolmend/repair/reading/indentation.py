"""A block's indentation is no part of its values."""

import re
from collections.abc import Iterator

from toolmend.repair.arguments.values import Raw, Tree
from toolmend.repair.formats.shape import WrittenCall
from toolmend.repair.reading.errors import Malformed

_INDENTATION = re.compile(r"[ \t]*(?:[-+*] +|\d{1,9}[.)] +)?")
_SHALLOWEST = 2  # a single space comes from the tokenizer


def block_indentation(line: str) -> str:
    """What the lines of a block begin with if it is indented, given its first line's start."""
    is_indented = len(line.expandtabs()) >= _SHALLOWEST and _INDENTATION.fullmatch(line)
    return re.sub(r"\S", " ", line) if is_indented else ""


def has_indented_value(drafts: list[WrittenCall], text: str, indentation: str) -> bool:
    """Whether a value's later lines begin with what may be their own or the whole block's."""
    lines = text.split("\n")[1:] if indentation else []
    if not lines or not all(line.startswith(indentation) for line in lines if line.strip()):
        return False
    # After a line break that was written as an escape, the block's own lines do not go on.
    starts = set(map(_start, lines))
    for value in _strings([draft.arguments for draft in drafts]):
        later = [line for line in value.split("\n")[1:] if line]
        if later and all(line == indentation or _start(line) in starts for line in later):
            return True
    return False


def _start(line: str) -> str:
    return line[: len(line) - len(line.lstrip()) + 1]


def dedented(lines: str, indentation: str) -> str:
    """A value that stands on lines of its own, without the indentation of its tags."""
    rows = lines.split("\n")
    if not all(row.startswith(indentation) for row in rows if row.strip()):
        return lines
    rows = [row.removeprefix(indentation) for row in rows]
    if all(row[0].isspace() for row in rows if row.strip()) and lines.strip():
        raise Malformed  # what is left may be the value's, or a further level of the markup's
    return "\n".join(rows)


def _strings(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            waiting += item.values()
        elif isinstance(item, list):
            waiting += item
        elif isinstance(item, Tree):
            waiting += [child for _, child in item.children]
        elif isinstance(item, Raw):
            yield item.text
        elif isinstance(item, str):
            yield item
