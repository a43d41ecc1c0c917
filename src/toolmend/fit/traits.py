"""All in a request that may make a server refuse it, and the scopes that are built from that.

A scope says which requests a fact about a server is evidence of. It holds digests and names only,
and none of the conversation.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from toolmend.fit.bodies import digest
from toolmend.fit.features import (
    Feature,
    conversation_features,
    media_kinds,
    own_features,
    own_kinds,
    tool_features,
)
from toolmend.fit.forms import RequestForms
from toolmend.wire.chat.content import leading_systems
from toolmend.wire.jsonio import Object

_MOST_TOOL_LISTS = 256
_MOST_KINDS = 32
# An agent sends the same tools with every request. Keyed by their digest.
_features_of_tools: dict[bytes, frozenset[Feature]] = {}


@dataclass(frozen=True)
class Scope:
    """The requests that have all of these. With nothing set, that is every request to a model."""

    features: frozenset[Feature] = frozenset()
    kinds: frozenset[bytes] = frozenset()  # of items, blocks and attachments
    tools: bytes | None = None  # this very list
    values: frozenset[tuple[str, bytes]] = frozenset()  # these fields, with these values
    least_size: int = 0  # bytes

    def __and__(self, other: "Scope") -> "Scope":
        return Scope(
            self.features | other.features,
            self.kinds | other.kinds,
            self.tools or other.tools,
            self.values | other.values,
            max(self.least_size, other.least_size),
        )

    def covers(self, request: "RequestTraits") -> bool:
        return (
            self.features <= request.features
            and self.tools in (None, request.tools)
            and self.least_size <= request.size
            and (not self.kinds or self.kinds <= request.kinds)
            and all(request.value_of(field) == value for field, value in self.values)
        )


EVERY_REQUEST = Scope()


class RequestTraits:
    def __init__(self, forms: RequestForms) -> None:
        self._messages = messages = forms.chat["messages"]
        self._own_kinds = own_kinds(forms.api, forms.request)
        choice = forms.chat.get("tool_choice")
        self._fields: Object = forms.chat | {
            "stream": forms.streamed,
            "tool_choice": choice.get("type") if isinstance(choice, dict) else choice,
        }
        self.size = len(forms.came.body)
        self.tools, of_tools = _read_tools(forms.chat.get("tools"))
        of_api = own_features(forms.api, self._own_kinds)
        self.features = of_tools | conversation_features(messages) | of_api
        self.is_first_turn = not any(message.get("role") == "assistant" for message in messages)
        # The first message after the system prompt stays the same while a conversation grows.
        self.conversation = digest(messages[leading_systems(messages) :][:1])

    @cached_property
    def kinds(self) -> frozenset[bytes]:
        return frozenset(map(digest, self._own_kinds | media_kinds(self._messages)))

    def value_of(self, field: str) -> bytes:
        return digest(self._fields.get(field))

    def with_values(self, fields: Iterable[str]) -> Scope:
        return Scope(values=frozenset((field, self.value_of(field)) for field in fields))

    def with_features(self, *features: Feature) -> Scope:
        """Those of them that this request has."""
        return Scope(self.features.intersection(features))

    def with_tools(self) -> Scope:
        return Scope(tools=self.tools)

    def with_kinds(self) -> Scope:
        return Scope(kinds=frozenset(sorted(self.kinds)[:_MOST_KINDS]))

    def alike(self) -> Scope:
        """For a refusal whose cause is not known: this request, and the turns that follow it."""
        features = Scope(self.features - {Feature.DIALOGUE, Feature.RESULT_LAST})  # these go again
        settings = self.with_values(("stream", "tool_choice", "response_format"))
        return features & self.with_tools() & self.with_kinds() & settings


def _read_tools(tools: object) -> tuple[bytes, frozenset[Feature]]:
    if (features := _features_of_tools.get(key := digest(tools))) is None:
        if len(_features_of_tools) >= _MOST_TOOL_LISTS:
            _features_of_tools.clear()
        features = _features_of_tools[key] = frozenset(tool_features(tools))
    return key, features
