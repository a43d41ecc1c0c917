"""Write Chat Completions replies."""

import time

from toolmend.repair.ids import new_id
from toolmend.repair.verdict import CONTENT
from toolmend.wire.chat.content import REASONING_KEYS
from toolmend.wire.codec import Writer
from toolmend.wire.events import Stop, Turn, Usage, WireCall
from toolmend.wire.framing import EVENTS, format_event
from toolmend.wire.jsonio import Object
from toolmend.wire.requests import ClientRequest

DONE = b"[DONE]"
FINISH_REASONS = {
    Stop.ANSWER: "stop",
    Stop.CALLS: "tool_calls",
    Stop.LENGTH: "length",
    Stop.FILTERED: "content_filter",
}


def call_json(call: WireCall) -> Object:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def call_deltas(calls: tuple[WireCall, ...], first: int = 0) -> list[Object]:
    return [{"tool_calls": [{"index": n} | call_json(c)]} for n, c in enumerate(calls, first)]


def chunk(envelope: Object, delta: Object, finish: str | None = None, index: int = 0) -> Object:
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    return envelope | {"object": "chat.completion.chunk", "choices": [choice]}


def usage_chunk(envelope: Object, usage: Usage) -> Object:
    return chunk(envelope, {}) | {"choices": [], "usage": usage_fields(usage)}


def usage_fields(usage: Usage) -> Object:
    fields: Object = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
    }
    if usage.cached:
        fields["prompt_tokens_details"] = {"cached_tokens": usage.cached}
    if usage.reasoning:
        fields["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning}
    return fields


class ChatWriter(Writer):
    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._envelope: Object = {
            "id": f"chatcmpl-{new_id()}",
            "created": int(time.time()),
            "model": request.model,
        }

    def stream(self, turn: Turn) -> bytes:
        self._take_id(turn)
        return super().stream(turn)

    def _take_id(self, turn: Turn) -> None:
        if turn.id and not self.has_begun:
            self._envelope["id"] = turn.id

    def _opening(self) -> bytes:
        return EVENTS.format(chunk(self._envelope, {"role": "assistant", CONTENT: ""}))

    def text(self, field: str, text: str) -> bytes:
        # A client that was set up for one server reads only that server's name for reasoning.
        keys = (CONTENT,) if field == CONTENT else REASONING_KEYS
        return EVENTS.format(chunk(self._envelope, dict.fromkeys(keys, text)))

    def _ending(self, turn: Turn) -> bytes:
        chunks = [chunk(self._envelope, delta) for delta in call_deltas(turn.calls)]
        chunks.append(chunk(self._envelope, {}, FINISH_REASONS[turn.stop]))
        if turn.usage and self.request.wants_usage:
            chunks.append(usage_chunk(self._envelope, turn.usage))
        return EVENTS.join(chunks) + format_event(DONE)

    def keep_alive(self) -> bytes:
        return EVENTS.format(chunk(self._envelope, {}))

    def before_any_reply(self) -> bytes:
        """Its id is empty, since a stream must not have two."""
        return EVENTS.format(chunk(self._envelope | {"id": ""}, {}))

    def error(self, body: Object) -> bytes:
        return EVENTS.format(body)

    def body(self, turn: Turn) -> Object:
        self._take_id(turn)
        message: Object = {"role": "assistant", CONTENT: turn.text or (None if turn.calls else "")}
        if turn.reasoning:
            message |= dict.fromkeys(REASONING_KEYS, turn.reasoning)
        if turn.calls:
            message["tool_calls"] = list(map(call_json, turn.calls))
        choice = {"index": 0, "message": message, "finish_reason": FINISH_REASONS[turn.stop]}
        body = self._envelope | {"object": "chat.completion", "choices": [choice]}
        return body | {"usage": usage_fields(turn.usage)} if turn.usage else body
