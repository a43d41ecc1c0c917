"""Text from a model, a server or a user, made safe to show."""

import re
import unicodedata

_BEYOND_ASCII = re.compile(r"[^ -~]")
# Control and format characters (which can reorder text), line breaks, and what no encoding takes.
_UNPRINTABLE = ("Cc", "Cf", "Zl", "Zp", "Cs")


def printable(text: object, keep: str = "") -> str:
    """The text with each control character, other than those in `keep`, spelt as an escape."""

    def spell(match: re.Match[str]) -> str:
        char = match.group()
        unsafe = unicodedata.category(char) in _UNPRINTABLE or char in "\ufffe\uffff"
        return char.encode("unicode_escape").decode() if unsafe and char not in keep else char

    return _BEYOND_ASCII.sub(spell, str(text))
