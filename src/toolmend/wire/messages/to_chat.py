"""A Messages request in the Chat form."""

from collections.abc import Iterator

from toolmend.wire.chat.content import (
    PARAGRAPH,
    SHARED_FIELDS,
    Content,
    assistant,
    function_tool,
    image_part,
    left_out,
    only,
    parts_of,
    said,
    schema_format,
    text_in,
    text_part,
    tool_call,
    tool_result,
)
from toolmend.wire.jsonio import Object, as_count, as_object, as_text, json_text, objects_in
from toolmend.wire.tools import ToolKind, messages_tools

BUDGET_FIELDS = ("thinking_budget_tokens", "thinking_token_budget")  # llama.cpp's, and vLLM's
# Claude Code's first system block. It differs between requests, which empties the server's cache.
_BILLING_LINE = "x-anthropic-billing-header:"
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def messages_to_chat(request: Object) -> Object:
    history = request["messages"]
    chat = only(request, *SHARED_FIELDS, "max_tokens")
    chat["messages"] = [*_system(request.get("system"))]
    for message in history:
        chat["messages"] += _messages(as_text(message.get("role")), message.get("content"))
    if stop := request.get("stop_sequences"):
        chat["stop"] = stop
    tools = [
        function_tool(tool.name, as_text(tool.entry.get("description")), tool.schema)
        for tool in messages_tools(objects_in(request.get("tools")), history)
        if tool.kind is not ToolKind.BUILT_IN
    ]
    if tools:
        chat |= {"tools": tools} | _choice(as_object(request.get("tool_choice")), tools)
    return chat | _effort(request) | _enabled_thinking(request) | _output_format(request)


def _system(system: object) -> Iterator[Object]:
    texts = (_without_billing_line(as_text(block.get("text"))) for block in parts_of(system))
    if parts := [text_part(text) for text in texts if text]:
        yield said("system", _content(parts))


def _without_billing_line(text: str) -> str:
    return text.partition("\n")[2] if text.startswith(_BILLING_LINE) else text


def _messages(role: str, content: object) -> Iterator[Object]:
    if isinstance(content, str):
        yield said(role, content)
        return
    parts, thoughts, calls, results = [], [], [], []
    for block in parts_of(content):
        match block.get("type"):
            case "tool_use":
                calls.append(_call(block))
            case "tool_result":
                results.append(_result(block))
            case "thinking":
                thoughts.append(as_text(block.get("thinking")))
            case _:
                parts += _parts(block)
    yield from results
    if role == "assistant":
        yield assistant(_content(parts), PARAGRAPH.join(thoughts), calls)
    elif parts or not results:
        yield said(role, _content(parts))


def _content(parts: list[Object]) -> Content:
    if len(parts) == 1 and parts[0]["type"] == "text":
        return as_text(parts[0]["text"])
    return parts or ""


def _call(block: Object) -> Object:
    arguments = json_text(block.get("input") or {})
    return tool_call(block.get("id"), as_text(block.get("name")), arguments)


def _result(block: Object) -> Object:
    content = block.get("content")
    if not isinstance(content, str):
        content = _content(_parts_in(content))
    if block.get("is_error"):
        content = (
            f"Error: {content}" if isinstance(content, str) else [text_part("Error:"), *content]
        )
    return tool_result(block.get("tool_use_id"), content)


def _parts_in(content: object) -> list[Object]:
    return [part for block in parts_of(content) for part in _parts(block)]


def _parts(block: Object) -> list[Object]:
    match block.get("type"):
        case "text":
            return [text_part(as_text(block.get("text")))]
        case "redacted_thinking":
            return []
        case "image":
            return [_image(as_object(block.get("source")))]
        case "document" | "search_result":
            return _document(block)
        case "tool_reference":
            return [text_part(f"The tool {as_text(block.get('tool_name'))} is available.")]
        case "tool_addition":
            return [text_part(f"The tool {_tool_name(block)} is available.")]
        case "tool_removal":
            return [text_part(f"The tool {_tool_name(block)} is no longer available.")]
    # The calls and results of the server's own tools, and whatever the API gains.
    return [text_part(json_text(_readable(block)))]


def _tool_name(block: Object) -> str:
    tool = as_object(block.get("tool"))
    return as_text((as_object(tool.get("definition")) or tool).get("name"))


def _image(source: Object) -> Object:
    if source.get("type") == "base64":
        return image_part(f"data:{source.get('media_type')};base64,{source.get('data')}")
    url = as_text(source.get("url"))
    return image_part(url) if url else left_out("An image is")


def _document(block: Object) -> list[Object]:
    source = as_object(block.get("source"))
    headings = (as_text(block.get(key)) for key in ("title", "source", "context"))
    parts = [text_part(heading) for heading in headings if heading]
    if source.get("type") == "text":
        return [*parts, text_part(text_in(source.get("data")))]
    if content := source.get("content") or block.get("content"):
        return parts + _parts_in(content)
    return [*parts, left_out("A document is")]


def _readable(value: object) -> object:
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "base64":
        return left_out("A file is")["text"]
    # The cache mark moves from turn to turn, which would change the start of the prompt.
    return {
        key: _readable(item)
        for key, item in value.items()
        if key != "cache_control" and not key.startswith("encrypted_")
    }


def _choice(choice: Object, tools: list[Object]) -> Object:
    fields: Object = {}
    if mode := _CHOICES.get(as_text(choice.get("type"))):
        fields["tool_choice"] = mode
    elif any(tool["function"]["name"] == choice.get("name") for tool in tools):
        fields["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
    if choice.get("disable_parallel_tool_use"):
        fields["parallel_tool_calls"] = False
    return fields


def _effort(request: Object) -> Object:
    if as_object(request.get("thinking")).get("type") == "disabled":
        return {"reasoning_effort": "none"}
    effort = as_object(request.get("output_config")).get("effort")
    return {"reasoning_effort": effort} if effort else {}


def _enabled_thinking(request: Object) -> Object:
    """`adaptive` leaves the choice to the model, and so to the server's own setting."""
    thinking = as_object(request.get("thinking"))
    if thinking.get("type") != "enabled":
        return {}
    switches = {"enable_thinking": True} | as_object(request.get("chat_template_kwargs"))
    budget = as_count(thinking.get("budget_tokens"))
    budgets = dict.fromkeys(BUDGET_FIELDS, budget) if budget else {}
    return {"chat_template_kwargs": switches} | budgets


def _output_format(request: Object) -> Object:
    wanted = as_object(request.get("output_config")).get("format") or request.get("output_format")
    schema = as_object(wanted).get("schema")
    return {"response_format": schema_format("output", schema)} if schema else {}
