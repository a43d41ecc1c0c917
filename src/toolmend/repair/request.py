"""What the engine needs to know about a request, whichever API it came through."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from toolmend.repair.options import Options
from toolmend.repair.schema import Schema

NAMESPACE = "functions."
# What is left of a marker after a name, as in `get_time<|channel|>commentary`.
_MARKER_REMAINS = re.compile(r"[<\[({>\s\"'].*|:\d+\Z", re.DOTALL)
_LEADING_REMAINS = re.compile(r"(?:\s|<[^<>=]*>|\[[A-Z_]+\]|<?function=|to=|[\"'])*")


def _folded(name: str) -> str:
    return name.replace("-", "").replace("_", "").casefold()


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
        self.initials = frozenset(name[:1] for name in self.names)

    def schema(self, name: str) -> Schema:
        return Schema(self.parameters.get(name))

    def has_prefix(self, text: str) -> bool:
        return any(name.startswith(text) for name in self.names)

    def resolve(self, written: str) -> str | None:
        """The declared tool that a name means, if there is exactly one."""
        plain = written.removeprefix(NAMESPACE)
        for name in (written, plain):
            if name in self.names:
                return name
            if name in self.aliases:
                return self.aliases[name]
        if plain in self.off_limits:
            return None
        matches = self._by_folded_name.get(_folded(plain), [])
        return matches[0] if len(matches) == 1 else None

    def resolve_soiled(self, written: str) -> str | None:
        """`resolve`, for a name that a server's parser left parts of a marker on."""
        return self.resolve(written) or self.resolve(
            _MARKER_REMAINS.sub("", _LEADING_REMAINS.sub("", written, count=1))
        )

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(_folded(name), []).append(name)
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
    wants_json: bool = False
    token_limit: int | None = None
    choices: int = 1
    streamed: bool = False
    history: Callable[[], History] = History  # read only when there is a run to judge
    recovering: bool = False  # a failed attempt will be retried, so it is held back too

    def is_repairable(self, options: Options) -> bool:
        return not self.forbids_calls and bool(self.tools.names or options.repair_undeclared)

    def narrow(self, options: Options) -> Options:
        """The options for this request: where no call may be made, none is mended either."""
        if self.is_repairable(options):
            return options
        return replace(options, repair=frozenset(options.repair) - {"structured"})
