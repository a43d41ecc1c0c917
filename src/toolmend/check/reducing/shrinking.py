"""Shrinks a request that a server refuses, and names what is left as the fault."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from toolmend.check.judging.strict_json import Json, Path, spell_path, value_at
from toolmend.check.reducing.bisection import Culprit

Item = TypeVar("Item")

_SCHEMA_KEYS = ("parameters", "input_schema", "schema")
_ARGUMENT_KEYS = ("input", "arguments")
# Without these a request is malformed, which a server with one error for all would refuse too.
_STRUCTURE = frozenset(
    {"role", "type", "name", "id", "call_id", "tool_call_id", "tool_use_id", "function", "tools"}
    | {"content", "text", "output", "source", "data", "media_type", "image_url", "url"}
    | {*_SCHEMA_KEYS, *_ARGUMENT_KEYS}
)
_INSTRUCTION_FIELDS = ("system", "instructions")
_CALLING_KINDS = ("assistant", "function_call", "custom_tool_call")
_MOST_NAMED = 3


def holds_arguments(path: Path) -> bool:
    """Whether the value is, or is inside, the arguments of an earlier call."""
    return path[:1] != ("tools",) and any(step in _ARGUMENT_KEYS for step in path[1:])


def reduce_in_halves(items: Sequence[Item], attempt: Callable[[Sequence[Item]], bool]) -> None:
    """Attempts all the items at once, and where that fails each half, down to single ones."""
    if items and not attempt(items) and len(items) > 1:
        middle = len(items) // 2
        reduce_in_halves(items[middle:], attempt)
        reduce_in_halves(items[:middle], attempt)


class Shrinker:
    """`smallest` always fails, so an exception from `fails` may stop the work at any point.

    Parts are only marked as removed, so that those which stay keep their original paths.
    """

    def __init__(self, request: Json, conversation_key: str, fails: Callable[[Json], bool]) -> None:
        self._request = request
        self._key = conversation_key
        self._fails = fails
        self._removed: set[Path] = set()
        self._fixed: set[Path] = set()  # neither removed nor looked into
        self._last_message: Path | None = None
        self._last_is_innocent = False

    @property
    def smallest(self) -> Json:
        return dict(_without(self._request, (), self._removed))

    def shrink(self, plain: Json) -> None:
        """`plain` has a harmless value for some fields, which clears them if the failure stays."""
        self._fixed = {("model",), ("stream",)}
        if "tools" in self._request:
            self._remove([("tools",)])
        for key, value in plain.items():
            if key in self.smallest and self._fails(self.smallest | {key: value}):
                self._request = self._request | {key: value}
                self._fixed.add((key,))
        if (self._key,) not in self._fixed and isinstance(self._request[self._key], list):
            self._cut_conversation()
        removed_before = -1
        while removed_before < len(self._removed):
            removed_before = len(self._removed)
            self._remove_level_by_level()
        if self._last_message:
            self._try_another_ending(plain[self._key])

    def _try_another_ending(self, plain_messages: list[Json]) -> None:
        """A server may take a bad call as the last message, and refuse it before any other."""
        *earlier, _ = self.smallest[self._key]
        if earlier and _kind(earlier[-1]) in _CALLING_KINDS:
            other = self.smallest | {self._key: [*earlier, *plain_messages]}
            self._last_is_innocent = self._fails(other)

    def _cut_conversation(self) -> None:
        """Finds the first message that the server refuses, and keeps it as the last.

        Removing messages at will could make a new fault, such as two user messages in a row.
        """
        count = len(self._request[self._key])

        def later(kept: int) -> list[Path]:
            return [(self._key, index) for index in range(kept, count)]

        kept = 1 + bisect_left(range(1, count), True, key=lambda kept: self._remove(later(kept)))
        self._last_message = (self._key, kept - 1) if count else None

    def _remove_level_by_level(self) -> None:
        pending: deque[Path] = deque([()])
        while pending:
            path = pending.popleft()
            optional = [part for part in self._parts(path) if self._is_optional(part)]
            reduce_in_halves(optional, self._remove)
            pending += [part for part in self._parts(path) if part not in self._fixed]

    def _remove(self, paths: Sequence[Path]) -> bool:
        holder = paths[0][:-1]
        empties_a_list = isinstance(paths[0][-1], int) and set(self._parts(holder)) <= set(paths)
        if empties_a_list and not self._is_free_form(holder):
            return False
        removed = self._removed | set(paths)
        if not self._fails(_without(self._request, (), removed)):
            return False
        self._removed = removed
        return True

    def _parts(self, path: Path) -> list[Path]:
        value = value_at(self._request, path)
        if not isinstance(value, dict | list):
            return []
        steps = value if isinstance(value, dict) else range(len(value))
        return [part for step in steps if (part := (*path, step)) not in self._removed]

    def _is_optional(self, path: Path) -> bool:
        if path in self._fixed or path in ((self._key,), self._last_message):
            return False
        return len(path) == 1 or path[-1] not in _STRUCTURE or self._is_free_form(path[:-1])

    def _is_free_form(self, path: Path) -> bool:
        return holds_arguments(path) or any(step in _SCHEMA_KEYS for step in path)

    def _leaves(self, path: Path) -> Iterator[Path]:
        parts = self._parts(path)
        if not parts:
            yield path
        for part in parts:
            yield from self._leaves(part)

    def at_fault(self) -> list[str]:
        """The message, the tools and the fields that the failure needs."""
        left = [str(path[0]) for path in self._parts(()) if path not in self._fixed]
        named = []
        if self._last_message:
            named.append(self._name_messages())
        if "tools" in left:
            named += [self._name_tool(path) for path in self._parts(("tools",))[:_MOST_NAMED]]
        told = (self._key, "tools", *(_INSTRUCTION_FIELDS if self._last_message else ()))
        named += [f"field `{key}`" for key in left if key not in told][:_MOST_NAMED]
        if named:
            return named
        return ["any tool" if "tools" in self.smallest else "even the plainest request"]

    def _name_messages(self) -> str:
        def name(index: int) -> str:
            kind = _kind(self._request[self._key][index])
            return spell_path((self._key, index)) + (f" ({kind})" if kind else "")

        left = [int(path[-1]) for path in self._parts((self._key,))]
        if self._last_is_innocent:
            return f"message {name(left[-2])}"
        # What came before it in the user's request explains more than what happens to be left.
        return f"message {name(left[-1])}" + (f" after {name(left[-1] - 1)}" if left[1:] else "")

    def _name_tool(self, path: Path) -> str:
        # The keyword at fault is the deepest one that is left, and rarely a mere `type`.
        leaf = max(
            self._leaves(path),
            key=lambda leaf: (leaf[-1] not in _STRUCTURE, self._is_free_form(leaf), len(leaf)),
        )
        start = next((at for at, step in enumerate(leaf) if step in _SCHEMA_KEYS), len(leaf))
        name = "?"
        for end in range(len(path), start + 1):
            if isinstance(holder := value_at(self._request, leaf[:end]), dict):
                name = str(holder.get("name") or (holder.get("type") if name == "?" else name))
        inside = list(leaf[start + 1 :])
        while inside and isinstance(inside[-1], int):
            inside.pop()
        if inside[-2:-1] == ["properties"]:
            return f"the schema at {spell_path(tuple(inside))} of tool `{name}`"
        if inside:
            return str(Culprit(name, str(inside[-1]), spell_path(tuple(inside[:-1]))))
        if leaf[-1] in _STRUCTURE or isinstance(leaf[-1], int):
            return f"tool `{name}`"
        return f"field `{leaf[-1]}` of tool `{name}`"


def _kind(message: Any) -> Any:
    return isinstance(message, dict) and (message.get("role") or message.get("type"))


def _without(value: Any, path: Path, removed: set[Path]) -> Any:
    if not isinstance(value, dict | list):
        return value
    members = value.items() if isinstance(value, dict) else enumerate(value)
    kept = {
        step: _without(member, (*path, step), removed)
        for step, member in members
        if (*path, step) not in removed
    }
    return kept if isinstance(value, dict) else list(kept.values())
