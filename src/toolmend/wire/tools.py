"""The tools that a request declares, under the names and schemas that a model sees."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from toolmend.wire.jsonio import Object, as_object, as_text, objects_in

CUSTOM_INPUT = "input"
TOOL_SEARCH = "tool_search"
# vLLM and SGLang show a custom tool to the model in this form.
_CUSTOM_SCHEMA: Object = {
    "type": "object",
    "properties": {CUSTOM_INPUT: {"type": "string"}},
    "required": [CUSTOM_INPUT],
    "additionalProperties": False,  # the call's item has no place for them
}
RESPONSES_DECLARING_ITEMS = ("tool_search_output", "additional_tools")
MESSAGES_DECLARING_BLOCKS = ("tool_addition", "tool_removal")


class ToolKind(Enum):
    FUNCTION = auto()
    CUSTOM = auto()  # Responses: takes one free text
    SEARCH = auto()  # Responses: the client's own search for more tools
    BUILT_IN = auto()  # has no schema, so no call to it can be written


@dataclass(frozen=True)
class Tool:
    own_name: str  # as the client declared it
    kind: ToolKind
    schema: Object = field(default_factory=dict)
    entry: Object = field(default_factory=dict)  # the declaration, for its description and such
    namespace: str = ""

    @property
    def name(self) -> str:
        return joined_name(self.namespace, self.own_name)

    def without_schema(self) -> "Tool":
        return Tool(self.own_name, self.kind, namespace=self.namespace)


def joined_name(namespace: str, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def chosen_name(choice: Object) -> str:
    """The tool that an entry of a Responses `tool_choice` names."""
    name = as_text(choice.get("name")) or as_text(choice.get("type"))
    return joined_name(as_text(choice.get("namespace")), name)


def chat_tools(entries: Iterable[Object]) -> Iterator[Tool]:
    """Ollama's own API declares tools in the same form."""
    for entry in entries:
        if isinstance(function := entry.get("function"), dict):
            schema = as_object(function.get("parameters"))
            yield Tool(as_text(function.get("name")), ToolKind.FUNCTION, schema, function)
        else:
            yield Tool(as_text(as_object(entry.get("custom")).get("name")), ToolKind.BUILT_IN)


def messages_tools(entries: Iterable[Object], messages: Iterable[Object] = ()) -> Iterator[Tool]:
    """The tools that stand after the conversation's additions and removals."""
    known = {as_text(entry.get("name")): entry for entry in entries}
    withdrawn: set[str] = set()
    for block in (block for message in messages for block in objects_in(message.get("content"))):
        if block.get("type") not in MESSAGES_DECLARING_BLOCKS:
            continue
        tool = as_object(block.get("tool"))
        definition = as_object(tool.get("definition"))
        name = as_text((definition or tool).get("name"))
        if block["type"] == "tool_removal":
            withdrawn.add(name)
        else:
            withdrawn.discard(name)
            known |= {name: definition} if definition else {}
    for name, entry in known.items():
        if name in withdrawn or not isinstance(schema := entry.get("input_schema"), dict):
            yield Tool(name, ToolKind.BUILT_IN)
        else:
            yield Tool(name, ToolKind.FUNCTION, schema, entry)


def responses_tools(entries: Iterable[Object], items: Iterable[Object] = ()) -> Iterator[Tool]:
    """The declared tools, and then those that the conversation adds. A name may come twice."""
    added = (item for item in items if item.get("type") in RESPONSES_DECLARING_ITEMS)
    for entry in (*entries, *(tool for item in added for tool in objects_in(item.get("tools")))):
        if entry.get("type") == "namespace":
            for member in objects_in(entry.get("tools")):
                yield _responses_tool(member, as_text(entry.get("name")))
        else:
            yield _responses_tool(entry, "")


def _responses_tool(entry: Object, namespace: str) -> Tool:
    kind, name = as_text(entry.get("type")), as_text(entry.get("name"))
    schema = as_object(entry.get("parameters"))
    if kind == "function":
        return Tool(name, ToolKind.FUNCTION, schema, entry, namespace)
    if kind == "custom":
        return Tool(name, ToolKind.CUSTOM, _CUSTOM_SCHEMA, entry, namespace)
    if kind == TOOL_SEARCH and entry.get("execution") == "client":
        return Tool(TOOL_SEARCH, ToolKind.SEARCH, schema, entry)
    return Tool(name or kind, ToolKind.BUILT_IN)
