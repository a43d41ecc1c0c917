"""Ollama's replies to events. A whole reply has the form of a stream's last line."""

from toolmend.repair.ids import new_id
from toolmend.repair.reading.literals import dump_json
from toolmend.wire.codec import Decoder, Editor, as_tokens
from toolmend.wire.events import (
    CallPiece,
    Counted,
    End,
    Event,
    Failure,
    ForeignCall,
    Over,
    Stop,
    Text,
    Usage,
)
from toolmend.wire.frame_pattern import running_fields
from toolmend.wire.jsonio import Object, as_object, as_text, is_error, load_object
from toolmend.wire.ollama.edit import OllamaEditor
from toolmend.wire.ollama.encode import TEXT_FIELDS
from toolmend.wire.requests import ClientRequest
from toolmend.wire.stops import stop_for


class OllamaDecoder(Decoder):
    running = running_fields("created_at")

    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._calls = 0

    def editor(self) -> Editor:
        return OllamaEditor(self.request.model)

    def decode_frame(self, data: bytes, number: int) -> list[Event]:
        return self._read_line(load_object(data), data)

    def decode_body(self, body: bytes) -> list[Event]:
        reply = load_object(body)
        if reply.get("done") is False:  # only the first line of a reply
            reply |= {"done": True, "done_reason": "length"}
        return self._read_line(reply, body)

    def _read_line(self, line: Object, data: bytes) -> list[Event]:
        if is_error(line):
            return [Failure(data)]
        message = as_object(line.get("message"))
        events: list[Event] = [
            Text(field, message[key], ("message", key))
            for key, field in TEXT_FIELDS.items()
            if as_text(message.get(key))
        ]
        if isinstance(calls := message.get("tool_calls"), list):
            events += [self._read_call(as_object(call), n) for n, call in enumerate(calls)]
        return events + self._read_end(line) if line.get("done") else events

    def _read_call(self, call: Object, position: int) -> Event:
        if not isinstance(function := call.get("function"), dict):
            return ForeignCall()
        given, slot = function.get("arguments"), self._calls
        self._calls += 1
        return CallPiece(
            ("message", "tool_calls", position),
            slot,
            id=as_text(call.get("id")) or new_id(),  # optional here, and unique in other APIs
            name=as_text(function.get("name")),
            arguments=dump_json(given) if isinstance(given, dict) else as_text(given),
            flaw="arguments" if isinstance(given, str) else None,
            closes=True,
        )

    def _read_end(self, line: Object) -> list[Event]:
        stop = stop_for(as_text(line.get("done_reason")) or "stop")
        # The reason stays `stop` after calls.
        events: list[Event] = [End(Stop.CALLS if stop is Stop.ANSWER and self._calls else stop)]
        if "eval_count" in line or "prompt_eval_count" in line:
            events.append(Counted(read_usage(line), ()))
        return [*events, Over()]


def read_usage(reply: Object) -> Usage:
    keys = ("prompt_eval_count", "eval_count", "prompt_eval_cached_count")
    return Usage(*(as_tokens(reply.get(key)) for key in keys))
