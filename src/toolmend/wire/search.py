"""The search tools that a server runs itself, which Messages and Responses both have."""

from collections.abc import Iterable
from dataclasses import dataclass

from toolmend.wire.jsonio import Object, as_text

# A tool's type begins with one of these, and may go on with a version.
SEARCH_KINDS = ("web_search", "web_fetch", "file_search")


@dataclass(frozen=True, slots=True)
class ServerSearch:
    kind: str  # one of SEARCH_KINDS
    is_needed: bool  # it is forced, or the model is left no tool of another kind

    @property
    def notice(self) -> str:
        return (
            f"[Automatic note, not from the model: {self.kind} is unavailable on this server, "
            "so nothing was looked up.]"
        )


def search_kind(tool: Object) -> str:
    """Empty for any other tool, such as a function that is only named like one."""
    return next((kind for kind in SEARCH_KINDS if as_text(tool.get("type")).startswith(kind)), "")


def search_among(usable: Iterable[Object], *, has_functions: bool = False) -> ServerSearch | None:
    """`usable` are the tools that the request's choice leaves the model."""
    kinds = list(map(search_kind, usable))
    first = next(filter(None, kinds), None)
    return ServerSearch(first, all(kinds) and not has_functions) if first else None
