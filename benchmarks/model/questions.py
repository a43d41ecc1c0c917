"""A seeded sample of the Berkeley Function Calling Leaderboard's questions, and their scoring.

The questions and answers are its authors' (Apache-2.0), and are read from the `bfcl-eval` wheel.
"""

from __future__ import annotations

import json
import random
import zipfile
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from benchmarks.model.chat import (
    Call,
    Endpoint,
    NoReplyError,
    Object,
    Result,
    Verdict,
    calls_in,
    failed,
    function_tool,
)

_NEEDS_NO_CALL = "irrelevance"
CATEGORIES = ("simple_python", "multiple", "parallel", _NEEDS_NO_CALL)
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_MAY_BE_LEFT_OUT = ""  # among an argument's accepted values
_IGNORED_IN_STRINGS = str.maketrans("'", '"', " ,./-_*^")  # as the leaderboard compares them


@dataclass(frozen=True)
class Question:
    id: str
    messages: list[Object]
    functions: list[Object]
    answer: list[Object]  # each call as {name: {argument: [accepted values]}}

    @property
    def tools(self) -> list[Object]:
        return [
            function_tool(each | {"parameters": _json_schema(each["parameters"])})
            for each in self.functions
        ]

    def put_to(self, endpoint: Endpoint) -> Result:
        try:
            reply = endpoint.reply_to(self.messages, self.tools)
        except NoReplyError as error:
            return failed(self.messages, error)
        return Result(self.verdict_on(calls_in(reply)), [*self.messages, reply])

    def verdict_on(self, calls: list[Call]) -> Verdict:
        if not self.answer:
            return Verdict.UNWANTED if calls else Verdict.RIGHT
        if not self._are_all_wanted(calls, self.answer):
            return Verdict.WRONG
        return Verdict.RIGHT if len(calls) == len(self.answer) else Verdict.MISSING

    def _are_all_wanted(self, calls: list[Call], wanted: list[Object]) -> bool:
        """In any order, and each wanted call at most once."""
        return not calls or any(
            self._are_all_wanted(calls[1:], wanted[:place] + wanted[place + 1 :])
            for place, each in enumerate(wanted)
            if self._matches(calls[0], each)
        )

    def _matches(self, call: Call, wanted: Object) -> bool:
        if call.name not in wanted or not _is_accepted(call.arguments, wanted[call.name]):
            return False
        schema = next(each["parameters"] for each in self.functions if each["name"] == call.name)
        return all(key in call.arguments for key in schema.get("required", []))


def sample(wheel: Path, seed: int, count: int) -> list[Question]:
    """The categories take turns, so a larger count only adds questions at the end."""
    columns = []
    with zipfile.ZipFile(wheel) as archive:
        for category in CATEGORIES:
            questions = sorted(_load(archive, category), key=_size_and_id)
            short = questions[: len(questions) // 3]  # a CPU reads the others too slowly
            random.Random(f"{seed} {category.removesuffix('_python')}").shuffle(short)
            columns.append(short)
    return list(islice(chain.from_iterable(zip(*columns, strict=False)), count))


def _size_and_id(question: Question) -> tuple[int, str]:
    return len(json.dumps([question.messages, question.functions])), question.id


def _load(archive: zipfile.ZipFile, category: str) -> list[Question]:
    def rows(folder: str) -> list[Object]:
        lines = archive.read(f"bfcl_eval/data/{folder}BFCL_v4_{category}.json").splitlines()
        return [json.loads(line) for line in lines if line]

    answered = [] if category == _NEEDS_NO_CALL else rows("possible_answer/")
    answers = {row["id"]: row["ground_truth"] for row in answered}
    return [
        Question(row["id"], row["question"][0], row["function"], answers.get(row["id"], []))
        for row in rows("")
    ]


def _json_schema(node: Object) -> Object:
    """The leaderboard names some types as Python does."""
    schema = dict(node)
    if "type" in node:
        schema["type"] = _JSON_TYPES.get(node["type"], node["type"])
    if "items" in node:
        schema["items"] = _json_schema(node["items"])
    if "properties" in node:
        schema["properties"] = {key: _json_schema(each) for key, each in node["properties"].items()}
    return schema


def _is_accepted(value: Any, wanted: Any) -> bool:
    match wanted:
        case str():
            return isinstance(value, str) and _plain(value) == _plain(wanted)
        case dict():
            return isinstance(value, dict) and _has_accepted_members(value, wanted)
        case list():
            is_alike = isinstance(value, list) and len(value) == len(wanted)
            return is_alike and all(map(_is_accepted, value, wanted))
        case float():
            return type(value) in (int, float) and bool(value == wanted)
    return type(value) is type(wanted) and bool(value == wanted)


def _has_accepted_members(given: Object, wanted: Object) -> bool:
    choices = {key: each if isinstance(each, list) else [each] for key, each in wanted.items()}
    return all(
        any(_is_accepted(value, choice) for choice in choices.get(key, []))
        for key, value in given.items()
    ) and all(key in given or _MAY_BE_LEFT_OUT in each for key, each in choices.items())


def _plain(text: str) -> str:
    return text.lower().translate(_IGNORED_IN_STRINGS)
