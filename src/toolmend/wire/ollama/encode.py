"""Write Ollama's replies."""

from datetime import UTC, datetime

from toolmend.repair.verdict import CONTENT
from toolmend.wire.codec import REASONING, Writer
from toolmend.wire.events import Stop, Turn, Usage, WireCall
from toolmend.wire.framing import LINES
from toolmend.wire.jsonio import Object, exact_arguments

TEXT_FIELDS = {"thinking": REASONING, CONTENT: CONTENT}  # by a message's key
_KEYS = {field: key for key, field in TEXT_FIELDS.items()}
_CUT_OFF_REASONS = {Stop.LENGTH: "length", Stop.FILTERED: "content_filter"}


def usage_fields(usage: Usage) -> Object:
    return {"prompt_eval_count": usage.prompt, "eval_count": usage.completion}


def calls_json(calls: tuple[WireCall, ...], first: int = 0) -> list[Object]:
    return [
        {
            "id": call.id,
            "function": {
                "index": index,
                "name": call.name,
                "arguments": exact_arguments(call.arguments),
            },
        }
        for index, call in enumerate(calls, first)
    ]


def line(model: str, said: Object) -> Object:
    now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
    message = {"role": "assistant", CONTENT: ""} | said
    return {"model": model, "created_at": now, "message": message, "done": False}


def last_line(model: str, said: Object, stop: Stop, usage: Usage | None) -> Object:
    ending = {"done": True, "done_reason": _CUT_OFF_REASONS.get(stop, "stop")}
    return line(model, said) | ending | (usage_fields(usage) if usage else {})


class OllamaWriter(Writer):
    def _opening(self) -> bytes:
        return b""

    def text(self, field: str, text: str) -> bytes:
        return LINES.format(line(self.request.model, {_KEYS[field]: text}))

    def _ending(self, turn: Turn) -> bytes:
        model, calls = self.request.model, turn.calls
        lines = [line(model, {"tool_calls": calls_json(calls)})] if calls else []
        return LINES.join([*lines, last_line(model, {}, turn.stop, turn.usage)])

    def keep_alive(self) -> bytes:
        return LINES.format(line(self.request.model, {}))

    def error(self, body: Object) -> bytes:
        return LINES.format(body)

    def body(self, turn: Turn) -> Object:
        given = {CONTENT: turn.text, "thinking": turn.reasoning}
        said = given | {"tool_calls": calls_json(turn.calls)}
        filled = {key: value for key, value in said.items() if value}
        return last_line(self.request.model, filled, turn.stop, turn.usage)
