"""The shape of a request: all that may make a server refuse it, and none of its conversation."""

from dataclasses import dataclass

from toolmend.fit.bodies import digest
from toolmend.fit.features import (
    Feature,
    chat_features,
    conversation_features,
    own_features,
    own_kinds,
    tool_features,
)
from toolmend.fit.forms import RequestForms
from toolmend.fit.rewrites.fields import LIMIT_FIELDS, THINKING_FIELDS
from toolmend.fit.rewrites.table import FitPlan
from toolmend.wire.chat.content import only

_MOST_TOOL_LISTS = 256
# An agent sends the same tools with every request. Keyed by their digest.
_features_of_tools: dict[bytes, frozenset[Feature]] = {}


@dataclass(frozen=True)
class RequestShape:
    features: frozenset[Feature]
    # The keys under which a form is remembered.
    any_tools: bytes
    these_tools: bytes


def shape_of(forms: RequestForms, forced: FitPlan) -> RequestShape:
    chat, kinds = forms.chat, own_kinds(forms.api, forms.request)
    tools_key, of_tools = _read_tools(chat.get("tools"))
    features = of_tools | conversation_features(chat["messages"]) | own_features(forms.api, kinds)
    choice = chat.get("tool_choice")
    key = digest(
        [
            [forms.api, forms.streamed, forms.needs_stored_state, sorted(forced.rewrites)],
            sorted(feature.value for feature in features),
            sorted(kinds),
            sorted(forms.request),
            choice.get("type") if isinstance(choice, dict) else choice,
            only(chat, *THINKING_FIELDS),
            [limit.bit_length() for name in LIMIT_FIELDS if type(limit := chat.get(name)) is int],
        ]
    )
    return RequestShape(features, key, key + tools_key)


def _read_tools(tools: object) -> tuple[bytes, frozenset[Feature]]:
    if (features := _features_of_tools.get(key := digest(tools))) is None:
        if len(_features_of_tools) >= _MOST_TOOL_LISTS:
            _features_of_tools.clear()
        features = _features_of_tools[key] = frozenset(tool_features(tools))
    return key, features


def features_under(forms: RequestForms, plan: FitPlan) -> set[Feature]:
    """Those that are left to probe when `plan` is applied in any case."""
    # Tools that move into the prompt must still be seen to arrive.
    tools = {Feature.TOOLS} if forms.chat.get("tools") else set()
    return chat_features(forms.rewritten(plan)[0]) | tools
