"""A response's output items, and the frames that stream each."""

from toolmend.repair.reading.literals import dump_json
from toolmend.repair.verdict import CONTENT
from toolmend.wire.chat.content import only
from toolmend.wire.events import WireCall
from toolmend.wire.jsonio import Object, as_text, exact_arguments
from toolmend.wire.own_ids import unguessable_id
from toolmend.wire.requests import DeclaredTools
from toolmend.wire.tools import CUSTOM_INPUT, TOOL_SEARCH, Tool, ToolKind, name_in

SUMMARY = "summary"  # the field of reasoning that is given as its own summary
FUNCTION_CALL = "function_call"
TEXT_ITEMS = ("message", "reasoning")
ITEM_ADDED, ITEM_DONE = "response.output_item.added", "response.output_item.done"
_CLIENT_CALLS = (
    FUNCTION_CALL,
    "custom_tool_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "computer_call",
)
# By a call item's type: the key that streams, and the name of the frames that carry it.
_STREAMED = {
    FUNCTION_CALL: ("arguments", "response.function_call_arguments"),
    "custom_tool_call": (CUSTOM_INPUT, "response.custom_tool_call_input"),
}

# By a text part's type: the item's key for it, and the names of its text's and its own frames.
_PARTS = {
    "output_text": ("content", "response.output_text", "response.content_part"),
    "reasoning_text": ("content", "response.reasoning_text", "response.content_part"),
    "summary_text": (SUMMARY, "response.reasoning_summary_text", "response.reasoning_summary_part"),
}


def is_client_call(item: Object) -> bool:
    is_search = item.get("type") == "tool_search_call" and item.get("execution") == "client"
    return is_search or item.get("type") in _CLIENT_CALLS


def name_fields(name: str, tools: DeclaredTools) -> Object:
    """Codex runs a namespace's member only when the two names come apart."""
    tool = tools.special.get(name)
    if tool is None or not tool.namespace:
        return {"name": name}
    return {"name": tool.own_name, "namespace": tool.namespace}


def call_item(call: WireCall, tools: DeclaredTools) -> Object:
    """The kind of item that the client runs for this tool."""
    kind = tools.special.get(call.name, Tool(call.name, ToolKind.FUNCTION)).kind
    head = {"id": unguessable_id("fc"), "call_id": call.id, "status": "completed"}
    arguments = None if kind is ToolKind.FUNCTION else exact_arguments(call.arguments)
    if kind is ToolKind.SEARCH and arguments is not None:
        return {"type": "tool_search_call", **head, "execution": "client", "arguments": arguments}
    head |= name_fields(call.name, tools)
    given = only(arguments or {}, *arguments or {})
    # Without its further arguments, such as a directory, it would be a call that nobody wrote.
    if kind is ToolKind.CUSTOM and len(given) == 1 and isinstance(given.get(CUSTOM_INPUT), str):
        return {"type": "custom_tool_call", **head, **given}
    return {"type": FUNCTION_CALL, **head, "arguments": call.arguments}


def read_special_call(item: Object, tools: DeclaredTools) -> WireCall | None:
    """The reverse of `call_item`, for a complete call to a custom tool or the tool search."""
    name, arguments = TOOL_SEARCH, item.get("arguments")
    if item.get("type") == "custom_tool_call":
        name = name_in(item, tools.suffixes)
        arguments = {CUSTOM_INPUT: item.get(CUSTOM_INPUT)}
    elif item.get("type") != "tool_search_call" or not is_client_call(item):
        return None
    call = WireCall(as_text(item.get("call_id")), name, dump_json(arguments))
    return call if name in tools.special else None


def text_item(field: str, text: str, item_id: str = "") -> Object:
    if field == CONTENT:
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        head = {"type": "message", "id": item_id or unguessable_id("msg"), "role": "assistant"}
        return head | {"status": "completed", "content": [part]}
    # Codex drops a reasoning item that has no `summary` key.
    head = {"type": "reasoning", "id": item_id or unguessable_id("rs")}
    if field == SUMMARY:
        return head | {SUMMARY: [{"type": "summary_text", "text": text}]}
    return head | {SUMMARY: [], "content": [{"type": "reasoning_text", "text": text}]}


def item_frames(item: Object, index: int) -> list[Object]:
    """Every frame of an item that was made here: clients differ in which of them they read."""
    if item["type"] in TEXT_ITEMS:
        text = _part(item)["text"]
        return [*text_opening(item, index), text_delta(item, index, text), *text_end(item, index)]
    started = item | {"status": "in_progress"}
    middle = []
    if item["type"] in _STREAMED:
        key, frames = _STREAMED[item["type"]]
        started[key] = ""
        place = {"item_id": item["id"], "output_index": index}
        middle = [
            {"type": f"{frames}.delta", **place, "delta": item[key]},
            {"type": f"{frames}.done", **place, "name": item["name"], key: item[key]},
        ]
    return [_item_frame(ITEM_ADDED, started, index), *middle, _item_frame(ITEM_DONE, item, index)]


def text_opening(item: Object, index: int) -> list[Object]:
    part = _part(item)
    key, _, part_frames = _PARTS[part["type"]]
    started = item | {key: [], "status": "in_progress"}
    added = {"type": f"{part_frames}.added", **_part_place(item, index)}
    return [_item_frame(ITEM_ADDED, started, index), added | {"part": part | {"text": ""}}]


def text_delta(item: Object, index: int, text: str) -> Object:
    return _text_frame(item, index, "delta") | {"delta": text}


def text_end(item: Object, index: int) -> list[Object]:
    part = _part(item)
    _, _, part_frames = _PARTS[part["type"]]
    return [
        _text_frame(item, index, "done") | {"text": part["text"]},
        {"type": f"{part_frames}.done", **_part_place(item, index), "part": part},
        _item_frame(ITEM_DONE, item, index),
    ]


def _part(item: Object) -> Object:
    """A text item that was made here has one."""
    part: Object = (item.get("content") or item[SUMMARY])[0]
    return part


def _text_frame(item: Object, index: int, stage: str) -> Object:
    part = _part(item)
    _, text_frames, _ = _PARTS[part["type"]]
    return {"type": f"{text_frames}.{stage}", **_part_place(item, index), **only(part, "logprobs")}


def _part_place(item: Object, index: int) -> Object:
    key, _, _ = _PARTS[_part(item)["type"]]
    return {"item_id": item.get("id"), "output_index": index, f"{key}_index": 0}


def _item_frame(kind: str, item: Object, index: int) -> Object:
    return {"type": kind, "output_index": index, "item": item}
