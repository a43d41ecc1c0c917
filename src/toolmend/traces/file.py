"""The format of a trace. Files of each version must keep opening (see docs/stability.md)."""

import base64
import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from toolmend.wire.codec import ApiName

FORMAT, VERSION = "toolmend-trace", 1
NAME_PATTERN = "trace-[0-9]*T*Z-*.json"  # with its time, unlike a user's own `trace-notes.json`
# Inside a JSON string these quotes would be escaped, so a request that quotes a trace is not one.
_MARK = re.compile(rf'"format"\s*:\s*"{FORMAT}"')


class BadTrace(ValueError):
    """The message says what is wrong with the file."""


class TracedMessage(Struct, kw_only=True):
    headers: list[tuple[str, str]] = []
    encoding: Literal["text", "base64"] = "text"
    body: str

    def __post_init__(self) -> None:
        if self.encoding == "base64":
            base64.b64decode(self.body, validate=True)

    @property
    def data(self) -> bytes:
        return self.body.encode() if self.encoding == "text" else base64.b64decode(self.body)

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key.lower() == name), "")


class TracedRequest(TracedMessage, kw_only=True):
    url: str


class TracedReply(TracedMessage, kw_only=True):
    status: int
    ending: Literal["clean", "uncertain", "cut"] | None = None  # of a server's reply
    truncated: bool = False  # it was too long to keep whole


class TracedAttempt(Struct, kw_only=True):
    reason: str
    api: ApiName
    streamed: bool
    rewrites: list[str] = []
    tools_in_prompt: bool = False
    held_to_schema: bool = False
    request: TracedRequest
    reply: TracedReply | None  # None if not even a status came


class TurnTrace(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    id: str
    started: str
    api: ApiName
    model: str
    request: TracedRequest  # the client's
    attempts: list[TracedAttempt]
    reply: TracedReply | None  # to the client


class _Versioned(Struct):
    version: int


def body_fields(data: bytes) -> dict[str, Any]:
    try:
        return {"body": data.decode()}
    except UnicodeDecodeError:
        return {"encoding": "base64", "body": base64.b64encode(data).decode()}


def write_trace(trace: TurnTrace) -> bytes:
    return msgspec.json.format(msgspec.json.encode(trace), indent=1) + b"\n"


def is_trace(text: str) -> bool:
    """Also true of most damaged ones, which can then be called that."""
    return text.lstrip().startswith("{") and _MARK.search(text) is not None


def read_trace(content: bytes | str) -> TurnTrace:
    """Raises BadTrace."""
    try:
        version = msgspec.json.decode(content, type=_Versioned).version
        if version == VERSION:
            return msgspec.json.decode(content, type=TurnTrace)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadTrace(f"the trace is damaged: {error}") from error
    raise BadTrace(
        f"the trace has version {version}, and this release reads {VERSION} only; upgrade toolmend"
    )
