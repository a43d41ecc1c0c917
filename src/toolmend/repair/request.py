"""What the engine needs to know about a request, whichever API it came through."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from toolmend.repair.arguments.schema import Schema
from toolmend.repair.options import Options

NAMESPACE = "functions."


def _folded(name: str) -> str:
    return name.replace("-", "").replace("_", "").casefold()


def _is_member(member: str, name: str) -> bool:
    """Whether the rest of the name is a namespace. In `delete_branch` it is the verb."""
    if name.endswith((f"__{member}", f".{member}")):
        return True
    # A class and its method, as in `Abacus_eval_sum`.
    owner, _, method = name.partition("_")
    return method == member and "_" in method and method.islower() and owner[:1].isupper()


def _only(names: set[str]) -> str | None:
    return next(iter(names)) if len(names) == 1 else None


class Toolset:
    """The tools that a repair may target."""

    def __init__(
        self,
        parameters: Mapping[str, object],
        off_limits: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.parameters = parameters  # each tool's JSON Schema, as the client sent it
        self.names = frozenset(parameters)
        self.off_limits = frozenset(off_limits)  # built-in and withdrawn tools
        self.aliases = aliases or {}  # other spellings that a server shows, such as `ns.name`
        self.spellings = {name: name for name in self.names} | {
            alias: name for alias, name in self.aliases.items() if alias not in self.names
        }
        self.initials = frozenset(spelling[:1] for spelling in self.spellings)

    def schema(self, name: str) -> Schema:
        return Schema(self.parameters.get(self.spellings.get(name, name)))

    def has_prefix(self, text: str) -> bool:
        return any(spelling.startswith(text) for spelling in self.spellings)

    def resolve(self, written: str) -> str | None:
        """The declared tool that a name means, if there is exactly one."""
        plain = written.removeprefix(NAMESPACE)
        if tool := self.spellings.get(written) or self.spellings.get(plain):
            return tool
        return None if plain in self.off_limits else _only(self._alike(plain))

    def ending_with(self, written: str) -> str | None:
        """The one tool that a name would be with a namespace. Its arguments must confirm that."""
        plain = written.removeprefix(NAMESPACE)
        if plain in self.off_limits or self._alike(plain):
            return None
        tool = _only(self._prefixed(plain))
        spellings = (spelling for spelling, name in self.spellings.items() if name == tool)
        return tool if any(_is_member(plain, spelling) for spelling in spellings) else None

    def is_new(self, written: str) -> bool:
        """Whether a name is neither a tool that is off limits, nor as good as several tools'."""
        plain = written.removeprefix(NAMESPACE)
        return bool(plain) and plain not in self.off_limits and not self._alike(plain)

    def is_ambiguous(self, written: str) -> bool:
        return len(self._prefixed(written.removeprefix(NAMESPACE))) > 1

    def _alike(self, name: str) -> set[str]:
        return self._by_folded_name.get(_folded(name), set())

    def _prefixed(self, name: str) -> set[str]:
        endings = (f"_{name}", f".{name}")
        known = (*self.spellings, *self.off_limits) if name else ()
        return {self.spellings.get(other, other) for other in known if other.endswith(endings)}

    @cached_property
    def _by_folded_name(self) -> dict[str, set[str]]:
        groups: dict[str, set[str]] = {}
        for spelling, name in self.spellings.items():
            groups.setdefault(_folded(spelling), set()).add(name)
        return groups


@dataclass(frozen=True)
class History:
    """The conversation's tool results, and the ids of its calls."""

    results: Sequence[str] = ()
    call_ids: Sequence[str] = ()


@dataclass(slots=True, kw_only=True)
class Request:
    tools: Toolset
    forbids_calls: bool = False
    forces_call: bool = False
    named_choice: bool = False
    allowed: frozenset[str] | None = None  # the tools that the choice narrows to
    parallel: bool = True
    wants_json: bool = False  # or any other form that the server holds the output to
    prefill: str = ""  # the start of the answer, which the client wrote
    token_limit: int | None = None
    choices: int = 1
    streamed: bool = False
    history: Callable[[], History] = History  # read only when there is a run to judge
    recovering: bool = False  # a failed attempt will be retried, so it is held back too
    taught_tags: bool = False  # our prompt taught `<tool_call>`, so no server's parser reads it

    def is_repairable(self, options: Options) -> bool:
        return not self.forbids_calls and bool(self.tools.names or options.repair_undeclared)

    def narrow(self, options: Options) -> Options:
        """The options for this request: where no call may be made, none is mended either."""
        if self.is_repairable(options):
            return options
        return replace(options, repair=frozenset(options.repair) - {"structured"})
