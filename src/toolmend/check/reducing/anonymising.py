"""Replaces the user's words in a request, so that it can be shared and still fails."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from toolmend.check.judging.strict_json import Json, Path, value_at
from toolmend.check.reducing.shrinking import holds_arguments, reduce_in_halves

PLACEHOLDER = "text"

# The strings under these keys are the protocol's, or name the fault itself.
_KEPT = frozenset(
    {"model", "role", "type", "name", "namespace", "tool_name", "status", "tool_choice", "include"}
    | {"id", "call_id", "tool_call_id", "tool_use_id", "media_type", "detail", "syntax", "keep"}
    | {"$schema", "$ref", "required", "format", "pattern", "effort", "reasoning_effort", "summary"}
    | {"think", "display", "verbosity", "keep_alive"}
)
_FREE_VALUES = ("default", "const", "enum", "examples", "metadata")
_PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
# Escapes and JSON's own words stay, so that arguments remain as valid or as broken as they were.
_SCRAMBLED = re.compile(r'(\\["\\/bfnrt]|(?<=[:,\[ ])(?:true|false|null)(?=[,}\]]))|(\\u\w{4}|\w)')


class Anonymiser:
    """`anonymous` is safe to share at any point, so an exception from `fails` may stop the work."""

    def __init__(self, request: Json, fails: Callable[[Json], bool]) -> None:
        self._request = request
        self._fails = fails
        self._texts = dict(_user_texts(request, ()))
        self._settled: dict[Path, str] = {}
        self.words_kept: list[Path] = []  # where the failure needs some of the user's words

    @property
    def anonymous(self) -> Json:
        return self._with(
            {path: _scrambled(text) for path, text in self._texts.items()} | self._settled
        )

    def anonymise(self) -> None:
        for replace in (_placeholder, lambda path, text: _scrambled(text)):
            self._replace_unsettled(replace)
        for path in self._unsettled():
            self._keep_needed_words(path)

    def _unsettled(self) -> list[Path]:
        return [path for path in self._texts if path not in self._settled]

    def _replace_unsettled(self, replace: Callable[[Path, str], str]) -> None:
        def attempt(paths: Sequence[Path]) -> bool:
            replaced = self._settled | {path: replace(path, self._texts[path]) for path in paths}
            if holds := self._fails(self._with(replaced)):
                self._settled = replaced
            return holds

        reduce_in_halves(self._unsettled(), attempt)

    def _keep_needed_words(self, path: Path) -> None:
        words = dict(enumerate(re.findall(r"\S+\s*|\s+", self._texts[path])))

        def attempt(numbers: Sequence[int]) -> bool:
            left = "".join(words[number] for number in sorted(words.keys() - set(numbers)))
            if holds := self._fails(self._with(self._settled | {path: left})):
                for number in numbers:
                    del words[number]
            return holds

        reduce_in_halves(list(words), attempt)
        self._settled[path] = "".join(words.values())
        self.words_kept.append(path)

    def _with(self, texts: dict[Path, str]) -> Json:
        request = copy.deepcopy(self._request)
        for path, text in texts.items():
            value_at(request, path[:-1])[path[-1]] = text
        return request


def _user_texts(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if not isinstance(value, dict | list):
        return
    is_free = holds_arguments(path) or any(step in _FREE_VALUES for step in path)
    for step, member in value.items() if isinstance(value, dict) else enumerate(value):
        key = step if isinstance(value, dict) else path[-1]
        is_speaker = key == "name" and "role" in value
        if not isinstance(member, str):
            yield from _user_texts(member, (*path, step))
        elif member.strip() and (is_free or is_speaker or key not in _KEPT):
            yield (*path, step), member


def _placeholder(path: Path, text: str) -> str:
    if path[-1] == "arguments":
        return "{}"
    if path[-2:] == ("source", "data") or "images" in path:
        return _PIXEL
    return f"data:image/png;base64,{_PIXEL}" if text.startswith("data:image/") else PLACEHOLDER


def _scrambled(text: str) -> str:
    """The same length and punctuation, with no letter or digit of the user's."""
    return _SCRAMBLED.sub(lambda found: found[1] or ("1" if found[2].isdigit() else "x"), text)
