"""A reply in the terms that all four APIs share, and what their strict readers have in common.

Reading never raises. What can be read is kept as evidence, and the judge decides what it means.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from toolmend.check.http.client import Problem, Response
from toolmend.check.http.events import TimedEvent
from toolmend.check.judging import strict_json
from toolmend.check.judging.strict_json import Json

# llama.cpp quotes a template's source before it says what the template objects to.
_TEMPLATE_EXCERPT = re.compile(r"\s*-{4,40}\s+While executing .{0,2000}?\^\s+Error: ", re.S)


@dataclass
class ReceivedCall:
    id: str = ""
    type: str = ""
    name: str = ""
    arguments: str = ""


@dataclass
class Reply:
    """Of a Chat Completions reply, the first choice."""

    streamed: bool
    status: int | None = None
    problem: Problem | None = None  # set when there is no usable reply
    error_body: bytes = b""  # the body or the event in which the server reported an error
    content: str = ""
    reasoning: str = ""
    calls: list[ReceivedCall] = field(default_factory=list)
    finish: str | None = None  # in the words of Chat Completions
    finish_words: Mapping[str, str] = field(default_factory=dict)  # the API's own, where it differs
    breaches: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    prompt_tokens: int | None = None  # cached ones included
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    server_build: str = ""
    events: list[TimedEvent] = field(default_factory=list)
    token_times: list[float] = field(default_factory=list)

    def spelt(self, finish: str | None) -> str | None:
        """A finish reason in the words of this reply's API."""
        return finish and self.finish_words.get(finish, finish)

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


def http_problem(response: Response) -> Problem:
    text = _error_text(response.body.decode(errors="replace"))
    return Problem("http", f"HTTP {response.status}" + (f": {text}" if text else ""))


def _error_text(text: str) -> str:
    error = strict_json.parse_leniently(text) or text.strip()
    for key in ("response", "error", "detail", "message"):
        if isinstance(error, dict) and error.get(key):
            error = error[key]
    if not isinstance(error, str):
        return json.dumps(error, ensure_ascii=False)
    return _TEMPLATE_EXCERPT.sub(" ", error).strip()


def token_count(holder: Any, *keys: str) -> int | None:
    """The count under these nested keys, if there is a believable one."""
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if type(holder) is int and 0 <= holder < 2**53 else None


class StrictReader(ABC):
    """Fills in one reply, and notes each breach of the protocol."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        self._content: list[str] = []
        self._reasoning: list[str] = []

    @abstractmethod
    def _read_whole(self, body: Json) -> None: ...

    @abstractmethod
    def _read_event(self, event: TimedEvent, what: str) -> None: ...

    @abstractmethod
    def _end_stream(self) -> None: ...

    def read_whole(self, text: str) -> None:
        if (body := self.parse(text, "the reply")) is not None:
            self._read_whole(body)

    def read_stream(self) -> None:
        reply = self.reply
        for number, event in enumerate(reply.events, 1):
            if event.name == "error":
                self.reported(event.data, f"event {number}")
            elif event.data.strip() and event.name != "ping":
                self._read_event(event, f"event {number}")
        reply.content, reply.reasoning = "".join(self._content), "".join(self._reasoning)
        self._end_stream()

    def streamed_output(self, at: float, content: str = "", reasoning: str = "") -> None:
        """Notes an event that has output: text, reasoning or a piece of a call."""
        self._content.append(content)
        self._reasoning.append(reasoning)
        self.reply.token_times.append(at)
        if self.reply.finish:
            self.breach("the stream has more output after its finish reason")

    def streamed_finish(self, finish: str) -> None:
        if self.reply.finish not in (None, finish):
            self.breach("the stream has more than one finish reason")
        self.reply.finish = finish

    def breach(self, message: str) -> None:
        self.reply.breaches.append(message)

    def warn(self, message: str) -> None:
        self.reply.warnings.append(message)

    def unusable(self, message: str) -> None:
        self.reply.problem = self.reply.problem or Problem("malformed", message)

    def reported(self, text: str, what: str) -> None:
        """The server sent an error in place of the reply, or of its rest."""
        if not self.reply.problem:
            self.reply.problem = Problem("reported", f"{what} is an error: {_error_text(text)}")
            self.reply.error_body = text.encode(errors="replace")

    def parse(self, text: str, what: str) -> Json | None:
        """The object in a body or an event. None if there is none, or it is an error."""
        try:
            envelope = strict_json.parse(text)
        except strict_json.BadJSON as error:
            envelope = strict_json.parse_leniently(text)
            if envelope is None:
                self.unusable(f"{what} has {error}")
                return None
            self.breach(f"{what} has {error}")
        if not isinstance(envelope, dict):
            self.unusable(f"{what} is not a JSON object")
            return None
        if envelope.get("error") or "error" in (envelope.get("object"), envelope.get("type")):
            self.reported(text, what)
            return None
        return envelope

    def typed(self, holder: Json, key: str, kind: type) -> Any:
        """The member if it has the right JSON type, or else an empty value of that type."""
        value = holder.get(key)
        if isinstance(value, kind):
            return value
        if value is not None:
            wanted, came = strict_json.type_name(kind()), strict_json.type_name(value)
            self.breach(f"`{key}` has the JSON type {came}, expected {wanted}")
        return kind()

    def objects(self, holder: Json, key: str) -> list[Json]:
        entries = self.typed(holder, key, list)
        if not all(isinstance(entry, dict) for entry in entries):
            self.breach(f"an entry of `{key}` is not an object")
        return [entry for entry in entries if isinstance(entry, dict)]

    def arguments_object(self, holder: Json, key: str) -> str:
        """Arguments that the API sends as an object, written as JSON."""
        if holder.get(key) is None:
            self.breach(f"a call has no `{key}`")
        return json.dumps(self.typed(holder, key, dict), ensure_ascii=False)

    def check_role(self, message: Json) -> None:
        if message.get("role") not in (None, "", "assistant"):
            self.breach("the message's role is not assistant")
