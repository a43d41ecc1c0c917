"""A Responses reply as it goes to the client, whoever wrote it. Frames of text are not decoded."""

import re
from dataclasses import dataclass
from itertools import takewhile

from toolmend.repair.verdict import CONTENT
from toolmend.wire.framing import NAMED_EVENTS, FrameReader
from toolmend.wire.jsonio import (
    Object,
    as_object,
    as_text,
    decoded_or_none,
    dumps,
    objects_in,
)
from toolmend.wire.own_ids import is_own_id
from toolmend.wire.responses.items import ITEM_ADDED, ITEM_DONE, text_item
from toolmend.wire.responses.to_chat import PREVIOUS

# A quote inside a string has a backslash before it, so no text of the model's can match these.
_OF_AN_ITEM_OR_ALL = re.compile(rb'"response\.(?:output_item\.\w+|completed|incomplete)"')
_HOLDS_RESPONSE = re.compile(rb'"response"\s*:')
_LONGEST_FRAME = 64 * 1024 * 1024
_MOST_OPEN = 512 * 1024  # bytes of frames, which is some 3,000 tokens of text before a call
_FINISHED = ("completed", "incomplete")


@dataclass(slots=True)
class _OpenMessage:
    id: str
    frames: bytearray  # undecoded, with a byte between them that JSON cannot hold


class ResponseReader:
    """Finds the finished Response in a stream or a whole body. It holds `most` bytes at most."""

    def __init__(self, most: int) -> None:
        self.is_too_large = False
        self.streamed_items: list[Object] = []
        self._room = most
        self._frames: FrameReader | None = None
        self._body: list[bytes] = []
        self._open_message: _OpenMessage | None = None

    @property
    def body_size(self) -> int:
        return sum(map(len, self._body))

    def feed(self, data: bytes) -> Object | None:
        """Gives the Response if `data` ends a stream that finished."""
        if self.is_too_large:
            return None
        if self._frames is None:
            if self._body or data.lstrip()[:1] in b"{":
                self._body.append(data)
                self._spend(len(data))
                return None
            self._frames = FrameReader()
        response = None
        for _, _, frame in self._frames.feed(data):
            if _OF_AN_ITEM_OR_ALL.search(frame):
                response = self._read_frame(frame) or response
            elif message := self._open_message:
                message.frames += frame + b"\0"
                if len(message.frames) > _MOST_OPEN:
                    self._open_message = None
        self.is_too_large |= len(self._frames.pending) > self._room
        return response

    def whole(self) -> Object | None:
        """The Response, if the reply was no stream and it finished."""
        response = {} if self.is_too_large else _object_in(b"".join(self._body))
        return response if response.get("status") in _FINISHED else None

    def conversation_items(self, response: Object) -> list[Object]:
        """The Response's output, with a message that was streamed but left out of it.

        Ollama never finishes the message that comes before a call, yet clients name it.
        """
        output, message = objects_in(response.get("output")), self._open_message
        if message is None or any(item.get("type") == "message" for item in output):
            return output
        frames = map(_object_in, bytes(message.frames).split(b"\0"))
        deltas = (frame for frame in frames if frame.get("type") == "response.output_text.delta")
        text = "".join(as_text(frame.get("delta")) for frame in deltas)
        thoughts = list(takewhile(lambda item: item.get("type") == "reasoning", output))
        return [*thoughts, text_item(CONTENT, text, message.id), *output[len(thoughts) :]]

    def _read_frame(self, data: bytes) -> Object | None:
        frame = _object_in(data)
        item = as_object(frame.get("item"))
        if frame.get("type") == ITEM_ADDED and item.get("type") == "message":
            item_id = as_text(item.get("id"))
            self._open_message = None if is_own_id(item_id) else _OpenMessage(item_id, bytearray())
        elif frame.get("type") == ITEM_DONE and item:
            self.streamed_items.append(item)
            self._spend(len(data))
            if item.get("type") == "message":
                self._open_message = None
        elif frame.get("type") in ("response.completed", "response.incomplete"):
            response = as_object(frame.get("response"))
            # Codex reads only the items' own frames, so some servers leave the output out here.
            return response | {"output": response.get("output") or self.streamed_items}
        return None

    def _spend(self, size: int) -> None:
        self._room -= size
        self.is_too_large |= self._room < 0


class PreviousIdEcho:
    """Puts the client's `previous_response_id` into a reply to a request that went without it."""

    def __init__(self, previous_id: str) -> None:
        self._previous_id = previous_id
        self._frames = FrameReader()

    def in_body(self, body: bytes) -> bytes:
        response = _object_in(body)
        return dumps(response) if "output" in response and self._has_set(response) else body

    def in_stream(self, data: bytes) -> bytes:
        """An unfinished frame waits for its end, or for `rest`."""
        out = b""
        for raw, _, frame in self._frames.feed(data):
            out += self._with_echo(raw, frame) if _HOLDS_RESPONSE.search(frame) else raw
        return out + self.rest() if len(self._frames.pending) > _LONGEST_FRAME else out

    def rest(self) -> bytes:
        return self._frames.flush()

    def _with_echo(self, raw: bytes, data: bytes) -> bytes:
        frame = _object_in(data)
        response = as_object(frame.get("response"))
        return NAMED_EVENTS.format(frame) if response and self._has_set(response) else raw

    def _has_set(self, response: Object) -> bool:
        was_missing = response.get(PREVIOUS) != self._previous_id
        response[PREVIOUS] = self._previous_id
        return was_missing


def _object_in(data: bytes) -> Object:
    return as_object(decoded_or_none(data))
