"""Check arguments against a tool's JSON Schema, in bounded time and memory.

A validator that explains a failure under a recursive `anyOf` does exponential work, and one that
cannot compile a keyword checks nothing. So the keywords that combine schemas are walked here, each
pair of schema and value once, and every other keyword is given to the library by itself. Whatever
cannot be checked counts as valid.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import jsonschema_rs

from toolmend.repair.arguments.schema import Schema, list_under, referenced, required_keys
from toolmend.repair.arguments.validity import members_of
from toolmend.wire.jsonio import Object

_MOST_STEPS = 100_000
# These look no deeper than a container's keys or length.
_SHALLOW = (
    *("type", "required", "dependentRequired", "minProperties", "maxProperties"),
    *("minItems", "maxItems", "minLength", "maxLength", "pattern"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
)
_DEEP = ("enum", "const", "uniqueItems")
# All that is checked exactly, or says nothing about validity. `oneOf` is only read as `anyOf`.
_UNDERSTOOD = frozenset(
    {*_SHALLOW, *_DEEP, "$ref", "allOf", "anyOf", "if", "then", "else"}
    | {"properties", "additionalProperties", "items", "prefixItems"}
    | {"title", "description", "examples", "default", "$comment", "$defs", "definitions"}
)
_Problem = tuple[tuple[str | int, ...], str]  # where in the value, and what


class _Result(NamedTuple):
    problem: _Problem | None
    is_guess: bool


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
        self._results: dict[tuple[int, int], _Result] = {}
        self._validators: dict[tuple[int, str], jsonschema_rs.Draft202012Validator | None] = {}
        self._outermost: dict[int, Object] = {}  # each object's first schema, for its defaults
        self._guesses = 0  # how often something has passed without being checked

    def check(self, value: Any, schema: object) -> _Problem | None:
        if schema is False:
            return (), "nothing is allowed here"
        if not isinstance(schema, dict):
            return None
        key = (id(value), id(schema))
        if key not in self._results:
            if len(self._results) > _MOST_STEPS:
                raise _TooMuchWork
            self._results[key] = _Result(None, is_guess=True)  # what a cycle of references sees
            guesses = self._guesses
            problem = next(filter(None, self._problems(value, schema)), None)
            if problem and _is_excused(value, schema):
                problem = None
                self._guesses += 1
            self._results[key] = _Result(problem, is_guess=self._guesses > guesses)
        elif self._results[key].is_guess:
            self._guesses += 1
        return self._results[key].problem

    def _problems(self, value: Any, schema: Object) -> Iterator[_Problem | None]:
        if isinstance(value, dict):
            self._outermost.setdefault(id(value), schema)
        target = referenced(self._root, schema)
        if not schema.keys() <= _UNDERSTOOD or ("$ref" in schema and target is None):
            self._guesses += 1
        for keyword in (*_SHALLOW, *_DEEP):
            if keyword in schema:
                yield self._check_keyword(value, schema, keyword)
        for part in (target, *list_under(schema, "allOf")):
            yield self.check(value, part)
        for keyword in ("anyOf", "oneOf"):
            yield self._check_any(value, list_under(schema, keyword))
        if "if" in schema:
            yield self._check_condition(value, schema)
        for step, member, part in members_of(value, schema):
            if problem := self.check(member, part):
                yield (step, *problem[0]), problem[1]

    def _check_condition(self, value: Any, schema: Object) -> _Problem | None:
        """A condition that passed unchecked may be false, so then either branch will do."""
        guesses = self._guesses
        if self.check(value, schema["if"]):
            return self.check(value, schema.get("else"))
        if self._guesses > guesses:
            return self._check_any(value, [schema.get("then"), schema.get("else")])
        return self.check(value, schema.get("then"))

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
        given = _hollow(value) if keyword in _SHALLOW else value
        if keyword == "required" and isinstance(value, dict):
            given |= dict.fromkeys(self._left_to_default(value, schema))
        with suppress(ValueError):  # a number or a string that the library cannot take
            if (validator := self._validators[key]) is not None:
                error = None if validator.is_valid(given) else next(validator.iter_errors(given))
                return ((), error.message) if error else None
        self._guesses += 1
        return None

    def _left_to_default(self, value: Object, schema: Object) -> list[str]:
        """Clients fill these in, though the schema that they send calls them required."""
        described = Schema(self._root, [schema, self._outermost[id(value)]])
        keys = required_keys(schema)
        left = [key for key in keys if key not in value and described.member(key).has_default]
        self._guesses += len(left)
        return left


def _is_excused(value: object, schema: Object) -> bool:
    """A schema's own default is valid whatever else it says, as in `x: str = None`."""
    if value is None and schema.get("nullable") is True:
        return True
    default = schema.get("default")
    return "default" in schema and type(default) is type(value) and default == value


def _hollow(value: Any) -> Any:
    if isinstance(value, dict):
        return dict.fromkeys(value, "…")
    return ["…"] * len(value) if isinstance(value, list) else value
