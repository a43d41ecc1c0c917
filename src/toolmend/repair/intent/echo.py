"""Whether a block stands in a tool result, so that the model only repeats what it was shown."""

import html
import re
from collections.abc import Sequence

_HEAD = 256  # as much of a block as the quick test reads
_WORD = re.compile(r"(?<![\\\w&])[A-Za-z]{3,}")
_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|([nrt]))?")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", None: ""}
# What tools put before each line: its number, perhaps after a path, or a diff's or a quote's mark.
_LINE_PREFIXES = re.compile(
    r"^(?:[ \t]*+(?:(?:\S{1,256}?[:-]|L|Line )??\d{1,9}+ ?[\t→:|│-]|[+>-]))++", re.MULTILINE
)


def is_echo(blocks: Sequence[str], results: Sequence[str]) -> bool:
    """Also where the result has the block with its lines numbered, or escaped as JSON or HTML."""
    plain_results: dict[int, str] = {}
    for block in blocks:
        words, plain_block = set(_WORD.findall(block, 0, _HEAD)), None
        for index, result in enumerate(results):
            if not all(word in result for word in words):
                continue
            if block in result:
                return True
            plain_block = plain_block or _plain(block)
            if index not in plain_results:
                plain_results[index] = _plain(result)
            if plain_block in plain_results[index]:
                return True
    return False


def _plain(text: str) -> str:
    """What is left without escapes, line prefixes and whitespace."""
    text = _ESCAPE.sub(lambda e: chr(int(e[1], 16)) if e[1] else _ESCAPED[e[2]], text)
    whole_characters = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return "".join(html.unescape(_LINE_PREFIXES.sub("", whole_characters)).split())
