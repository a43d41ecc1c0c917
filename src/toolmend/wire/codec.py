"""What each API provides: a decoder, an editor and a writer. None of them decides anything."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar

from toolmend.repair.verdict import CONTENT
from toolmend.wire.edits import CutText, DropUsage, Edit, SetUsage
from toolmend.wire.events import Event, Place, Turn, Usage
from toolmend.wire.framing import Framing
from toolmend.wire.jsonio import Object, as_count, as_object
from toolmend.wire.requests import ClientRequest

E = TypeVar("E")
REASONING = "reasoning"
_MOST_TOKENS = 10**9


class ApiName(StrEnum):
    CHAT = "chat"
    MESSAGES = "messages"
    RESPONSES = "responses"
    OLLAMA = "ollama"


class Decoder(ABC):
    """Reads one reply. Both ways of decoding raise Unreadable."""

    must_end = True  # this server ends every good stream, so one without an ending was cut off
    # Fields that change in every frame of plain text, and that mean nothing here but usage.
    running: re.Pattern[bytes] | None = None

    def __init__(self, request: ClientRequest) -> None:
        self.request = request

    @abstractmethod
    def decode_frame(self, data: bytes, number: int) -> list[Event]:
        """`number` counts the stream's frames from 0. Those of plain text may be skipped."""

    @abstractmethod
    def decode_body(self, body: bytes) -> list[Event]: ...

    @abstractmethod
    def editor(self) -> "Editor": ...


class Editor(ABC):
    """Changes one reply's frames as they go out, which may be long after they were decoded."""

    edits_all = False  # frames were added or dropped, so the later ones need new numbers

    @abstractmethod
    def edit_frame(self, frame: Object, edits: list[Edit], number: int) -> list[Object]:
        """The frames to send in its place. Its text is cut and its usage set already."""

    @abstractmethod
    def added_frames(self, edits: list[Edit], number: int) -> bytes:
        """Edits that belong to no frame of the server's, such as an ending that it left out."""

    @abstractmethod
    def edit_body(self, body: Object, edits: list[Edit]) -> None:
        """Its text is cut and its usage set already."""

    @abstractmethod
    def keep_alive(self, waiting: Object, number: int) -> Object:
        """A frame that changes nothing, to send before the one that waits."""


class Writer(ABC):
    """Writes one reply from nothing."""

    def __init__(self, request: ClientRequest) -> None:
        self.request = request
        self.has_begun = False

    def begin(self) -> bytes:
        """The stream's opening frames, if they have not been written yet."""
        if self.has_begun:
            return b""
        self.has_begun = True
        return self._opening()

    def stream(self, turn: Turn) -> bytes:
        frames = [self.begin(), *(self.text(field, text) for field, text in texts_in(turn))]
        return b"".join([*frames, self._ending(turn)])

    @abstractmethod
    def _opening(self) -> bytes: ...

    @abstractmethod
    def text(self, field: str, text: str) -> bytes:
        """`field` is CONTENT or REASONING."""

    @abstractmethod
    def _ending(self, turn: Turn) -> bytes:
        """All of the turn but its texts."""

    @abstractmethod
    def keep_alive(self) -> bytes: ...

    def before_any_reply(self) -> bytes:
        """A keep-alive that a server's own stream can still follow."""
        return self.keep_alive()

    @abstractmethod
    def error(self, body: Object) -> bytes:
        """End the stream with an error, given as this API's error body."""

    @abstractmethod
    def body(self, turn: Turn) -> Object: ...


@dataclass(frozen=True, kw_only=True)
class Api:
    name: ApiName
    path: str  # where servers have it
    owns_path: Callable[[str], bool]
    framing: Framing
    read_request: Callable[[bytes], ClientRequest]  # raises Unreadable
    to_chat: Callable[[Object], Object]  # a decoded request, in the Chat form
    from_chat: Callable[[Object], Object]
    read_usage: Callable[[Object], Usage]  # of a decoded whole reply
    decoder: type[Decoder]
    writer: type[Writer]
    usage_fields: Callable[[Usage], Object]
    error: Callable[[int, str, str], Object]  # status, code and message to an error body
    history_field: str = "messages"  # of a request
    opens_with_identity: bool = False  # no event may come before the one that names the reply
    needs_object_arguments: bool = False  # a call whose JSON is broken cannot be written

    def edit_values(self, holder: Object, edits: list[Edit]) -> None:
        """Make the edits that are the same in every API."""
        for edit in edits:
            if isinstance(edit, CutText):
                parent = value_at(holder, edit.place[:-1])
                parent[edit.place[-1]] = edit.keep(parent[edit.place[-1]])
            elif isinstance(edit, SetUsage) and edit.place is not None:
                merge_into(value_at(holder, edit.place), self.usage_fields(edit.usage))
            elif isinstance(edit, DropUsage):
                del value_at(holder, edit.place[:-1])[edit.place[-1]]


def texts_in(turn: Turn) -> list[tuple[str, str]]:
    """Each field that has text, with that text, in the order in which they are written."""
    texts = ((REASONING, turn.reasoning), (CONTENT, turn.text))
    return [(field, text) for field, text in texts if text]


def value_at(holder: Any, place: Place) -> Any:
    for key in place:
        holder = holder[key]
    return holder


def merge_into(given: Object, fields: Object) -> None:
    for key, value in fields.items():
        given[key] = as_object(given.get(key)) | value if isinstance(value, dict) else value


def of_type(edits: list[Edit], kind: type[E]) -> Iterator[E]:
    return (edit for edit in edits if isinstance(edit, kind))


def as_tokens(value: object) -> int:
    """A count that no reply can have is none: clients would fail to read it into an integer."""
    return count if (count := as_count(value)) <= _MOST_TOKENS else 0


def usage_in(edits: list[Edit]) -> Usage | None:
    return next((edit.usage for edit in of_type(edits, SetUsage)), None)


def openai_error(status: int, code: str, message: str) -> Object:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
