"""Chat Completions replies to events."""

from typing import Any

import msgspec

from toolmend.repair.reading.literals import dump_json
from toolmend.repair.verdict import CONTENT
from toolmend.wire.chat.edit import ChatEditor, ChatSeen
from toolmend.wire.chat.encode import DONE, FINISH_REASONS
from toolmend.wire.codec import Decoder, Editor, as_tokens
from toolmend.wire.events import (
    CallPiece,
    Counted,
    End,
    Event,
    Failure,
    ForeignCall,
    Named,
    OtherBlock,
    Over,
    Place,
    Signature,
    Stop,
    Text,
    Usage,
    WrongRole,
)
from toolmend.wire.frame_pattern import running_fields
from toolmend.wire.jsonio import Object, as_object, as_text, decode
from toolmend.wire.requests import ClientRequest
from toolmend.wire.stops import stop_for

_LONGEST_DONE = 16
_OLLAMA = "fp_ollama"


class _Said(msgspec.Struct, gc=False):
    """A message, or a delta of one."""

    content: str | list[Any] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: Any = None
    role: str | None = None
    tool_calls: list[Any] | None = None
    function_call: Any = None


class _ChatChoice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Said | None = None
    message: _Said | None = None
    finish_reason: str | None = None
    stop_reason: Any = None  # the stop string or token, as vLLM names it
    matched_stop: Any = None  # and as SGLang does


class _Completion(msgspec.Struct, gc=False):
    choices: list[_ChatChoice] | None = None
    id: Any = None
    usage: Any = None
    error: Any = None
    object: Any = None
    type: Any = None
    system_fingerprint: Any = None


_DECODER = msgspec.json.Decoder(_Completion)


class ChatDecoder(Decoder):
    must_end = False  # some servers never send a finish reason or `[DONE]`
    running = running_fields("created", r"\w+_tokens", r"predicted_\w+", "obfuscation")

    def __init__(self, request: ClientRequest) -> None:
        super().__init__(request)
        self._seen = ChatSeen()
        self._with_calls: set[int] = set()
        self._foreign: set[int] = set()
        self._is_ollama = False

    def editor(self) -> Editor:
        return ChatEditor(self._seen)

    def decode_frame(self, data: bytes, number: int) -> list[Event]:
        if len(data) < _LONGEST_DONE and data.strip() == DONE:
            return [Over()]
        return self._decode(data, "delta", number)

    def decode_body(self, body: bytes) -> list[Event]:
        return self._decode(body, "message", 0)

    def _decode(self, data: bytes, key: str, number: int) -> list[Event]:
        reply = decode(_DECODER, data)
        if reply.error or reply.object == "error" or reply.type == "error":
            return [Failure(data)]
        events: list[Event] = []
        is_delta = key == "delta"
        if reply.choices and not self._seen.first_frame:
            self._seen.first_frame = data
            events.append(Named(as_text(reply.id)))
            self.must_end = self._is_ollama = reply.system_fingerprint == _OLLAMA
        for position, part in enumerate(reply.choices or ()):
            choice = (part.index or 0) if is_delta else position
            if said := part.delta if is_delta else part.message:
                place = ("choices", position, key)
                _read_texts(said, place, choice, events)
                if said.tool_calls or said.function_call or said.role is not None:
                    self._read_calls(said, place, choice, events)
                    self._read_role(said.role, choice, number, events)
            if part.finish_reason:
                stop = self._stop(part.finish_reason)
                sequence = as_text(part.stop_reason) or as_text(part.matched_stop)
                events.append(End(stop, ("choices", position), choice=choice, sequence=sequence))
        if isinstance(reply.usage, dict):
            events.append(Counted(_usage(reply.usage), ("usage",), not reply.choices))
        return events

    def _stop(self, reason: str) -> Stop:
        stop = stop_for(reason, word_for_calls=FINISH_REASONS[Stop.CALLS])
        # OpenAI and vLLM answer a named choice with `stop`, so there it is no fault.
        is_named_call = reason == "stop" and self.request.named_choice and self._with_calls
        return Stop.CALLS if is_named_call else stop

    def _read_calls(self, said: _Said, place: Place, choice: int, events: list[Event]) -> None:
        if said.function_call:
            events.append(ForeignCall(choice))
        for position, call in enumerate(said.tool_calls or ()):
            # A foreign call's later deltas need not say what they are.
            if choice in self._foreign or not _is_function_call(call):
                self._foreign.add(choice)
                events.append(ForeignCall(choice))
                continue
            self._with_calls.add(choice)
            slot = call.get("index") if place[-1] == "delta" else position
            events.append(_piece(call, (*place, "tool_calls", position), slot, choice))

    def _read_role(self, role: str | None, choice: int, number: int, events: list[Event]) -> None:
        role_frames, has_calls = self._seen.role_frames, choice in self._with_calls
        if choice not in role_frames and (role or has_calls):
            role_frames[choice] = number
            if not role:
                events.append(WrongRole(True, choice))
        # Ollama repeats it in plain text too, so its clients cope with that.
        elif has_calls and role is not None and not self._is_ollama:
            events.append(WrongRole(False, choice))


def _read_texts(said: _Said, place: Place, choice: int, events: list[Event]) -> None:
    if said.reasoning_content:
        field = "reasoning_content"
        events.append(Text(field, said.reasoning_content, (*place, field), choice))
    if said.reasoning:
        events.append(Text("reasoning", said.reasoning, (*place, "reasoning"), choice))
    if isinstance(said.reasoning_details, list):
        field = "reasoning_details"
        for position, detail in enumerate(map(as_object, said.reasoning_details)):
            if text := as_text(detail.get("text")):
                events.append(Text(field, text, (*place, field, position, "text"), choice))
            if detail.get("signature") or detail.get("data"):
                events.append(Signature(choice))
    if isinstance(said.content, list):
        for position, part in enumerate(map(as_object, said.content)):
            if part.get("type") != "text":
                events.append(OtherBlock(choice))
            elif text := as_text(part.get("text")):
                events.append(Text(CONTENT, text, (*place, CONTENT, position, "text"), choice))
    elif said.content:
        events.append(Text(CONTENT, said.content, (*place, CONTENT), choice))


def _is_function_call(call: object) -> bool:
    if not isinstance(call, dict) or call.get("type") not in (None, "", "function"):
        return False
    function = call.get("function")
    if function is None:
        return "custom" not in call
    return (
        isinstance(function, dict)
        and isinstance(function.get("name"), str | None)
        and isinstance(function.get("arguments"), str | dict | None)
    )


def _piece(call: Object, place: Place, slot: object, choice: int) -> CallPiece:
    function, given_id = as_object(call.get("function")), call.get("id")
    arguments = function.get("arguments")
    is_object = isinstance(arguments, dict)
    return CallPiece(
        place,
        slot if type(slot) is int else None,
        id=None if given_id is None else as_text(given_id),
        name=function.get("name"),
        arguments=dump_json(arguments) if is_object else arguments or "",
        kind=call.get("type"),
        flaw="arguments" if is_object else None,
        choice=choice,
    )


def _usage(given: Object) -> Usage:
    of_prompt = as_object(given.get("prompt_tokens_details"))
    return Usage(
        as_tokens(given.get("prompt_tokens")),
        as_tokens(given.get("completion_tokens")),
        as_tokens(of_prompt.get("cached_tokens")),
        as_tokens(as_object(given.get("completion_tokens_details")).get("reasoning_tokens"))
        or as_tokens(given.get("reasoning_tokens")),  # SGLang's place for it
        as_tokens(of_prompt.get("cache_write_tokens")),
    )


def read_usage(reply: Object) -> Usage:
    return _usage(as_object(reply.get("usage")))
