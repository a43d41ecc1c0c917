"""Responses replies to events.

A stream says everything up to five times: in deltas, in three kinds of `done` frame, and in the
last frame's response. Only the deltas are Text; the other copies are Restated.
"""

from dataclasses import dataclass

from toolmend.repair.reading.literals import dump_json
from toolmend.repair.verdict import CONTENT
from toolmend.wire.codec import REASONING, Decoder, Editor, as_tokens
from toolmend.wire.events import (
    CallPiece,
    Counted,
    End,
    Event,
    Failure,
    ForeignCall,
    OtherBlock,
    Over,
    Place,
    Restated,
    Signature,
    Stop,
    Text,
    Usage,
)
from toolmend.wire.frame_pattern import running_fields
from toolmend.wire.jsonio import (
    Object,
    as_object,
    as_text,
    dumps,
    is_error,
    load_object,
    objects_in,
)
from toolmend.wire.requests import ClientRequest
from toolmend.wire.responses.edit import ResponsesEditor, ResponsesSeen, StreamedItem
from toolmend.wire.responses.items import (
    FUNCTION_CALL,
    ITEM_ADDED,
    ITEM_DONE,
    SUMMARY,
    TEXT_ITEMS,
    is_client_call,
    read_special_call,
)
from toolmend.wire.stops import stop_for
from toolmend.wire.tools import ToolKind, name_in

_FIELDS = {"output_text": CONTENT, "reasoning_text": REASONING, "reasoning_summary_text": SUMMARY}
_DELTAS = {f"response.{part}.delta": field for part, field in _FIELDS.items()}
_DONES = {f"response.{part}.done": field for part, field in _FIELDS.items()}
_PART_DONES = ("content_part", "reasoning_part", "reasoning_summary_part")
_UNFINISHED = ("incomplete", "in_progress", "queued")
_ARGUMENTS = "response.function_call_arguments"
_Part = tuple[str, str, Place]  # a field, a text of it, and where that stands


@dataclass(slots=True)
class _CallItem:
    slot: int
    has_arguments: bool = False


class ResponsesDecoder(Decoder):
    running = running_fields("sequence_number", "obfuscation")

    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._seen = ResponsesSeen()
        self._calls: list[_CallItem] = []
        # Servers name a call by any of its item's id, its call id and its index.
        self._open_calls: dict[str | int, _CallItem] = {}

    def editor(self) -> Editor:
        return ResponsesEditor(self._seen, self.request.tools)

    def decode_frame(self, data: bytes, number: int) -> list[Event]:
        frame = load_object(data)
        kind = as_text(frame.get("type"))
        if kind in _DELTAS:
            text = as_text(frame.get("delta"))
            return [Text(_DELTAS[kind], text, ("delta",))] if text else []
        if is_error(frame):
            return [Failure(data)]
        if kind.startswith(_ARGUMENTS):
            return self._read_arguments(frame, is_delta=kind.endswith(".delta"))
        if kind == ITEM_ADDED:
            return self._add_item(frame)
        if kind == ITEM_DONE:
            return self._finish_item(frame)
        if kind in _DONES:
            return _restated([(_DONES[kind], as_text(frame.get("text")), ("text",))])
        if kind.removeprefix("response.").removesuffix(".done") in _PART_DONES:
            return self._read_part(frame, kind)
        response = as_object(frame.get("response"))
        if kind == "response.failed":
            return [Failure(dumps({"error": response.get("error")})), Over()]
        if kind in ("response.completed", "response.incomplete"):
            return self._read_last(response, is_complete=kind == "response.completed")
        if kind in ("response.created", "response.in_progress"):
            self._seen.opening_frame = data
        return []

    def decode_body(self, body: bytes) -> list[Event]:
        response = load_object(body)
        if is_error(response):
            return [Failure(body)]
        events: list[Event] = []
        for place, item in _items(response, ()):
            if call := read_special_call(item, self.request.tools):
                slot = len(self._calls)
                self._calls.append(_CallItem(slot))
                events.append(CallPiece(place, slot, call.id, call.name, call.arguments))
                continue
            events += self._begin_item(item, place, is_whole=True)
            events += [Text(*part) for part in _parts(item, place)]
        return events + self._read_end(response, (), is_complete=True)

    def _add_item(self, frame: Object) -> list[Event]:
        item = as_object(frame.get("item"))
        self._seen.items.append(StreamedItem(as_text(item.get("type")), as_text(item.get("id"))))
        events = self._begin_item(item, ("item",), is_whole=False)
        if item.get("type") == FUNCTION_CALL:
            self._open_calls |= dict.fromkeys(_call_keys(frame, item), self._calls[-1])
        return events

    def _finish_item(self, frame: Object) -> list[Event]:
        item = as_object(frame.get("item"))
        kind = as_text(item.get("type"))
        streamed = next((s for s in self._seen.items if s.kind == kind and not s.is_done), None)
        if streamed is None:  # Codex needs no other frame, so some servers send none
            self._seen.items.append(StreamedItem(kind, as_text(item.get("id")), is_done=True))
            events = self._begin_item(item, ("item",), is_whole=True)
        else:
            streamed.is_done = True
            events = [Signature()] if item.get("encrypted_content") else []
            if kind == FUNCTION_CALL:
                events.append(self._closing_piece(self._call_of(frame, item), item, ("item",)))
        return events + _restated(_parts(item, ("item",)))

    def _begin_item(self, item: Object, place: Place, *, is_whole: bool) -> list[Event]:
        if item.get("type") in TEXT_ITEMS:
            return [Signature()] if item.get("encrypted_content") else []
        if item.get("type") != FUNCTION_CALL:
            return [ForeignCall() if is_client_call(item) else OtherBlock()]
        given, tools = item.get("arguments"), self.request.tools
        arguments = dump_json(given) if isinstance(given, dict) else as_text(given)
        self._calls.append(_CallItem(len(self._calls), bool(arguments)))
        name = name_in(item, tools.suffixes)
        tool = tools.special.get(tools.resolve(name) or name) if tools.special else None
        is_other_kind = tool is not None and tool.kind is not ToolKind.FUNCTION
        flaw = "arguments" if isinstance(given, dict) else None
        if tool and (is_other_kind or not item.get("namespace")):
            flaw = "type" if is_other_kind else "name"
        return [
            CallPiece(
                place,
                self._calls[-1].slot,
                id=as_text(item.get("call_id")),
                name=name,
                arguments=arguments,
                flaw=flaw,
                closes=is_whole,
                needs_whole=is_other_kind,
            )
        ]

    def _read_arguments(self, frame: Object, *, is_delta: bool) -> list[Event]:
        if not self._calls:
            return [ForeignCall()]
        call = self._call_of(frame, {})
        if not is_delta:
            return [self._closing_piece(call, frame, ())]
        arguments = as_text(frame.get("delta"))
        call.has_arguments |= bool(arguments)
        return [CallPiece((), call.slot, arguments=arguments)]

    def _call_of(self, frame: Object, item: Object) -> _CallItem:
        known = (self._open_calls.get(key) for key in _call_keys(frame, item))
        return next(filter(None, known), self._calls[-1])

    @staticmethod
    def _closing_piece(call: _CallItem, holder: Object, place: Place) -> CallPiece:
        """It repeats the arguments, unless no delta carried them."""
        arguments = "" if call.has_arguments else as_text(holder.get("arguments"))
        call.has_arguments |= bool(arguments)
        return CallPiece(place, call.slot, arguments=arguments, closes=True)

    def _read_part(self, frame: Object, kind: str) -> list[Event]:
        part, item_id = as_object(frame.get("part")), frame.get("item_id")
        in_reasoning = any(s.id == item_id and s.kind == "reasoning" for s in self._seen.items)
        field = _FIELDS.get(as_text(part.get("type")))
        if SUMMARY in kind:
            field = SUMMARY
        elif field and in_reasoning:
            field = REASONING
        return _restated([(field, as_text(part.get("text")), ("part", "text"))] if field else [])

    def _read_last(self, response: Object, *, is_complete: bool) -> list[Event]:
        events: list[Event] = []
        parts: list[_Part] = []
        streamed = iter(list(self._calls))  # in order: vLLM gives them other ids here
        for place, item in _items(response, ("response",)):
            parts += _parts(item, place)
            if item.get("type") == FUNCTION_CALL and (call := next(streamed, None)):
                events.append(self._closing_piece(call, item, place))
            elif item.get("type") in TEXT_ITEMS or is_client_call(item):
                events += self._begin_item(item, place, is_whole=True)
        ending = self._read_end(response, ("response",), is_complete=is_complete)
        return [*_restated(parts, is_all=True), *events, *ending, Over()]

    def _read_end(self, response: Object, place: Place, *, is_complete: bool) -> list[Event]:
        usage = _usage(as_object(response.get("usage")))
        stop = self._stop(response, usage, is_complete=is_complete)
        # llama.cpp says `completed` whatever happened, and has no field in which to say otherwise.
        end = End(stop, place, is_certain="incomplete_details" in response)
        has_usage = isinstance(response.get("usage"), dict)
        return [end, Counted(usage, (*place, "usage"))] if has_usage else [end]

    def _stop(self, response: Object, usage: Usage, *, is_complete: bool) -> Stop:
        details, limit = response.get("incomplete_details"), self.request.token_limit
        status = as_text(response.get("status")) or "completed"
        named = stop_for(as_text(as_object(details).get("reason")) or status)
        if named in (Stop.FILTERED, Stop.ABORTED):
            return named
        if (
            details
            or not is_complete
            or status in _UNFINISHED
            or (limit is not None and usage.completion >= limit)
            or any(i.get("status") == "incomplete" for i in objects_in(response.get("output")))
        ):
            return Stop.LENGTH
        if status != "completed":
            return named
        return Stop.CALLS if self._calls else Stop.ANSWER


def _items(response: Object, place: Place) -> list[tuple[Place, Object]]:
    output = response.get("output")
    items = enumerate(output if isinstance(output, list) else ())
    return [((*place, "output", index), as_object(item)) for index, item in items]


def _parts(item: Object, place: Place) -> list[_Part]:
    """The item's type decides the field: LiteLLM's reasoning has parts of the answer's type."""
    fields = {"content": CONTENT} if item.get("type") == "message" else {}
    if item.get("type") == "reasoning":
        fields = {"summary": SUMMARY, "content": REASONING}
    return [
        (field, part["text"], (*place, key, index, "text"))
        for key, field in fields.items()
        if isinstance(item.get(key), list)
        for index, part in enumerate(item[key])
        if as_text(as_object(part).get("text"))
    ]


def _restated(parts: list[_Part], *, is_all: bool = False) -> list[Event]:
    by_field: dict[str, list[tuple[str, Place]]] = {}
    for field, text, place in parts:
        if text:
            by_field.setdefault(field, []).append((text, place))
    return [Restated(field, tuple(copies), is_all) for field, copies in by_field.items()]


def _call_keys(frame: Object, item: Object) -> list[str | int]:
    keys = (frame.get("item_id"), item.get("id"), frame.get("output_index"), item.get("call_id"))
    return [key for key in keys if isinstance(key, str | int) and key != ""]


def _usage(given: Object) -> Usage:
    of_input = as_object(given.get("input_tokens_details"))
    return Usage(
        as_tokens(given.get("input_tokens")),
        as_tokens(given.get("output_tokens")),
        as_tokens(of_input.get("cached_tokens")),
        as_tokens(as_object(given.get("output_tokens_details")).get("reasoning_tokens")),
        as_tokens(of_input.get("cache_write_tokens")),
    )


def read_usage(reply: Object) -> Usage:
    return _usage(as_object(reply.get("usage")))
