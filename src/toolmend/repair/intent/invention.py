"""Whether prose holds a turn or a result that the model made up. No call may rest on one."""

import re

from toolmend.repair.formats.table import (
    END_OF_TURN,
    MESSAGE_JOINTS,
    OTHER_ROLE,
    OTHERS_TURN,
    RESULT_TAGS,
    TURN_OPENERS,
)
from toolmend.repair.reading.pattern import pattern

_ENDS = (token for token in END_OF_TURN if token not in MESSAGE_JOINTS)
_OPENED = f"({','.join(TURN_OPENERS)}) {OTHER_ROLE}"
_TOKEN = pattern(f"({','.join((*_ENDS, *OTHERS_TURN, _OPENED))},to=assistant)")
_RESULT = pattern(f"({','.join(RESULT_TAGS)})")
_RESULT_CLOSER = pattern(_RESULT.notation.replace("<", "</"))
# These are also ordinary words, so they count only at the start of a line. A role's name is what
# is left of a turn's header when the server strips special tokens.
_LINE = re.compile(
    r"\n(?:Observation:|<result>)|\n(?<=(?s:...))(?:(?:user|assistant)\r?\n|Assistant:)"
)
_OVERLAP, _BATCH, _CONTEXT = 320, 8192, 2
_START = "\n" * _CONTEXT


def is_mention(before: str, after: str) -> bool:
    """Whether a tag between these texts is a word in a sentence, as it is in a tool prompt."""
    return before.endswith(" ") and before[-2:-1].isalnum() and after[:1] in " .,)<"


def _shows_result(text: str) -> bool:
    """The first two characters were judged before, or only stand for the start of the text."""
    for tag in _RESULT.exact.finditer(text, _CONTEXT):
        if not is_mention(
            text[tag.start() - _CONTEXT : tag.start()], text[tag.end() : tag.end() + 1]
        ):
            return True
    closers = _RESULT_CLOSER.exact.finditer(text, _CONTEXT)
    return any(text[closer.start() - 1] != ">" for closer in closers) or bool(_LINE.search(text))


class Inventions:
    """Takes prose that is not in Markdown's code or quotes."""

    def __init__(self) -> None:
        self._text = _START
        self._has_token = self._has_result = False

    @property
    def found(self) -> bool:
        self._search()
        return self._has_token or self._has_result

    def feed(self, text: str) -> None:
        self._text += text
        if len(self._text) > _BATCH:
            self._search()

    def drop_thoughts(self) -> None:
        """Thinking may imagine a result. Tokens still show that the turn had ended."""
        self._search()
        self._text, self._has_result = _START, False

    def _search(self) -> None:
        text, self._text = self._text, self._text[-_OVERLAP:]
        self._has_token |= _TOKEN.exact.search(text) is not None
        self._has_result |= _shows_result(text)
