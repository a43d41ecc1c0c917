"""A Responses request in the Chat form."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from toolmend.wire.chat.content import (
    PARAGRAPH,
    SHARED_FIELDS,
    Content,
    assistant,
    function_tool,
    image_part,
    is_text,
    joined,
    left_out,
    only,
    parts_of,
    said,
    text_in,
    text_part,
    tool_call,
    tool_result,
    without,
)
from toolmend.wire.jsonio import Object, as_object, as_text, json_text, objects_in
from toolmend.wire.tools import (
    CUSTOM_INPUT,
    TOOL_SEARCH,
    Suffixes,
    Tool,
    ToolKind,
    chosen_name,
    joined_name,
    name_in,
    responses_tools,
    suffixes_of,
)

PREVIOUS = "previous_response_id"
# With these, a part of the conversation or the reply is known to the server alone.
SERVER_FIELDS = ("conversation", "prompt", "background")
_STORED_ITEMS = ("item_reference", "compaction")
_RESULTS = ("function_call_output", "custom_tool_call_output")


def needs_stored_state(request: Object) -> bool:
    return any(map(request.get, (PREVIOUS, *SERVER_FIELDS))) or any(
        kind_of(item) in _STORED_ITEMS for item in objects_in(request.get("input"))
    )


def responses_to_chat(request: Object) -> Object:
    items = input_items(request)
    declared = responses_tools(objects_in(request.get("tools")), items)
    suffixes = suffixes_of(declared)
    chat = only(request, *SHARED_FIELDS)
    instructions = text_in(request.get("instructions"))
    chat["messages"] = [said("system", instructions)] if instructions else []
    for by_model, run in groupby(items, _is_by_model):
        chat["messages"] += (_turn if by_model else _messages)(run, suffixes)
    if (limit := request.get("max_output_tokens")) is not None:
        chat["max_tokens"] = limit
    if effort := as_object(request.get("reasoning")).get("effort"):
        chat["reasoning_effort"] = effort
    return chat | _tool_fields(request, items, declared, suffixes) | _output_format(request)


def input_items(request: Object) -> list[Object]:
    given = request.get("input")
    return [said("user", given)] if isinstance(given, str) else objects_in(given)


def kind_of(item: Object) -> str:
    if (kind := item.get("type")) and isinstance(kind, str):
        return kind
    return "message" if "role" in item else "item_reference"


def _is_by_model(item: Object) -> bool:
    kind = kind_of(item)
    if kind == "message":
        return item.get("role") == "assistant"
    if kind == "tool_search_output":
        return not _is_clients_search(item)
    return kind == "reasoning" or kind.endswith(("_call", "_request", "_list_tools"))


def _is_clients_search(item: Object) -> bool:
    return item.get("execution") != "server" and bool(item.get("call_id"))


def _turn(items: Iterable[Object], suffixes: Suffixes) -> Iterator[Object]:
    """One turn of the model's comes as several items."""
    contents: list[object] = []
    thoughts, calls = [], []
    for item in items:
        if call := _call(item, suffixes):
            calls.append(call)
        elif kind_of(item) == "reasoning":
            texts = objects_in(item.get("content")) or objects_in(item.get("summary"))
            thoughts += [as_text(part.get("text")) for part in texts]
        elif kind_of(item) == "message":
            contents.append(_content(item.get("content")))
        else:
            contents.append(_as_text(item, suffixes))
    reasoning = PARAGRAPH.join(filter(None, thoughts))
    if contents or reasoning or calls:
        yield assistant(joined(contents) if contents else "", reasoning, calls)


def _call(item: Object, suffixes: Suffixes) -> Object | None:
    name = name_in(item, suffixes)
    arguments = item.get("arguments")
    match kind_of(item):
        case "function_call":
            pass
        case "custom_tool_call":
            arguments = {CUSTOM_INPUT: as_text(item.get("input"))}
        case "tool_search_call" if _is_clients_search(item):
            name = TOOL_SEARCH
        case _:
            return None
    text = arguments if isinstance(arguments, str) else json_text(arguments or {})
    return tool_call(item.get("call_id") or item.get("id"), name, text)


def _messages(items: Iterable[Object], suffixes: Suffixes) -> Iterator[Object]:
    return (_message(item, suffixes) for item in items if kind_of(item) != "additional_tools")


def _message(item: Object, suffixes: Suffixes) -> Object:
    kind = kind_of(item)
    if kind == "message":
        return said(as_text(item.get("role")), _content(item.get("content")))
    if kind in _RESULTS:
        return tool_result(item.get("call_id"), _content(item.get("output")))
    if kind.endswith("_output"):
        return tool_result(item.get("call_id"), _as_text(item, suffixes))
    return said("user", _as_text(item, suffixes))


def _as_text(item: Object, suffixes: Suffixes) -> str:
    """An item that Chat has no form for."""
    if kind_of(item) == "tool_search_output":
        found = responses_tools(objects_in(item.get("tools")))
        names = [name_in({"namespace": t.namespace, "name": t.own_name}, suffixes) for t in found]
        return f"These tools are now available: {', '.join(names)}" if names else "None found."
    if kind_of(item) in ("image_generation_call", "computer_call_output"):
        return as_text(left_out("An image is")["text"])
    return json_text(without(item, "id", "call_id", "status", "encrypted_content"))


def _content(content: object) -> Content:
    if isinstance(content, str):
        return content
    parts = [_part(part) for part in parts_of(content)]
    return text_in(parts) if len(parts) < 2 and all(map(is_text, parts)) else parts


def _part(part: Object) -> Object:
    if is_text(part):
        return text_part(text_in([part]))
    match part.get("type"):
        case "input_image":
            url = as_text(part.get("image_url"))
            return image_part(url) if url else left_out("An image is")
        case "input_audio":
            return part
        case "input_file":
            return left_out(f"A file ({as_text(part.get('filename')) or 'unnamed'}) is")
    return text_part(as_text(part.get("text")) or json_text(without(part, "encrypted_content")))


def _tool_fields(
    request: Object, items: list[Object], declared: list[Tool], suffixes: Suffixes
) -> Object:
    tools = {tool.name: tool for tool in declared if tool.kind is not ToolKind.BUILT_IN}
    choice = request.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = {chosen_name(entry, suffixes) for entry in objects_in(choice.get("tools"))}
        tools = {name: t for name, t in tools.items() if allowed & {name, t.own_name, t.namespace}}
        choice = choice.get("mode")
    elif isinstance(choice, dict):
        name = chosen_name(choice, suffixes)
        named = [name] if name in tools else [t.name for t in tools.values() if t.own_name == name]
        choice = {"type": "function", "function": {"name": named[0]}} if named else None
    if not tools:
        return {}
    entries = [
        *objects_in(request.get("tools")),
        *(t for i in items for t in objects_in(i.get("tools"))),
    ]
    about = {as_text(e.get("name")): e for e in entries if e.get("type") == "namespace"}
    # What a namespace says about itself goes with the first of its tools.
    functions = [_function(tool, about.pop(tool.namespace, {})) for tool in tools.values()]
    fields = {"tools": functions, "tool_choice": choice}
    return only(fields, *fields) | only(request, "parallel_tool_calls")


def _function(tool: Tool, namespace: Object) -> Object:
    paragraphs = [as_text(tool.entry.get("description"))]
    if about := as_text(namespace.get("description")):
        paragraphs.append(f"On all tools named {joined_name(tool.namespace, '*')}: {about}")
    if tool.kind is ToolKind.CUSTOM:
        paragraphs.append(f"Give the whole text as the string `{CUSTOM_INPUT}`.")
        grammar = as_object(tool.entry.get("format"))
        if definition := as_text(grammar.get("definition")):
            paragraphs.append(f"Its grammar ({as_text(grammar.get('syntax'))}):\n{definition}")
    schema = tool.schema or {"type": "object", "properties": {}}
    return function_tool(tool.name, PARAGRAPH.join(filter(None, paragraphs)), schema)


def _output_format(request: Object) -> Object:
    wanted = as_object(as_object(request.get("text")).get("format"))
    if wanted.get("type") == "json_schema":
        return {"response_format": {"type": "json_schema", "json_schema": without(wanted, "type")}}
    return {"response_format": wanted} if wanted.get("type") == "json_object" else {}
