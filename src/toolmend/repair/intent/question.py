"""Whether the model asks the user something, and so waits for the user's answer."""

import re
import unicodedata

from toolmend.repair.formats.markers import STOP_TOKEN

TAIL = 512  # as much of a text's end as `ends_in_question` reads

# Greek's mark is typed as a semicolon. Armenian's stands on a word inside the sentence.
_MARK = (
    r"[?\u037e\u061f\u1367\u1945\u203d\u2047-\u2049\u2753\u2754\u2cfa\u2cfb\u2e2e\ua60f\ua6f7"
    r"\ufe16\ufe56\uff1f\U00011143]|[\u0386-\u03ce];|\u055e[\w ,]{0,200}[\u0589:]?"
)
_ANY_MARK = re.compile(_MARK)
_LAST_MARK = re.compile(rf"(?:{_MARK})\Z")
_CHOICES = re.compile(r"[(\[]\w{1,12}(?: ?/ ?\w{1,12})+[)\]]:?")  # as in "Go on? (y/n)"
_CLOSING_TAG = re.compile(r"</(?:b|i|em|strong|p)>")
_DECORATION = "\"'*_~`)!」』\uff09\uff01"
_DECORATING_CATEGORIES = ("Pi", "Pf", "So", "Sk", "Mn", "Cf")  # quotes, emoji and their modifiers


def has_question(text: str) -> bool:
    return _ANY_MARK.search(text) is not None


def ends_in_question(text: str) -> bool:
    """Only quotes, emphasis, emoji, space, choices or a stop token may follow the mark."""
    tail = text[-TAIL:]
    for ignored in (STOP_TOKEN.exact, _CHOICES, _CLOSING_TAG):
        tail = ignored.sub("", tail)
    end = len(tail)
    while end and _is_decoration(tail[end - 1]):
        end -= 1
    return _LAST_MARK.search(tail, 0, end) is not None


def _is_decoration(char: str) -> bool:
    if char.isspace() or char in _DECORATION:
        return True
    return unicodedata.category(char) in _DECORATING_CATEGORIES and not has_question(char)
