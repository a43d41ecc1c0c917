"""Check arguments against a tool's JSON Schema, in bounded time and memory.

A validator that explains a failure under a recursive `anyOf` does exponential work, and one that
cannot compile a keyword checks nothing. So the keywords that combine schemas are walked here, each
pair of schema and value once, and every other keyword is given to the library by itself. Whatever
cannot be checked counts as valid.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jsonschema_rs

from toolmend.repair.schema import list_under, referenced
from toolmend.wire.jsonio import Object, as_object

_MOST_STEPS = 100_000
# These look no deeper than a container's keys or length.
_SHALLOW = (
    *("type", "required", "dependentRequired", "minProperties", "maxProperties"),
    *("minItems", "maxItems", "minLength", "maxLength", "pattern"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
)
_DEEP = ("enum", "const", "uniqueItems")
_Problem = tuple[tuple[str | int, ...], str]  # where in the value, and what


class _TooMuchWork(Exception):
    pass


def schema_problem(arguments: Object, schema: object) -> str:
    """The first thing that is wrong with the arguments, or "" if nothing is."""
    try:
        problem = _Validation(schema).check(arguments, schema)
    except (_TooMuchWork, RecursionError):
        return ""
    if problem is None:
        return ""
    path, text = problem
    return f"at {'/'.join(map(str, path))}, {text}" if path else text


class _Validation:
    def __init__(self, root: object) -> None:
        self._root = root
        self._results: dict[tuple[int, int], _Problem | None] = {}
        self._validators: dict[tuple[int, str], jsonschema_rs.Draft202012Validator | None] = {}

    def check(self, value: Any, schema: object) -> _Problem | None:
        if schema is False:
            return (), "nothing is allowed here"
        if not isinstance(schema, dict) or (value is None and schema.get("nullable") is True):
            return None
        key = (id(value), id(schema))
        if key not in self._results:
            if len(self._results) > _MOST_STEPS:
                raise _TooMuchWork
            self._results[key] = None  # what a cycle of references sees
            self._results[key] = next(filter(None, self._problems(value, schema)), None)
        return self._results[key]

    def _problems(self, value: Any, schema: Object) -> Iterator[_Problem | None]:
        for keyword in (*_SHALLOW, *_DEEP):
            if keyword in schema:
                yield self._check_keyword(value, schema, keyword)
        for part in (referenced(self._root, schema), *list_under(schema, "allOf")):
            yield self.check(value, part)
        for keyword in ("anyOf", "oneOf"):
            yield self._check_any(value, list_under(schema, keyword))
        if "if" in schema:
            yield self.check(
                value, schema.get("else" if self.check(value, schema["if"]) else "then")
            )
        for step, member, part in _members(value, schema):
            if problem := self.check(member, part):
                yield (step, *problem[0]), problem[1]

    def _check_any(self, value: Any, options: list[Any]) -> _Problem | None:
        """The problem of the option that the value got furthest with."""
        problems = []
        for option in options:
            if (problem := self.check(value, option)) is None:
                return None
            problems.append(problem)
        return max(problems, key=lambda problem: len(problem[0]), default=None)

    def _check_keyword(self, value: Any, schema: Object, keyword: str) -> _Problem | None:
        key = (id(schema), keyword)
        if key not in self._validators:
            self._validators[key] = None
            with suppress(ValueError, TypeError):
                self._validators[key] = jsonschema_rs.Draft202012Validator(
                    {keyword: schema[keyword]}
                )
        if (validator := self._validators[key]) is None:
            return None
        given = _hollow(value) if keyword in _SHALLOW else value
        with suppress(ValueError):  # a number or a string that the library cannot take
            if not validator.is_valid(given):
                return (), next(iter(validator.iter_errors(given))).message
        return None


def _hollow(value: Any) -> Any:
    if isinstance(value, dict):
        return dict.fromkeys(value, "…")
    return ["…"] * len(value) if isinstance(value, list) else value


def _members(value: Any, schema: Object) -> Iterator[tuple[str | int, Any, object]]:
    """Each member of the value, with its key and the schema that applies to it."""
    if isinstance(value, list):
        leading = list_under(schema, "prefixItems") or list_under(schema, "items")
        for index, item in enumerate(value):
            yield index, item, leading[index] if index < len(leading) else schema.get("items")
    elif isinstance(value, dict):
        properties = as_object(schema.get("properties"))
        # Which keys the patterns cover is not worked out, so none counts as additional.
        other = None if schema.get("patternProperties") else schema.get("additionalProperties")
        for key, member in value.items():
            yield key, member, properties.get(key, other)
