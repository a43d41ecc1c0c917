"""Messages replies to events."""

from toolmend.repair.reading.literals import dump_json
from toolmend.wire.codec import Decoder, Editor, as_tokens
from toolmend.wire.events import (
    CallPiece,
    Counted,
    End,
    Event,
    Failure,
    OtherBlock,
    Over,
    Place,
    Signature,
    Stop,
    Text,
    Usage,
)
from toolmend.wire.jsonio import Object, as_count, as_object, as_text, is_error, load_object
from toolmend.wire.messages.edit import MessagesEditor, MessagesSeen
from toolmend.wire.messages.encode import STOP_REASONS, TEXT_FIELDS
from toolmend.wire.requests import ClientRequest
from toolmend.wire.stops import stop_for


class MessagesDecoder(Decoder):
    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._seen = MessagesSeen()
        self._slots: dict[int, int] = {}  # of the calls, by their blocks' indexes
        self._calls = 0
        self._without_arguments: set[int] = set()
        self._usage: Object = {}

    def editor(self) -> Editor:
        return MessagesEditor(self._seen)

    def decode_frame(self, data: bytes, number: int) -> list[Event]:
        frame = load_object(data)
        kind, index = frame.get("type"), as_count(frame.get("index"))
        if is_error(frame):
            return [Failure(data)]
        if kind == "content_block_delta":
            return self._read_delta(as_object(frame.get("delta")), index)
        if kind == "content_block_start":
            return self._start_block(as_object(frame.get("content_block")), index)
        if kind == "content_block_stop":
            return self._stop_block(index)
        if kind == "message_start":
            self._usage = as_object(as_object(frame.get("message")).get("usage"))
        elif kind == "message_delta":
            return self._read_end(as_object(frame.get("delta")), frame)
        return [Over()] if kind == "message_stop" else []

    def decode_body(self, body: bytes) -> list[Event]:
        reply = load_object(body)
        if is_error(reply):
            return [Failure(body)]
        blocks = reply.get("content")
        events: list[Event] = []
        for index, block in enumerate(blocks if isinstance(blocks, list) else ()):
            events += self._read_block(as_object(block), ("content", index), is_whole=True)
        return events + self._read_end(reply, reply)

    def _start_block(self, block: Object, index: int) -> list[Event]:
        self._seen.blocks += 1
        self._seen.open_blocks.append(index)
        self._slots.pop(index, None)
        if block.get("type") == "tool_use":
            self._slots[index] = self._calls
            if not block.get("input"):
                self._without_arguments.add(self._calls)
        return self._read_block(block, ("content_block",), is_whole=False)

    def _read_block(self, block: Object, place: Place, *, is_whole: bool) -> list[Event]:
        kind = as_text(block.get("type"))
        if kind != "tool_use":
            return _read_text(block, place) if kind in TEXT_FIELDS else [OtherBlock()]
        given, slot = block.get("input"), self._calls
        self._calls += 1
        # In a stream, an empty `input` only stands in for the deltas.
        arguments = dump_json(given) if isinstance(given, dict) and (given or is_whole) else ""
        return [
            CallPiece(
                place,
                slot,
                id=as_text(block.get("id")),
                name=as_text(block.get("name")),
                arguments=arguments or as_text(given),
                flaw="arguments" if isinstance(given, str) and given else None,
            )
        ]

    def _read_delta(self, delta: Object, index: int) -> list[Event]:
        if index not in self._slots:
            return _read_text(delta, ("delta",))
        arguments = as_text(delta.get("partial_json"))
        if arguments.strip():
            self._without_arguments.discard(self._slots[index])
        return [CallPiece(("delta",), self._slots[index], arguments=arguments)]

    def _stop_block(self, index: int) -> list[Event]:
        if index in self._seen.open_blocks:
            self._seen.open_blocks.remove(index)
        if (slot := self._slots.get(index)) is None:
            return []
        arguments = "{}" if slot in self._without_arguments else ""
        return [CallPiece((), slot, arguments=arguments, closes=True)]

    def _read_end(self, holder: Object, frame: Object) -> list[Event]:
        events: list[Event] = []
        if reason := as_text(holder.get("stop_reason")):
            stop = stop_for(reason, word_for_calls=STOP_REASONS[Stop.CALLS])
            events.append(End(stop, sequence=as_text(holder.get("stop_sequence"))))
        if isinstance(given := frame.get("usage"), dict):
            self._usage |= {key: value for key, value in given.items() if value is not None}
            events.append(Counted(_usage(self._usage), ("usage",)))
        return events


def _read_text(holder: Object, place: Place) -> list[Event]:
    events: list[Event] = [
        Text(field, holder[key], (*place, key))
        for key, field in TEXT_FIELDS.items()
        if as_text(holder.get(key))
    ]
    return [*events, Signature()] if holder.get("signature") else events


def _usage(given: Object) -> Usage:
    cached = as_tokens(given.get("cache_read_input_tokens"))
    newly_cached = as_tokens(given.get("cache_creation_input_tokens"))
    prompt = as_tokens(given.get("input_tokens")) + cached + newly_cached
    return Usage(prompt, as_tokens(given.get("output_tokens")), cached, newly_cached=newly_cached)


def read_usage(reply: Object) -> Usage:
    return _usage(as_object(reply.get("usage")))
