"""Write Messages replies."""

from toolmend.repair.verdict import CONTENT
from toolmend.wire.codec import REASONING, Writer, texts_in
from toolmend.wire.events import Stop, Turn, Usage, WireCall
from toolmend.wire.framing import NAMED_EVENTS
from toolmend.wire.jsonio import Object, exact_arguments
from toolmend.wire.own_ids import unguessable_id
from toolmend.wire.requests import ClientRequest

TEXT_FIELDS = {"text": CONTENT, "thinking": REASONING}  # by a block's type, which is also its key
STOP_REASONS = {
    Stop.ANSWER: "end_turn",
    Stop.CALLS: "tool_use",
    Stop.LENGTH: "max_tokens",
    Stop.FILTERED: "refusal",
}
_KINDS = {field: kind for kind, field in TEXT_FIELDS.items()}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def error_body(status: int, code: str, message: str) -> Object:
    detail = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    return {"type": "error", "error": detail}


def usage_fields(usage: Usage) -> Object:
    # Clients add the cached tokens to `input_tokens`.
    cached = {
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.newly_cached,
    }
    fields = {
        "input_tokens": max(usage.prompt - sum(cached.values()), 0),
        "output_tokens": usage.completion,
    }
    return fields | {key: count for key, count in cached.items() if count}


def text_block(field: str, text: str) -> Object:
    block = {"type": _KINDS[field], _KINDS[field]: text}
    return block if field == CONTENT else block | {"signature": ""}


def call_block(call: WireCall) -> Object:
    arguments = exact_arguments(call.arguments)
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def block_start(index: int, block: Object) -> Object:
    return {"type": "content_block_start", "index": index, "content_block": block}


def block_stop(index: int) -> Object:
    return {"type": "content_block_stop", "index": index}


def text_delta(index: int, field: str, text: str) -> Object:
    delta = {"type": f"{_KINDS[field]}_delta", _KINDS[field]: text}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def arguments_delta(index: int, arguments: str) -> Object:
    delta = {"type": "input_json_delta", "partial_json": arguments}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def call_frames(calls: tuple[WireCall, ...], first: int) -> list[Object]:
    frames = []
    for index, call in enumerate(calls, first):
        start = block_start(index, {"type": "tool_use", "id": call.id, "name": call.name})
        start["content_block"]["input"] = {}
        frames += [start, arguments_delta(index, call.arguments), block_stop(index)]
    return frames


def stop_fields(stop: Stop) -> Object:
    return {"stop_reason": STOP_REASONS[stop], "stop_sequence": None}


def message_delta(stop: Stop, usage: Usage | None) -> Object:
    # The SDK raises on one without usage.
    counts = usage_fields(usage) if usage else {"output_tokens": 0}
    return {"type": "message_delta", "delta": stop_fields(stop), "usage": counts}


class MessagesWriter(Writer):
    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._head: Object = {
            "id": unguessable_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": request.model,
        }
        self._blocks = 0
        self._first_blocks: list[Object] = []
        self._open_field: str | None = None

    def _opening(self) -> bytes:
        empty: Object = {"content": [], "stop_reason": None, "stop_sequence": None}
        message = self._head | empty | {"usage": usage_fields(Usage())}
        return NAMED_EVENTS.format({"type": "message_start", "message": message})

    def text(self, field: str, text: str) -> bytes:
        frames = []
        if field != self._open_field:
            frames = [*self._close_block(), block_start(self._blocks, text_block(field, ""))]
            self._blocks, self._open_field = self._blocks + 1, field
        return NAMED_EVENTS.join([*frames, text_delta(self._blocks - 1, field, text)])

    def block(self, block: Object) -> bytes:
        """A whole block, which comes before those of the turn."""
        self._first_blocks.append(block)
        self._blocks += 1
        index = self._blocks - 1
        return NAMED_EVENTS.join([block_start(index, block), block_stop(index)])

    def _ending(self, turn: Turn) -> bytes:
        frames = self._close_block() + call_frames(turn.calls, self._blocks)
        last = message_delta(turn.stop, turn.usage) | {"delta": self._stop_fields(turn)}
        return NAMED_EVENTS.join([*frames, last, {"type": "message_stop"}])

    def keep_alive(self) -> bytes:
        """An empty delta where a block is open, since some clients drop `ping` unseen."""
        if self._open_field:
            return self.text(self._open_field, "")
        return NAMED_EVENTS.format({"type": "ping"})

    def error(self, body: Object) -> bytes:
        return NAMED_EVENTS.format(body)

    def body(self, turn: Turn) -> Object:
        blocks = self._first_blocks + [text_block(field, text) for field, text in texts_in(turn)]
        content = {"content": blocks + list(map(call_block, turn.calls))}
        usage = {"usage": usage_fields(turn.usage or Usage())}
        return self._head | content | self._stop_fields(turn) | usage

    def _stop_fields(self, turn: Turn) -> Object:
        """A stop string that the proxy or the server added is no concern of the client's."""
        asked = self.request.given("stop_sequences")
        if turn.stop_sequence and isinstance(asked, list) and turn.stop_sequence in asked:
            return {"stop_reason": "stop_sequence", "stop_sequence": turn.stop_sequence}
        return stop_fields(turn.stop)

    def _close_block(self) -> list[Object]:
        was_open, self._open_field = self._open_field, None
        index = self._blocks - 1
        if was_open != REASONING:
            return [block_stop(index)] if was_open else []
        # The AI SDK sends thinking back only if it has had this event, which the API always has.
        signature = {"type": "signature_delta", "signature": ""}
        return [
            {"type": "content_block_delta", "index": index, "delta": signature},
            block_stop(index),
        ]
