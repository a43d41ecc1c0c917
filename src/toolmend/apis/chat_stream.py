"""A streamed Chat Completions reply."""

from collections.abc import Iterator
from typing import Any

import msgspec

from toolmend.apis.attempt import Attempt, add_usage, ending_of
from toolmend.apis.findings import Finding, findings_of
from toolmend.apis.hold import EDIT, PASS, Mark
from toolmend.apis.stream import DONE, ReplyStream, kept_text
from toolmend.apis.structured import WireCall, needs_new_finish
from toolmend.apis.structured_stream import StreamedCall, StreamedCalls
from toolmend.repair.message import Message
from toolmend.repair.options import Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import CONTENT, STRUCTURED, Ending, Rule, Verdict
from toolmend.wire.jsonio import Object, as_object, as_text, decode, dumps, loads, objects_in
from toolmend.wire.sse import format_event

TEXT_FIELDS = ("reasoning_content", "reasoning", CONTENT)
_ENVELOPE = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
_MOST_CHOICES = 1024


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    role: str | None = None
    tool_calls: list[Any] | None = None


class _ChunkChoice(msgspec.Struct, gc=False):
    index: int | None = 0
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_ChunkChoice] | None = None
    error: Any = None
    usage: Any = None


_DECODER = msgspec.json.Decoder(_Chunk)


class _Choice:
    def __init__(self, index: int, message: Message) -> None:
        self.index = index
        self.message = message
        self.calls: StreamedCalls | None = None
        self.recorded: list[Object] = []
        self.role_event: int | None = None  # the one event that should carry the role
        self.last_event = 0
        self.settled = False
        self.finish: str | None = None  # the server's
        self.is_open = True  # it has no finish reason, neither the server's nor ours
        self.replaced = False
        self.added: list[Object] = []  # call deltas still to send
        self.new_finish = False  # `tool_calls` is still to send


class ChatStream(ReplyStream):
    def __init__(self, request: Request, options: Options, *, record: bool = False) -> None:
        super().__init__(request, options, record=record)
        self.attempt = Attempt()
        self._choices: dict[int, _Choice] = {}
        self._first_chunk = b""
        self._lost_track = False
        self._owes_done = False
        self._broke = False
        self._extra_usage: Object = {}
        self._owes_usage = False

    def keep_alive(self) -> bytes:
        return self._format(self._chunk(next(iter(self._choices), 0), {}))

    def resume(self) -> bytes:
        """Send the reply as it is."""
        self.paused = False
        return self.drain()

    def replace(self, calls: list[WireCall], usage: Object) -> bytes:
        """Send these calls in place of the failed attempt."""
        verdict = self.attempt.verdict
        for choice in self._choices.values():
            if verdict.start is not None:
                choice.message.scanners[verdict.field].cut = verdict.start
            choice.replaced = True
            self._end_with(choice, calls)
        self._extra_usage, self._owes_usage = usage, bool(usage and self.attempt.usage)
        self._edit_all = self._owes_done = True
        return self.resume()

    def _read(self, data: bytes) -> list[Mark]:
        chunk = decode(_DECODER, data)
        if chunk.error:
            return self._end(Ending.CUT)
        if chunk.usage:
            self.attempt.usage = as_object(chunk.usage)
        marks: list[Mark] = []
        must_edit = False
        for part in chunk.choices or ():
            choice = self._choices.get(part.index or 0) or self._add_choice(part.index or 0, data)
            if not choice.settled:
                choice.last_event = self._arrived
            if delta := part.delta:
                if delta.reasoning_content:
                    marks.append(
                        self._feed_text(choice.message, TEXT_FIELDS[0], delta.reasoning_content)
                    )
                if delta.reasoning:
                    marks.append(self._feed_text(choice.message, TEXT_FIELDS[1], delta.reasoning))
                if delta.content:
                    marks.append(self._feed_text(choice.message, CONTENT, delta.content))
                if delta.tool_calls or delta.role is not None:
                    must_edit |= self._read_calls(choice, delta, marks)
            if part.finish_reason and not choice.settled:
                must_edit |= self._settle(choice, ending_of(part.finish_reason), part.finish_reason)
        return [*marks, EDIT] if must_edit else marks

    def _add_choice(self, index: int, data: bytes) -> _Choice:
        if len(self._choices) >= _MOST_CHOICES:
            self._reach_limit()
        self._first_chunk = self._first_chunk or data
        message = Message(self.request, self.options, record=self._record)
        if self._lost_track:
            message.abandon(Rule.UNREADABLE)
        choice = self._choices[index] = _Choice(index, message)
        return choice

    def _read_calls(self, choice: _Choice, delta: _Delta, marks: list[Mark]) -> bool:
        """Returns whether the delta's role is wrong."""
        if delta.tool_calls:
            choice.message.abandon(Rule.STRUCTURED)
            if choice.calls is None and not choice.settled and STRUCTURED in self.options.repair:
                choice.calls = StreamedCalls(self.request, self.options)
            for call in delta.tool_calls:
                marks.append(
                    choice.calls.read(call) if choice.calls and not choice.settled else PASS
                )
        if self._record and (choice.calls or choice.role_event is None):
            given = {"role": delta.role, "tool_calls": delta.tool_calls}
            choice.recorded.append(
                {key: value for key, value in given.items() if value is not None}
            )
        is_first = choice.role_event is None and bool(delta.role or choice.calls)
        if is_first:
            choice.role_event = self._arrived
        is_wrong = not delta.role if is_first else delta.role is not None
        if choice.calls is None or not is_wrong:
            return False
        choice.calls.mends.add("role")
        return True

    def _settle(self, choice: _Choice, ending: Ending, finish: str | None) -> bool:
        """Judge a choice that has ended. Returns whether its ending must be rewritten."""
        choice.settled, choice.finish = True, finish
        verdict = choice.message.settle(ending)
        findings = findings_of(choice.message, verdict)
        calls = [WireCall(call.id, call.name, call.arguments_json) for call in verdict.calls]
        if calls:
            self._end_with(choice, calls)
            self._owes_done = True
        elif structured := choice.calls:
            cut_off = ending is Ending.CUT
            choice.added = structured.finish(cut_off=cut_off, announced=bool(finish))
            if not cut_off and structured.are_complete():
                self._owes_done = True
                choice.new_finish = needs_new_finish(finish, self.request)
                structured.mends |= {"finish_reason"} if choice.new_finish else set()
            if structured.mends:
                findings.append(self._mended(choice, structured.mends))
        choice.is_open = not (finish or choice.new_finish)
        self.findings += findings
        if self.request.recovering:
            self._note_attempt(choice, calls, verdict, ending)
        return bool(choice.added or choice.new_finish)

    def _mended(self, choice: _Choice, mends: set[str]) -> Finding:
        case = {
            "deltas": choice.recorded,
            "finish_reason": choice.finish,
            "done": "done" not in mends,
        }
        verdict = Verdict(family=STRUCTURED, mends=tuple(sorted(mends)))
        return Finding(verdict, case if self._record else None)

    def _note_attempt(
        self, choice: _Choice, calls: list[WireCall], verdict: Verdict, ending: Ending
    ) -> None:
        attempt, structured = self.attempt, choice.calls
        attempt.verdict = verdict
        attempt.calls = [call.to_wire() for call in structured.calls] if structured else calls
        # Calls that have already gone out cannot be taken back.
        sent = structured and (
            structured.foreign or any(call.arguments.overflowed for call in structured.calls)
        )
        attempt.judgeable = ending is Ending.CLEAN and not sent and len(self._choices) == 1
        suspect = attempt.calls or verdict.failed_attempt or self.request.forces_call
        self.paused = attempt.judgeable and bool(suspect)

    @staticmethod
    def _end_with(choice: _Choice, calls: list[WireCall]) -> None:
        choice.added = [{"index": index} | call.to_json() for index, call in enumerate(calls)]
        choice.new_finish = True

    def _end(self, ending: Ending) -> list[Mark]:
        for choice in self._choices.values():
            if not choice.settled:
                self._edit_all |= self._settle(choice, ending, None)
        # `[DONE]` would make a choice that was cut off look finished.
        unfinished = any(choice.is_open for choice in self._choices.values())
        self._broke |= ending is Ending.CUT
        self._owes_done &= not (unfinished or self._broke)
        for choice in self._choices.values() if self._owes_done and not self.saw_done else ():
            if choice.calls and not choice.calls.mends:
                self.findings.append(self._mended(choice, {"done"}))
        owes_chunks = any(choice.added or choice.new_finish for choice in self._choices.values())
        return [EDIT] if owes_chunks or self.paused or self._owes_done else []

    def _lose_track(self) -> None:
        self._lost_track = True
        for choice in self._choices.values():
            choice.message.abandon(Rule.UNREADABLE)

    def _rewrite(self, event: Object, marks: list[Mark]) -> list[Object] | None:
        before: list[Object] = []
        after: list[Object] = []
        changed = False
        pending = iter(marks)
        for part in objects_in(event.get("choices")):
            if (choice := self._choices.get(part.get("index") or 0)) is None:
                continue
            changed |= self._rewrite_delta(choice, part, pending)
            if self._released != choice.last_event or not (choice.added or choice.new_finish):
                continue
            changed = True
            if not part.get("finish_reason"):
                after += self._ending_chunks(choice)
                continue
            if any(part["delta"].values()):
                before.append(self._chunk(choice.index, part["delta"]))
            part["delta"] = {}
            if choice.new_finish:
                part["finish_reason"], choice.new_finish = "tool_calls", False
            before += self._ending_chunks(choice)
        if self._extra_usage and event.get("usage"):
            event["usage"], changed = add_usage(as_object(event["usage"]), self._extra_usage), True
            self._owes_usage = False
        if not changed:
            return None
        return [*before, *([event] if _says_anything(event) else []), *after]

    def _rewrite_delta(self, choice: _Choice, part: Object, marks: Iterator[Mark]) -> bool:
        """Takes the marks in the order in which `_read` made them."""
        given = as_object(part.get("delta"))
        delta = part["delta"] = dict(given)
        for field in TEXT_FIELDS:
            if as_text(delta.get(field)):
                delta[field] = kept_text(delta[field], next(marks, PASS))
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [_mended_call(call, next(marks, PASS)) for call in calls]
            if choice.replaced:
                del delta["tool_calls"]
        if self._released == choice.role_event:
            delta["role"] = delta.get("role") or "assistant"
        elif delta.get("role") is not None and (choice.calls or choice.new_finish):
            del delta["role"]
        return delta != given

    def _ending_chunks(self, choice: _Choice) -> list[Object]:
        deltas: list[Object] = [{"tool_calls": [call]} for call in choice.added]
        if deltas and choice.role_event is None:
            deltas[0]["role"] = "assistant"
        chunks = [self._chunk(choice.index, delta) for delta in deltas]
        if choice.new_finish:
            chunks.append(self._chunk(choice.index, {}, "tool_calls"))
        choice.added, choice.new_finish = [], False
        return chunks

    def _closing(self) -> bytes:
        choices = self._choices.values()
        chunks = [chunk for choice in choices for chunk in self._ending_chunks(choice)]
        if self._owes_usage:  # the server's own count went out before the failure was known
            usage, self._owes_usage = add_usage(self.attempt.usage, self._extra_usage), False
            chunks.append(self._chunk(0, {}) | {"choices": [], "usage": usage})
        added = b"".join(map(self._format, chunks))
        return added + format_event(DONE) if self._owes_done and not self.saw_done else added

    def _chunk(self, index: int, delta: Object, finish: str | None = None) -> Object:
        first = as_object(loads(self._first_chunk or b"{}"))
        chunk = {key: first[key] for key in _ENVELOPE if key in first}
        choice = {"index": index, "delta": delta, "finish_reason": finish}
        return chunk | {"object": "chat.completion.chunk", "choices": [choice]}

    def _format(self, event: Object) -> bytes:
        return format_event(dumps(event))


def _mended_call(delta: Any, mark: Mark) -> Any:
    call, number, end = mark
    return (
        call.rewrite(delta, number) if isinstance(call, StreamedCall) and end > call.cut else delta
    )


def _says_anything(chunk: Object) -> bool:
    """Whether a chunk is worth sending once its text is cut."""
    if any(value is not None for key, value in chunk.items() if key not in (*_ENVELOPE, "choices")):
        return True
    return any(
        any(value.values()) if key == "delta" else key != "index" and value is not None
        for choice in chunk["choices"]
        for key, value in choice.items()
    )
