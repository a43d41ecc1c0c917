"""Read the few fields of a request that repair depends on, and skip the rest."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec

from toolmend.repair.request import History, Request, Toolset
from toolmend.wire.jsonio import (
    Object,
    Unreadable,
    as_object,
    as_text,
    lenient_loads,
    loads,
    objects_in,
)

# A tool's name and its JSON Schema. The schema is None for a tool that takes no JSON.
ToolReader = Callable[[Object], tuple[object, object]]

_NULL = msgspec.Raw(b"null")
_MOST_TOOLSETS, _LARGEST_TOOLSET = 32, 512 * 1024


class Fields(msgspec.Struct, gc=False):
    """The fields of all three APIs. The large ones stay undecoded until a call shows up."""

    tools: msgspec.Raw = _NULL
    messages: msgspec.Raw = _NULL
    input: msgspec.Raw = _NULL
    tool_choice: Any = None
    parallel_tool_calls: Any = None
    response_format: Any = None
    output_format: Any = None
    output_config: Any = None
    text: Any = None
    max_output_tokens: Any = None
    n: Any = None
    stream: Any = None


_DECODER = msgspec.json.Decoder(Fields)
_split_list = msgspec.json.Decoder(list[msgspec.Raw] | None).decode
# An agent sends the same tools with every request. Keyed by length, as comparing beats hashing.
_toolsets: dict[tuple[int, ToolReader], tuple[msgspec.Raw, Toolset]] = {}


def read_fields(body: bytes) -> Fields:
    """Raises Unreadable."""
    try:
        return _DECODER.decode(body)
    except (ValueError, RecursionError, msgspec.DecodeError):
        request = lenient_loads(body)
    if not isinstance(request, dict):
        raise Unreadable
    fields = {name: request.get(name) for name in Fields.__struct_fields__}
    for name in ("tools", "messages", "input"):
        fields[name] = msgspec.Raw(json.dumps(fields[name]).encode())
    return Fields(**fields)  # type: ignore[arg-type]


def read_tools(raw: msgspec.Raw, read_tool: ToolReader) -> Toolset:
    key = (len(raw), read_tool)
    known = _toolsets.get(key)
    if known and known[0] == raw:
        return known[1]
    raw = raw.copy()  # or it would keep the whole request alive
    schemas, off_limits = _Schemas(read_tool), []
    for entry in _entries(raw):
        name, schema = read_tool(as_object(loads(entry)))
        if name and isinstance(name, str):
            if schema is None:
                off_limits.append(name)
            else:
                schemas.entries[name] = entry
    toolset = Toolset(schemas, off_limits)
    if len(_toolsets) >= _MOST_TOOLSETS:
        _toolsets.clear()
    if len(raw) <= _LARGEST_TOOLSET:
        _toolsets[key] = raw, toolset
    return toolset


def _entries(raw: msgspec.Raw) -> list[msgspec.Raw]:
    try:
        return _split_list(raw) or []
    except (ValueError, RecursionError, msgspec.DecodeError):
        return [msgspec.Raw(json.dumps(tool).encode()) for tool in objects_in(loads(raw))]


class _Schemas(Mapping[str, object]):
    """Keeps a tool as bytes until it is called, as a decoded schema is ten times the size."""

    def __init__(self, read_tool: ToolReader) -> None:
        self.entries: dict[str, msgspec.Raw] = {}
        self._read_tool = read_tool
        self._decoded: dict[str, object] = {}

    def __getitem__(self, name: str) -> object:
        if name not in self._decoded:
            self._decoded[name] = self._read_tool(loads(self.entries[name]))[1]
        return self._decoded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)


def lazy_history(
    raw: msgspec.Raw, body: bytes, read: Callable[[list[Object]], History]
) -> Callable[[], History]:
    # A view keeps the whole body alive, and a copy costs time: take whichever wastes less.
    return partial(_read_history, raw if len(raw) * 2 > len(body) else raw.copy(), read)


def _read_history(raw: msgspec.Raw, read: Callable[[list[Object]], History]) -> History:
    try:
        return read(objects_in(loads(raw)))
    except Unreadable:  # bytes that are not UTF-8, which skipping them did not show
        return read(objects_in(loads(bytes(raw).decode(errors="replace").encode())))


def apply_choice(request: Request, mode: object, names: Iterable[object] | None = None) -> None:
    """`mode` is none, auto, required or named; `names` are the tools that the choice allows."""
    request.forbids_calls = mode == "none"
    request.forces_call = mode in ("required", "named")
    request.named_choice = mode == "named"
    if names is not None:
        request.allowed = frozenset(map(as_text, names))


def asks_for_json(output_format: object) -> bool:
    return isinstance(output_format, dict) and "json" in as_text(output_format.get("type"))
