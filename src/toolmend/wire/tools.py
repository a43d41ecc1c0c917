"""The tools that a request declares, under the names and schemas that a model sees."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import count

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
Suffixes = Mapping[tuple[str, str], str]  # by a tool's namespace and own name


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
    suffix: str = ""  # tells it from another tool with the same joined name

    @property
    def name(self) -> str:
        return joined_name(self.namespace, self.own_name) + self.suffix

    def without_schema(self) -> "Tool":
        return Tool(self.own_name, self.kind, namespace=self.namespace, suffix=self.suffix)


def joined_name(namespace: str, name: str) -> str:
    return f"{namespace}__{name}" if namespace else name


def names_collide(tools: list[Tool]) -> bool:
    """`a__b` may be a function, and also the member `b` of the namespace `a`."""
    return len({tool.name for tool in tools}) < len({(t.namespace, t.own_name) for t in tools})


def suffixes_of(tools: Iterable[Tool]) -> Suffixes:
    return {(tool.namespace, tool.own_name): tool.suffix for tool in tools if tool.suffix}


def name_in(item: Object, suffixes: Suffixes) -> str:
    """The name that the model knows for the tool of a Responses call."""
    parts = as_text(item.get("namespace")), as_text(item.get("name"))
    return joined_name(*parts) + suffixes.get(parts, "")


def chosen_name(choice: Object, suffixes: Suffixes) -> str:
    """The tool that an entry of a Responses `tool_choice` names."""
    return name_in(choice | {"name": as_text(choice.get("name")) or choice.get("type")}, suffixes)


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


def responses_tools(entries: Iterable[Object], items: Iterable[Object] = ()) -> list[Tool]:
    """The declared tools, and then those that the conversation adds. A tool may come twice."""
    added = (item for item in items if item.get("type") in RESPONSES_DECLARING_ITEMS)
    tools: list[Tool] = []
    for entry in (*entries, *(tool for item in added for tool in objects_in(item.get("tools")))):
        if entry.get("type") == "namespace":
            namespace = as_text(entry.get("name"))
            tools += [_responses_tool(each, namespace) for each in objects_in(entry.get("tools"))]
        else:
            tools.append(_responses_tool(entry, ""))
    return _told_apart(tools) if names_collide(tools) else tools


def _told_apart(tools: list[Tool]) -> list[Tool]:
    """A tool outside any namespace keeps the name, or else the first does."""
    owners: dict[str, tuple[str, str]] = {}
    for tool in sorted(tools, key=lambda tool: bool(tool.namespace)):
        owners.setdefault(tool.name, (tool.namespace, tool.own_name))
    suffixes = dict.fromkeys(owners.values(), "")
    for tool in tools:
        if (parts := (tool.namespace, tool.own_name)) not in suffixes:
            suffixes[parts] = next(f"_{n}" for n in count(2) if f"{tool.name}_{n}" not in owners)
            owners[tool.name + suffixes[parts]] = parts
    return [replace(tool, suffix=suffixes[tool.namespace, tool.own_name]) for tool in tools]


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
