"""Read the few fields of a request that the rules depend on, and skip the rest."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from toolmend.repair.request import History, Request, Toolset
from toolmend.wire.jsonio import (
    Object,
    Unreadable,
    as_object,
    as_text,
    decoded_or_none,
    encoded,
    lenient_loads,
    loads,
    objects_in,
    text_of,
)
from toolmend.wire.tools import Tool, ToolKind, names_collide, suffixes_of

F = TypeVar("F", bound=msgspec.Struct)
ToolReader = Callable[[list[Object]], Iterable[Tool]]

UNREAD = msgspec.Raw(b"null")  # the default of a large field, which stays undecoded until needed
_STRUCTURED_OUTPUTS = ("json", "json_object", "regex", "choice", "grammar")
_MOST_TOOLSETS, _LARGEST_TOOLSET = 32, 512 * 1024
_USUAL_LAST_MESSAGE = 8 * 1024  # bytes; copying a whole history takes longer than skipping it
_ASSISTANT_ROLE = re.compile(rb'"role"\s*:\s*"assistant"')
_split_list = msgspec.json.Decoder(list[msgspec.Raw] | None).decode


class OutputConstraints(msgspec.Struct, gc=False):
    """Fields with which vLLM, SGLang and llama.cpp hold the output to a form, on any route."""

    response_format: Any = None
    structured_outputs: Any = None
    guided_json: Any = None
    guided_regex: Any = None
    guided_choice: Any = None
    guided_grammar: Any = None
    json_schema: Any = None
    grammar: Any = None
    regex: Any = None
    ebnf: Any = None

    @property
    def constrain_output(self) -> bool:
        if _constraints_of(self) == _NO_CONSTRAINTS:
            return False  # as in most requests
        response_format = as_object(self.response_format)
        forms = (
            *map(as_object(self.structured_outputs).get, _STRUCTURED_OUTPUTS),
            *(self.guided_json, self.guided_regex, self.guided_choice, self.guided_grammar),
            *(self.json_schema, self.grammar, self.regex, self.ebnf),
            response_format.get("schema"),
        )
        is_format = asks_for_json(response_format) or response_format.get("type") == "regex"
        # An empty schema asks for any JSON.
        return is_format or any(form or form == {} for form in forms)


_constraints_of = attrgetter(*OutputConstraints.__struct_fields__)
_NO_CONSTRAINTS = _constraints_of(OutputConstraints())


class DeclaredTools(Toolset):
    """A toolset that also knows which tools a client calls by more than a function's name."""

    def __init__(self, schemas: Mapping[str, object], tools: list[Tool]) -> None:
        self.special = {
            tool.name: tool.without_schema()
            for tool in tools
            if tool.name in schemas and (tool.namespace or tool.kind is not ToolKind.FUNCTION)
        }
        self.suffixes = suffixes_of(tools)
        members = ((name, tool) for name, tool in self.special.items() if tool.namespace)
        aliases = {f"{tool.namespace}.{tool.own_name}": name for name, tool in members}
        super().__init__(schemas, (t.name for t in tools if t.name not in schemas), aliases)


@dataclass(slots=True, kw_only=True)
class ClientRequest(Request):
    """A request's facts, with those that only codecs and the proxy need."""

    tools: DeclaredTools
    model: str = ""
    wants_usage: bool = True  # in a stream
    hides_reasoning: bool = False  # the server may count reasoning that it does not send
    size: int = 0  # of its body, whose history any step of a repair may have to decode
    # Kept where a translated reply repeats some, so that the body is not gone through again.
    fields: msgspec.Struct | None = None

    def given(self, name: str) -> Any:
        """A kept field's value, or None if it is missing or cannot be read."""
        value = getattr(self.fields, name, None)
        return decoded_or_none(value) if isinstance(value, msgspec.Raw) else value


# An agent sends the same tools with every request. Keyed by length, as comparing beats hashing.
# Threads share it: each step on it is one atomic operation, and a lost entry is only read again.
_toolsets: dict[tuple[int, ToolReader], tuple[msgspec.Raw, DeclaredTools]] = {}


def read_fields(decoder: "msgspec.json.Decoder[F]", body: bytes) -> F:
    """Raises Unreadable."""
    try:
        return decoder.decode(body)
    except (ValueError, RecursionError, msgspec.DecodeError):
        request = lenient_loads(body)
    if not isinstance(request, dict):
        raise Unreadable
    fields: dict[str, Any] = {}
    struct: Any = decoder.type
    for field in msgspec.structs.fields(struct):
        value = request.get(field.name)
        is_raw = field.type is msgspec.Raw
        fields[field.name] = msgspec.Raw(encoded(value)) if is_raw else value
    converted: F = struct(**fields)
    return converted


def read_tools(raw: msgspec.Raw, read: ToolReader) -> DeclaredTools:
    key = (len(raw), read)
    known = _toolsets.get(key)
    if known and known[0] == raw:
        return known[1]
    raw = raw.copy()  # or it would keep the whole request alive
    schemas, tools = _Schemas(read), []
    for entry in _entries(raw):
        for tool in read([as_object(loads(entry))]):
            tools.append(tool.without_schema())
            if _is_target(tool):
                schemas.entries[tool.name] = entry
    # Tools with one name can be told apart only when all are read together.
    is_mixed_up = names_collide(tools)
    toolset = toolset_of(read(read_list(raw))) if is_mixed_up else DeclaredTools(schemas, tools)
    if len(_toolsets) >= _MOST_TOOLSETS:
        _toolsets.clear()
    if len(raw) <= _LARGEST_TOOLSET:
        _toolsets[key] = raw, toolset
    return toolset


def toolset_of(tools: Iterable[Tool]) -> DeclaredTools:
    """For a request whose conversation changes its tools, so that no other can share them."""
    listed = list(tools)
    return DeclaredTools({tool.name: tool.schema for tool in listed if _is_target(tool)}, listed)


def mentions(body: bytes, words: Iterable[str]) -> bool:
    return any(body.rfind(f'"{word}"'.encode()) >= 0 for word in words)  # twice as fast as `in`


def _is_target(tool: Tool) -> bool:
    return bool(tool.own_name) and tool.kind is not ToolKind.BUILT_IN


def _entries(raw: msgspec.Raw) -> list[msgspec.Raw]:
    try:
        return _split_list(raw) or []
    except (ValueError, RecursionError, msgspec.DecodeError):
        return [msgspec.Raw(encoded(tool)) for tool in objects_in(loads(raw))]


class _Schemas(Mapping[str, object]):
    """Keeps a tool as bytes until it is called, as a decoded schema is ten times the size."""

    def __init__(self, read: ToolReader) -> None:
        self.entries: dict[str, msgspec.Raw] = {}
        self._read = read
        self._decoded: dict[str, object] = {}

    def __getitem__(self, name: str) -> object:
        if name not in self._decoded:
            tools = self._read([loads(self.entries[name])])
            self._decoded[name] = {tool.name: tool.schema for tool in tools}[name]
        return self._decoded[name]

    def __contains__(self, name: object) -> bool:
        return name in self.entries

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
    return read(read_list(raw))


def read_list(raw: msgspec.Raw) -> list[Object]:
    try:
        return objects_in(loads(raw))
    except Unreadable:  # bytes that are not UTF-8, which skipping them did not show
        return objects_in(loads(bytes(raw).decode(errors="replace").encode()))


def read_prefill(messages: msgspec.Raw) -> str:
    """The text of an assistant's message that ends the conversation, which the model continues."""
    data = bytes(memoryview(messages)[-_USUAL_LAST_MESSAGE:])
    if b'"role"' not in data:
        data = bytes(messages)
    if not _ASSISTANT_ROLE.match(data, max(data.rfind(b'"role"'), 0)):
        return ""  # as in most requests, which are spared the decoding
    try:
        last = objects_in([loads(entry) for entry in _entries(messages)[-1:]])
    except Unreadable:
        return ""
    said = (m for m in last if m.get("role") == "assistant" and not m.get("tool_calls"))
    return "".join(text_of(message.get("content")) for message in said)


def apply_choice(request: Request, mode: object, names: Iterable[object] | None = None) -> None:
    """`mode` is none, auto, required or named; `names` are the tools that the choice allows."""
    request.forbids_calls = mode == "none"
    request.forces_call = mode in ("required", "named")
    request.named_choice = mode == "named"
    if names is not None:
        request.allowed = frozenset(map(as_text, names))


def asks_for_json(output_format: object) -> bool:
    return isinstance(output_format, dict) and "json" in as_text(output_format.get("type"))
