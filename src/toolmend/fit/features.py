"""What a request uses that a server or a template may refuse or drop.

A conversation keeps its features as it grows, so that it is not fitted one way and then another.
"""

from collections.abc import Iterator
from enum import StrEnum, auto
from itertools import pairwise

from toolmend.fit.rewrites.history import Round, has_valid_arguments, is_short_id, rounds
from toolmend.fit.rewrites.schemas import (
    UNIONS,
    beyond_grammars,
    children,
    has_keyword_as_name,
    is_anchored,
)
from toolmend.wire.chat.content import (
    SYSTEM_ROLES,
    Messages,
    function_of,
    is_blank,
    is_image,
    leading_systems,
    media_in,
    reasoning_in,
)
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import Object, as_object, as_text, objects_in
from toolmend.wire.tools import RESPONSES_DECLARING_ITEMS, TOOL_SEARCH


class Feature(StrEnum):
    SYSTEM = auto()
    DEVELOPER = auto()
    TOOLS = auto()

    OPENING = auto()  # every request has it
    DIALOGUE = auto()
    LIST_CONTENT = auto()
    LIST_SYSTEM = auto()
    SEVERAL_SYSTEMS = auto()
    LATE_SYSTEM = auto()
    USER_TWICE = auto()
    ASSISTANT_TWICE = auto()
    ASSISTANT_FIRST = auto()
    EMPTY_MESSAGE = auto()
    IMAGE = auto()

    CALLS = auto()
    LONG_IDS = auto()
    BAD_ARGUMENTS = auto()
    PARALLEL_CALLS = auto()
    LEAD = auto()  # text beside a call
    LEAD_AND_REASONING = auto()
    LIST_RESULT = auto()
    USER_AFTER_RESULT = auto()
    SYSTEM_AFTER_RESULT = auto()
    CALL_WITHOUT_RESULT = auto()
    RESULT_WITHOUT_CALL = auto()
    IMAGE_RESULT = auto()

    ENUM = auto()
    ARRAY = auto()
    NESTED_OBJECT = auto()
    DEEP_OBJECT = auto()
    DETAILS_IN_ARRAY = auto()  # properties, or a list of values
    DETAILS_IN_UNION = auto()
    REFERENCE = auto()
    KEYWORD_AS_NAME = auto()
    # Ollama keeps `anyOf` and `enum`, and drops these.
    ONE_OF = auto()
    ALL_OF = auto()
    CONSTANT = auto()
    MAP = auto()  # a schema under `additionalProperties`
    UNION_OF_ARGUMENTS = auto()  # at the top of a tool's schema

    NAMESPACE = auto()
    CUSTOM_TOOL = auto()
    ADDED_TOOL = auto()
    DOCUMENT = auto()

    # These are refused if anything, and never dropped, so no probe is spent on them.
    BOOLEAN_SCHEMA = auto()
    NO_SINGLE_TYPE = auto()
    UNANCHORED_PATTERN = auto()
    RICH_PATTERN = auto()
    LARGE_BOUND = auto()
    BARE_TOOL = auto()
    NULL_IN_TOOL = auto()
    RESULT_LAST = auto()  # the one that a conversation loses again, at a user's message


_NEIGHBOURS = {
    ("user", "user"): Feature.USER_TWICE,
    ("assistant", "assistant"): Feature.ASSISTANT_TWICE,
    ("tool", "user"): Feature.USER_AFTER_RESULT,
    ("tool", "system"): Feature.SYSTEM_AFTER_RESULT,
    ("tool", "developer"): Feature.SYSTEM_AFTER_RESULT,
}
_LISTS = {"tool": Feature.LIST_RESULT, **dict.fromkeys(SYSTEM_ROLES, Feature.LIST_SYSTEM)}
_DETAILS_UNDER = {
    "items": Feature.DETAILS_IN_ARRAY,
    "prefixItems": Feature.DETAILS_IN_ARRAY,
    **dict.fromkeys((*UNIONS, "allOf"), Feature.DETAILS_IN_UNION),
}
_OWN_KINDS: dict[str, dict[str, Feature]] = {
    ApiName.MESSAGES: {
        "document": Feature.DOCUMENT,
        "search_result": Feature.DOCUMENT,
        "tool_addition": Feature.ADDED_TOOL,
    },
    ApiName.RESPONSES: {
        "namespace": Feature.NAMESPACE,
        "custom": Feature.CUSTOM_TOOL,
        "custom_tool_call": Feature.CUSTOM_TOOL,
        **dict.fromkeys((TOOL_SEARCH, *RESPONSES_DECLARING_ITEMS), Feature.ADDED_TOOL),
    },
}
_OF_KEYWORDS = {
    "oneOf": Feature.ONE_OF,
    "allOf": Feature.ALL_OF,
    "const": Feature.CONSTANT,
    "enum": Feature.ENUM,
    "$ref": Feature.REFERENCE,
}
_LONGEST_MEDIA_TYPE = 40
_PLAIN_KEYWORDS = frozenset({"type", "description", "title"})


def conversation_features(messages: Messages) -> set[Feature]:
    found = {Feature.OPENING, *_of_roles(messages), *_of_contents(messages)}
    before: Object = {}
    calls: list[Object] = []
    for each in rounds(messages):
        if each.calls:
            calls += each.calls
            found.update(_of_round(each, before))
        elif each.message.get("role") == "tool":
            found.add(Feature.RESULT_WITHOUT_CALL)
        before = {} if each.calls else each.message
    return found.union(_of_calls(calls))


def tool_features(tools: object) -> set[Feature]:
    found = set()
    for tool in objects_in(tools):
        found.add(Feature.TOOLS)
        found.update(_of_function(function_of(tool)))
    return found


def _of_roles(messages: Messages) -> Iterator[Feature]:
    roles = [str(message.get("role")) for message in messages]
    count = leading_systems(messages)
    rest = roles[count:]
    present = {
        Feature.SYSTEM: count > 0,
        Feature.SEVERAL_SYSTEMS: count > 1,
        Feature.DEVELOPER: "developer" in roles,
        Feature.LATE_SYSTEM: any(role in rest for role in SYSTEM_ROLES),
        Feature.DIALOGUE: "assistant" in rest and "tool" not in rest,  # CALLS covers it
        Feature.ASSISTANT_FIRST: rest[:1] != ["user"],
        Feature.RESULT_LAST: [role for role in rest if role not in SYSTEM_ROLES][-1:] == ["tool"],
    }
    yield from (feature for feature, is_present in present.items() if is_present)
    yield from (_NEIGHBOURS[pair] for pair in _NEIGHBOURS.keys() & pairwise(rest))


def _of_contents(messages: Messages) -> Iterator[Feature]:
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):
            role = str(message.get("role"))
            yield _LISTS.get(role, Feature.LIST_CONTENT)
            if any(map(is_image, objects_in(content))):
                yield Feature.IMAGE_RESULT if role == "tool" else Feature.IMAGE
        elif not content and message.get("role") != "tool" and not message.get("tool_calls"):
            yield Feature.EMPTY_MESSAGE


def _of_calls(calls: list[Object]) -> Iterator[Feature]:
    if calls:
        yield Feature.CALLS
    if not all(is_short_id(call.get("id")) for call in calls):
        yield Feature.LONG_IDS
    if not all(map(has_valid_arguments, calls)):
        yield Feature.BAD_ARGUMENTS


def _of_round(each: Round, before: Object) -> Iterator[Feature]:
    if len(each.calls) > 1:
        yield Feature.PARALLEL_CALLS
    # Text in the message before becomes a lead when neighbours are merged.
    if before.get("role") == "assistant" or not is_blank(each.message.get("content")):
        yield Feature.LEAD_AND_REASONING if reasoning_in(each.message) else Feature.LEAD
    strays = len(each.strays)
    if strays:
        yield Feature.RESULT_WITHOUT_CALL
    if len(each.results) - strays < len(each.calls):
        yield Feature.CALL_WITHOUT_RESULT


def _of_function(function: Object) -> Iterator[Feature]:
    if None in function.values():
        yield Feature.NULL_IN_TOOL
    if "description" not in function or not function.get("parameters"):
        yield Feature.BARE_TOOL
    schema = as_object(function.get("parameters"))
    if has_keyword_as_name(schema):
        yield Feature.KEYWORD_AS_NAME
    if not schema.keys().isdisjoint((*UNIONS, "allOf")):
        yield Feature.UNION_OF_ARGUMENTS
    waiting = [(*child, 0) for child in children(schema)]
    while waiting:
        keyword, node, objects_around = waiting.pop()
        if not isinstance(node, dict):
            if keyword != "additionalProperties":
                yield Feature.BOOLEAN_SCHEMA
            continue
        if keyword == "additionalProperties" and node:
            yield Feature.MAP
        if None in node.values():
            yield Feature.NULL_IN_TOOL
        if not isinstance(kind := node.get("type"), str):
            yield Feature.NO_SINGLE_TYPE
        elif kind == "array":
            yield Feature.ARRAY
        if not node.keys() <= _PLAIN_KEYWORDS:
            yield from _of_keywords(node, keyword, objects_around)
            inside = objects_around + ("properties" in node)
            waiting += [(*child, inside) for child in children(node)]


def _of_keywords(node: Object, keyword: str, objects_around: int) -> Iterator[Feature]:
    has_choices = "enum" in node or "const" in node
    yield from (_OF_KEYWORDS[each] for each in _OF_KEYWORDS.keys() & node.keys())
    if has_keyword_as_name(node):
        yield Feature.KEYWORD_AS_NAME
    if "properties" in node or "$ref" in node or (has_choices and keyword in _DETAILS_UNDER):
        yield _DETAILS_UNDER.get(keyword, Feature.NESTED_OBJECT)
        if objects_around:
            yield Feature.DEEP_OBJECT
    for odd in beyond_grammars(node):
        if odd != "pattern":
            yield Feature.LARGE_BOUND
        else:
            yield Feature.RICH_PATTERN if is_anchored(node[odd]) else Feature.UNANCHORED_PATTERN


def own_kinds(api: str, request: Object) -> set[str]:
    """The types of tools, items and blocks, which translation to Chat does away with."""
    if api == ApiName.RESPONSES:
        entries = objects_in(request.get("input"))
    elif api == ApiName.MESSAGES:
        entries = [b for message in request["messages"] for b in objects_in(message.get("content"))]
    else:
        return set()
    entries += objects_in(request.get("tools"))
    return {as_text(entry.get("type")) or as_text(entry.get("role")) for entry in entries}


def media_kinds(messages: Messages) -> set[str]:
    """The type of each attachment. An image's has its format, or the scheme of its address."""
    parts = (part for message in messages for part in media_in(message.get("content")))
    return {f"{part.get('type')} {_source_of(part)}" for part in parts}


def _source_of(part: Object) -> str:
    url = as_text(as_object(part.get("image_url")).get("url"))[:_LONGEST_MEDIA_TYPE]
    return url.partition(";" if url.startswith("data:") else ":")[0] if ":" in url else ""


def own_features(api: str, kinds: set[str]) -> set[Feature]:
    return {feature for kind, feature in _OWN_KINDS.get(api, {}).items() if kind in kinds}
