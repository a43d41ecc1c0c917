"""Write Responses replies."""

import time

from toolmend.wire.codec import REASONING, Writer, texts_in
from toolmend.wire.events import Stop, Turn, Usage
from toolmend.wire.framing import NAMED_EVENTS
from toolmend.wire.jsonio import Object
from toolmend.wire.own_ids import unguessable_id
from toolmend.wire.requests import ClientRequest
from toolmend.wire.responses.echo import echoed_settings, wants_summary
from toolmend.wire.responses.items import (
    SUMMARY,
    call_item,
    item_frames,
    text_delta,
    text_end,
    text_item,
    text_opening,
)

_INCOMPLETE = {Stop.LENGTH: "max_output_tokens", Stop.FILTERED: "content_filter"}
# By the code of an error body. Codex compacts only after the first, which the SDK does not list.
_FAILURE_CODES = {
    "context_length_exceeded": "context_length_exceeded",
    "busy": "rate_limit_exceeded",
    **dict.fromkeys(
        ("template_refused", "bad_history_call", "content_refused", "schema_refused"),
        "invalid_prompt",
    ),
}


def usage_fields(usage: Usage) -> Object:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {
            "cached_tokens": usage.cached,
            "cache_write_tokens": usage.newly_cached,
        },
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }


def finished(response: Object, output: list[Object], stop: Stop, usage: Usage | None) -> Object:
    reason = _INCOMPLETE.get(stop)
    return response | {
        "status": "incomplete" if reason else "completed",
        "completed_at": None if reason else int(time.time()),
        "incomplete_details": {"reason": reason} if reason else None,
        "error": None,
        "output": output,
        "usage": usage_fields(usage) if usage else None,
    }


def response_frame(response: Object) -> Object:
    return {"type": f"response.{response['status']}", "response": response}


def progress_frame(response: Object, next_number: int) -> Object:
    """It repeats the last number, so that the other frames need no new ones."""
    number = max(next_number - 1, 0)
    return {"type": "response.in_progress", "response": response, "sequence_number": number}


class ResponsesWriter(Writer):
    """`finished_response` is the Response as the client got it, once it has been written."""

    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._response: Object = {
            "id": unguessable_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "model": request.model,
            "status": "in_progress",
            "output": [],
            **dict.fromkeys(("completed_at", "incomplete_details", "error", "usage")),
            "background": False,
            "service_tier": "default",
            **echoed_settings(request),
        }
        self.finished_response: Object | None = None
        # Some clients show no reasoning but a summary.
        self._fields = {REASONING: SUMMARY} if wants_summary(self._response) else {}
        self._number = 0
        self._items: list[Object] = []
        self._open_field: str | None = None
        self._open_text: list[str] = []

    def _opening(self) -> bytes:
        return self._numbered([{"type": "response.created", "response": self._response}])

    def text(self, field: str, text: str) -> bytes:
        frames = []
        if field != self._open_field:
            frames = self._close_item()
            self._items.append(self._text_item(field, ""))
            frames += text_opening(self._items[-1], len(self._items) - 1)
            self._open_field = field
        self._open_text.append(text)
        return self._numbered([*frames, text_delta(self._items[-1], len(self._items) - 1, text)])

    def item(self, item: Object) -> bytes:
        """A whole item, which comes before those of the turn."""
        self._items.append(item)
        return self._numbered(item_frames(item, len(self._items) - 1))

    def _ending(self, turn: Turn) -> bytes:
        frames = self._close_item()
        for call in turn.calls:
            self._items.append(call_item(call, self.request.tools))
            frames += item_frames(self._items[-1], len(self._items) - 1)
        self.finished_response = finished(self._response, self._items, turn.stop, turn.usage)
        return self._numbered([*frames, response_frame(self.finished_response)])

    def keep_alive(self) -> bytes:
        return NAMED_EVENTS.format(progress_frame(self._response, self._number))

    def error(self, body: Object) -> bytes:
        """Codex ignores most `error` events, but not this."""
        code = _FAILURE_CODES.get(body["error"]["code"], "server_error")
        error = {"code": code, "message": body["error"]["message"]}
        self.finished_response = self._response | {"status": "failed", "error": error}
        return self._numbered([response_frame(self.finished_response)])

    def body(self, turn: Turn) -> Object:
        items = self._items + [self._text_item(field, text) for field, text in texts_in(turn)]
        items += [call_item(call, self.request.tools) for call in turn.calls]
        self.finished_response = finished(self._response, items, turn.stop, turn.usage)
        return self.finished_response

    def _text_item(self, field: str, text: str, item_id: str = "") -> Object:
        return text_item(self._fields.get(field, field), text, item_id)

    def _close_item(self) -> list[Object]:
        if self._open_field is None:
            return []
        item = self._text_item(self._open_field, "".join(self._open_text), self._items[-1]["id"])
        self._items[-1], self._open_field, self._open_text = item, None, []
        return text_end(item, len(self._items) - 1)

    def _numbered(self, frames: list[Object]) -> bytes:
        first, self._number = self._number, self._number + len(frames)
        return NAMED_EVENTS.join(f | {"sequence_number": n} for n, f in enumerate(frames, first))
