"""Edit Chat Completions replies in place."""

from dataclasses import dataclass, field
from functools import cached_property

from toolmend.repair.reading.literals import dump_json
from toolmend.repair.verdict import CONTENT
from toolmend.wire.chat.encode import (
    DONE,
    FINISH_REASONS,
    call_deltas,
    call_json,
    chunk,
    usage_chunk,
)
from toolmend.wire.codec import Editor, of_type, usage_in, value_at
from toolmend.wire.edits import Close, DropCall, DropEnd, Edit, Finale, SetCall
from toolmend.wire.events import Stop
from toolmend.wire.framing import EVENTS, format_event
from toolmend.wire.jsonio import Object, as_object, loads, objects_in

_ENVELOPE = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
_BEFORE_FIRST_FRAME: Object = {"id": "", "created": 0, "model": ""}  # typed clients need each


@dataclass(slots=True)
class ChatSeen:
    """What the decoder notes for the editor."""

    first_frame: bytes = b""
    role_frames: dict[int, int] = field(default_factory=dict)  # by choice: the one that has it


class ChatEditor(Editor):
    def __init__(self, seen: ChatSeen) -> None:
        self._seen = seen

    def edit_frame(self, frame: Object, edits: list[Edit], number: int) -> list[Object]:
        _edit_calls(frame, edits)
        for part in objects_in(frame.get("choices")):
            delta = part["delta"] = as_object(part.get("delta"))
            if self._seen.role_frames.get(part.get("index") or 0) == number:
                delta["role"] = delta.get("role") or "assistant"
            else:
                delta.pop("role", None)
        for dropped in of_type(edits, DropEnd):
            value_at(frame, dropped.place)["finish_reason"] = None
        before: list[Object] = []
        for finale in of_type(edits, Finale):
            part = value_at(frame, finale.place or ())
            if any(part["delta"].values()):
                before.append(chunk(self._envelope, part["delta"], index=finale.choice))
            part["delta"] = {}
            part["finish_reason"] = _finish_reason(finale) or part["finish_reason"]
            before += self._additions(finale)
        return [*before, frame] if _says_anything(frame) else before

    def added_frames(self, edits: list[Edit], number: int) -> bytes:
        chunks = [added for finale in of_type(edits, Finale) for added in self._ending(finale)]
        if usage := usage_in(edits):
            chunks.append(usage_chunk(self._envelope, usage))
        return EVENTS.join(chunks) + b"".join(format_event(DONE) for _ in of_type(edits, Close))

    def edit_body(self, body: Object, edits: list[Edit]) -> None:
        _edit_calls(body, edits)
        for finale in of_type(edits, Finale):
            choice = body["choices"][finale.choice]
            choice["finish_reason"] = _finish_reason(finale) or choice.get("finish_reason")
            if finale.calls:
                message = choice["message"]
                message["tool_calls"] = list(map(call_json, finale.calls))
                message[CONTENT] = message.get(CONTENT) if finale.sent_text(CONTENT) else None
        for message in (as_object(c.get("message")) for c in objects_in(body.get("choices"))):
            if message.get("tool_calls"):
                message["role"] = message.get("role") or "assistant"

    def keep_alive(self, waiting: Object, number: int) -> Object:
        envelope = self._envelope if self._seen.first_frame else _BEFORE_FIRST_FRAME
        return chunk(envelope, {}, index=next(iter(self._seen.role_frames), 0))

    @cached_property
    def _envelope(self) -> Object:
        first = as_object(loads(self._seen.first_frame or b"{}"))
        return {key: first[key] for key in _ENVELOPE if key in first}

    def _additions(self, finale: Finale) -> list[Object]:
        deltas: list[Object] = [{CONTENT: finale.text}] if finale.text else []
        for index, arguments in finale.late_arguments:
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": arguments}}]})
        deltas += call_deltas(finale.calls, len(finale.earlier_calls))
        if deltas and finale.choice not in self._seen.role_frames:
            deltas[0]["role"] = "assistant"
        return [chunk(self._envelope, delta, index=finale.choice) for delta in deltas]

    def _ending(self, finale: Finale) -> list[Object]:
        reason = _finish_reason(finale)
        finish = [chunk(self._envelope, {}, reason, finale.choice)] if reason else []
        return self._additions(finale) + finish


def _finish_reason(finale: Finale) -> str | None:
    if finale.ends_with_calls:
        return FINISH_REASONS[Stop.CALLS]
    return FINISH_REASONS[Stop.ANSWER] if finale.is_replacement else None


def _edit_calls(holder: Object, edits: list[Edit]) -> None:
    for edit in of_type(edits, SetCall):
        call = value_at(holder, edit.place)
        function = call["function"] = as_object(call.get("function"))
        given = function.get("arguments")
        given = dump_json(given) if isinstance(given, dict) else given or ""
        function["arguments"] = given if edit.arguments is None else edit.arguments
        if "delta" in edit.place:
            call["index"] = edit.index
        if edit.is_first:
            call |= {"id": edit.id, "type": "function"}
        else:
            call.pop("id", None)
            call.pop("type", None)
        if edit.name is None:
            function.pop("name", None)
        elif edit.is_first:
            function["name"] = edit.name
    for dropped in reversed(list(of_type(edits, DropCall))):
        said = value_at(holder, dropped.place[:-2])
        del said["tool_calls"][dropped.place[-1]]
        if not said["tool_calls"]:
            del said["tool_calls"]


def _says_anything(frame: Object) -> bool:
    """Whether a chunk is worth sending once its text is cut."""
    if not frame.get("choices"):
        return bool(frame.get("usage"))
    if any(value is not None for key, value in frame.items() if key not in (*_ENVELOPE, "choices")):
        return True
    return any(
        any(value.values()) if key == "delta" else key != "index" and value is not None
        for choice in objects_in(frame.get("choices"))
        for key, value in choice.items()
    )
