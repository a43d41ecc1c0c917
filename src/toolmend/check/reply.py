"""Reads a Chat Completions reply, whole or streamed, and notes each breach of the protocol.

Reading never raises. What can be read is kept as evidence, and the judge decides what it means.
"""

import json
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from toolmend.check import strict_json
from toolmend.check.client import Problem, Response
from toolmend.check.events import TimedEvent, looks_like_events, read_events

DONE = "[DONE]"


@dataclass
class ReceivedCall:
    id: str = ""
    type: str = ""
    name: str = ""
    arguments: str = ""


@dataclass
class Reply:
    """The first choice of a reply."""

    streamed: bool
    status: int | None = None
    problem: Problem | None = None  # set when there is no usable reply
    content: str = ""
    reasoning: str = ""
    calls: list[ReceivedCall] = field(default_factory=list)
    finish: str | None = None
    breaches: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    server_build: str = ""
    events: list[TimedEvent] = field(default_factory=list)
    token_times: list[float] = field(default_factory=list)

    @property
    def first_token_s(self) -> float | None:
        return self.token_times[0] if self.token_times else None

    @property
    def longest_gap_s(self) -> float | None:
        """The longest wait for more output once the stream began. Empty events do not end it."""
        if not self.token_times:
            return None
        times = [self.events[0].at, *self.token_times, self.events[-1].at]
        return max(later - earlier for earlier, later in pairwise(times))


def read_reply(response: Response, *, streamed: bool) -> Reply:
    reply = Reply(streamed, response.status, response.problem)
    body = response.body
    is_stream = looks_like_events(body) or (streamed and not body.lstrip().startswith((b"{", b"<")))
    if is_stream:
        reply.events = read_events(response.chunks)
    if response.status != 200:
        reply.problem = reply.problem or http_problem(response)
    elif reply.events and streamed:
        _StreamReader(reply).read()
        if "text/event-stream" not in response.header("content-type").lower():
            reply.warnings.append("the stream's Content-Type is not text/event-stream")
    elif reply.events:
        _unusable(reply, "an event stream came back for a request that asked for none")
    elif is_stream:
        _unusable(reply, "the stream has no events")
    else:
        _read_whole(reply, body.decode("utf-8-sig", errors="replace"))
        if streamed:
            reply.breaches.insert(0, "a streamed request got one JSON body, not an event stream")
    try:
        body.decode()
    except UnicodeDecodeError as error:
        reply.breaches.insert(0, f"the reply is not valid UTF-8 (at byte {error.start})")
    return reply


def http_problem(response: Response) -> Problem:
    text = response.body.decode(errors="replace")
    try:
        text = _error_text(strict_json.parse(text))
    except strict_json.BadJSON:
        text = text.strip()
    return Problem("http", f"HTTP {response.status}" + (f": {text}" if text else ""))


def _error_text(error: Any) -> str:
    for key in ("error", "detail", "message"):
        if isinstance(error, dict) and error.get(key):
            error = error[key]
    return error if isinstance(error, str) else json.dumps(error, ensure_ascii=False)


def _unusable(reply: Reply, message: str, kind: str = "malformed") -> None:
    reply.problem = reply.problem or Problem(kind, message)


def _read_envelope(reply: Reply, text: str, what: str) -> list[dict[str, Any]]:
    """Takes the usage from a body or an event, and returns its entries for the first choice."""
    try:
        envelope = strict_json.parse(text)
    except strict_json.BadJSON as error:
        envelope = strict_json.parse_leniently(text)
        if envelope is None:
            _unusable(reply, f"{what} has {error}")
            return []
        reply.breaches.append(f"{what} has {error}")
    if not isinstance(envelope, dict):
        _unusable(reply, f"{what} is not a JSON object")
        return []
    if envelope.get("error") or envelope.get("object") == "error":
        _unusable(reply, f"{what} is an error: {_error_text(envelope)}", "reported")
    if isinstance(usage := envelope.get("usage"), dict):
        for name in ("prompt_tokens", "completion_tokens"):
            if type(usage.get(name)) is int and 0 <= usage[name] < 2**53:
                setattr(reply, name, usage[name])
    if isinstance(build := envelope.get("system_fingerprint"), str):
        reply.server_build = build
    choices = envelope.get("choices") or []
    if not isinstance(choices, list) or not all(isinstance(c, dict) for c in choices):
        _unusable(reply, f"the choices of {what} are not a list of objects")
        return []
    if any(type(choice.get("index", 0)) is not int for choice in choices):
        reply.breaches.append(f"{what} has a choice whose index is not an integer")
        return choices
    return [choice for choice in choices if choice.get("index", 0) == 0]


def _typed(reply: Reply, holder: dict[str, Any], key: str, kind: type) -> Any:
    """The member if it has the right JSON type, or else an empty value of that type."""
    value = holder.get(key)
    if isinstance(value, kind):
        return value
    if value is not None:
        wanted, came = strict_json.type_name(kind()), strict_json.type_name(value)
        reply.breaches.append(f"`{key}` has the JSON type {came}, expected {wanted}")
    return kind()


def _read_text(reply: Reply, message: dict[str, Any]) -> tuple[str, str]:
    if message.get("role") not in (None, "", "assistant"):
        reply.breaches.append("the message's role is not assistant")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return _typed(reply, message, "content", str), reasoning if isinstance(reasoning, str) else ""


def _read_calls(reply: Reply, message: dict[str, Any]) -> list[tuple[Any, ReceivedCall]]:
    """Each call, or piece of one, with its stream index."""
    calls = []
    for entry in _typed(reply, message, "tool_calls", list):
        if not isinstance(entry, dict):
            reply.breaches.append("an entry of `tool_calls` is not an object")
            continue
        function = _typed(reply, entry, "function", dict)
        call = ReceivedCall(
            _typed(reply, entry, "id", str),
            _typed(reply, entry, "type", str),
            _typed(reply, function, "name", str),
            _typed(reply, function, "arguments", str),
        )
        calls.append((entry.get("index"), call))
    return calls


def _read_whole(reply: Reply, text: str) -> None:
    choices = _read_envelope(reply, text, "the reply")
    message = choices[0].get("message") if choices else None
    if not isinstance(message, dict):
        _unusable(reply, "the reply has no `choices[0].message`")
        return
    reply.content, reply.reasoning = _read_text(reply, message)
    reply.calls = [call for _, call in _read_calls(reply, message)]
    reply.finish = _typed(reply, choices[0], "finish_reason", str) or None
    if not message.get("role"):
        reply.warnings.append("the message has no role, which some clients reject")


class _StreamReader:
    """Joins deltas, keyed by choice and call index."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._calls: dict[int, ReceivedCall] = {}
        self._arguments: dict[int, list[str]] = {}
        self._content: list[str] = []
        self._reasoning: list[str] = []

    def read(self) -> None:
        reply = self._reply
        done = False
        for number, event in enumerate(reply.events, 1):
            if event.name == "error":
                _unusable(reply, f"event {number} is an error: {event.data}", "reported")
            elif not event.data.strip() or event.name == "ping":
                continue
            elif done:
                reply.breaches.append(f"the stream goes on after {DONE}")
            elif event.data.strip() == DONE:
                done = True
                if not event.terminated:
                    reply.warnings.append(f"no blank line ends the {DONE} event")
            else:
                for choice in _read_envelope(reply, event.data, f"event {number}"):
                    self._read_choice(choice, event.at)
        reply.content, reply.reasoning = "".join(self._content), "".join(self._reasoning)
        indexes = sorted(self._calls)
        for index in indexes:
            self._calls[index].arguments = "".join(self._arguments[index])
            reply.calls.append(self._calls[index])
        if indexes != list(range(len(indexes))):
            reply.breaches.append(f"the stream's call indexes are {indexes}, not counted from 0")
        if not done:
            reply.breaches.append(f"the stream ended without {DONE}")

    def _read_choice(self, choice: dict[str, Any], at: float) -> None:
        reply = self._reply
        delta = _typed(reply, choice, "delta", dict)
        content, reasoning = _read_text(reply, delta)
        pieces = _read_calls(reply, delta)
        self._content.append(content)
        self._reasoning.append(reasoning)
        for index, piece in pieces:
            self._join(index, piece)
        if content or reasoning or pieces:
            reply.token_times.append(at)
            if reply.finish:
                reply.breaches.append("the stream has more output after its finish reason")
        if finish := _typed(reply, choice, "finish_reason", str):
            if reply.finish:
                reply.breaches.append("the stream has more than one finish reason")
            reply.finish = finish

    def _join(self, index: Any, piece: ReceivedCall) -> None:
        reply = self._reply
        if type(index) is not int:
            reply.breaches.append("a streamed call has no integer index")
            index = 0
        call = self._calls.setdefault(index, ReceivedCall())
        arguments = self._arguments.setdefault(index, [])
        if piece.id and piece.id == call.id:
            reply.warnings.append("a call's id is repeated in later deltas; some clients join them")
        elif piece.id and call.id and (arguments or piece.name == call.name != ""):
            reply.breaches.append(f"two calls share stream index {index}, so clients merge them")
        else:
            call.id += piece.id
        if piece.name and piece.name == call.name:
            reply.breaches.append("a call's name is repeated in later deltas; clients join them")
        else:
            call.name += piece.name
        if piece.type and call.type != piece.type:
            call.type += piece.type
        if piece.arguments:
            arguments.append(piece.arguments)
