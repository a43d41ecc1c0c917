"""JSON as a careful client needs it, and the first place where two values differ."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

# Deeper than any tool call, and shallow enough for everything that walks a value recursively.
MAX_DEPTH = 100

Json = dict[str, Any]
Path = tuple[str | int, ...]


class BadJSON(ValueError):
    """The message completes a sentence such as "the arguments have …"."""


class _Pairs(list[tuple[str, Any]]):
    """An object's members, before duplicates are looked for."""


def parse(text: str) -> Any:
    """Like `json.loads`, but a duplicate key or a non-finite number raises BadJSON too."""
    try:
        return _checked(json.loads(text, object_pairs_hook=_Pairs), ())
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        raise BadJSON(f"invalid JSON ({cause} at character {error.pos})") from error
    except RecursionError as error:
        raise BadJSON(f"JSON nested more than {MAX_DEPTH} deep") from error
    except BadJSON:
        raise
    except ValueError as error:
        raise BadJSON("a number with too many digits") from error


def parse_leniently(text: str) -> Any:
    """What an ordinary client would read, for going on after a breach. None if nothing."""
    try:
        return _checked(json.loads(text, parse_constant=str, parse_float=_finite), ())
    except (ValueError, RecursionError):
        return None


def _finite(text: str) -> float | str:
    return float(text) if math.isfinite(float(text)) else text


def _checked(value: Any, path: Path) -> Any:
    if len(path) > MAX_DEPTH:
        raise BadJSON(f"JSON nested more than {MAX_DEPTH} deep")
    if isinstance(value, _Pairs | dict):
        members = {}
        for key, member in value.items() if isinstance(value, dict) else value:
            if key in members:
                raise BadJSON(f"a duplicate key at {spell_path((*path, key))}")
            members[key] = _checked(member, (*path, key))
        return members
    if isinstance(value, list):
        return [_checked(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        raise BadJSON(f"a non-finite number ({json.dumps(value)}) at {spell_path(path)}")
    return value


def spell_path(path: Path) -> str:
    steps = (
        f".{step}" if re.fullmatch(r"[A-Za-z_$][\w$]*", str(step)) else f"[{json.dumps(step)}]"
        for step in path
    )
    return "$" + "".join(steps)


def value_at(value: Any, path: Path) -> Any:
    for step in path:
        value = value[step]
    return value


def shared_start(one: str, other: str) -> int:
    """How many characters two strings have in common at their start."""
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def type_name(value: Any) -> str:
    names = {bool: "boolean", int: "integer", float: "decimal", str: "string", list: "array"}
    return "null" if value is None else names.get(type(value), "object")


@dataclass(frozen=True)
class Difference:
    path: Path
    kind: str  # missing, extra, type, length or value
    expected: Any = None
    received: Any = None

    @property
    def only_mistyped(self) -> bool:
        """The right value in the wrong type, such as "7" for 7, or 7 for "007"."""
        if self.kind != "type":
            return False
        return bool(_untyped(self.expected) == _untyped(self.received))


def _untyped(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if word in ("true", "false", "none"):
        return {"true": True, "false": False, "none": None}[word]
    try:
        return parse(re.sub(r"^0+(?=\d)", "", value.strip()))
    except BadJSON:
        return value


def first_difference(expected: Any, received: Any, path: Path = ()) -> Difference | None:
    """Compares value and JSON type, so `true`, `1` and `1.0` all differ. Key order is free."""
    if type(expected) is not type(received):
        return Difference(path, "type", expected, received)
    if isinstance(expected, dict):
        for key, member in expected.items():
            if key not in received:
                return Difference((*path, key), "missing", expected=member)
            if found := first_difference(member, received[key], (*path, key)):
                return found
        for key, member in received.items():
            if key not in expected:
                return Difference((*path, key), "extra", received=member)
        return None
    if isinstance(expected, list):
        if len(expected) != len(received):
            return Difference(path, "length", expected, received)
        for index, pair in enumerate(zip(expected, received, strict=True)):
            if found := first_difference(*pair, (*path, index)):
                return found
        return None
    return None if expected == received else Difference(path, "value", expected, received)
