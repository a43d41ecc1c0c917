"""A stream that keeps the server's own bytes, and edits them in place.

Frames are edited only as they leave the hold buffer. So after a fault or a limit, what is left to
send is exactly what the server sent.
"""

from contextlib import suppress

from toolmend.repair.reading.errors import LimitReached
from toolmend.reply.handling import Handling
from toolmend.reply.hold import HoldBuffer, Mark, edits_for
from toolmend.reply.live import LiveStream
from toolmend.wire.codec import Api
from toolmend.wire.edits import DropFrame, Edit, needs_own_frames
from toolmend.wire.jsonio import Object, Unreadable, load_object
from toolmend.wire.requests import ClientRequest

_MOST_FRAMES_AT_ONCE = 256
_MOST_BYTES_AT_ONCE = 256 * 1024
# Held frames are compressed, and take less than this multiple of their text.
_STORED_PER_HELD, _STORED_FOR_FREE = 8, 1024 * 1024


class EditedStream(LiveStream):
    def __init__(self, api: Api, request: ClientRequest, handling: Handling) -> None:
        super().__init__(api, request, handling)
        self.hold = HoldBuffer()
        self._editor = self._decoder.editor()
        self._queued = 0  # frames in the hold buffer
        self._dropped = 0  # frames of a failure that another attempt has made up for
        self._last_sent = api.framing.terminator

    @property
    def is_holding(self) -> bool:
        return bool(self.hold.front)

    @property
    def held_size(self) -> int:
        return super().held_size + self.hold.largest

    def feed(self, chunk: bytes) -> bytes:
        if self.at_once(chunk):
            return chunk
        self._read(chunk)
        most = self._handling.options.max_held * _STORED_PER_HELD + _STORED_FOR_FREE
        if self.hold.stored > most:
            self._give_up(LimitReached())
        out = self.drain()
        if not (self.hold.front or self._editor.edits_all):
            self._enter_shortcut()
        return out

    def is_one_step(self, chunk: bytes) -> bool:
        fits = self.hold.stored + len(chunk) <= _MOST_BYTES_AT_ONCE // 2
        return fits and self._queued < _MOST_FRAMES_AT_ONCE and super().is_one_step(chunk)

    def drain(self) -> bytes:
        out: list[bytes] = []
        held, size = self.hold.front, 0
        self.backlog = False
        if self.is_paused:
            return b""
        while held:
            raw, marks = held[0]
            if not self.gave_up:
                needs_edits = self._editor.edits_all
                for gate, _, end, _ in marks:
                    if end > gate.safe:
                        return b"".join(out)
                    needs_edits = needs_edits or end > gate.cut
                if needs_edits:
                    raw = self._edited(raw, marks)
            out.append(raw)
            self.hold.pop()
            self._queued -= 1
            if raw:
                self._last_sent = raw
                self.has_sent = self._has_data
            size += len(raw)
            if held and (len(out) >= _MOST_FRAMES_AT_ONCE or size > _MOST_BYTES_AT_ONCE):
                self.backlog = True
                break
        return b"".join(out)

    def keep_alive(self) -> bytes:
        self._leave_shortcut()
        waiting = self._decoded(self.hold.front[0][0]) if self.hold.front else None
        return self._idle_frame(self._editor, waiting or {}, self._number)

    @property
    def _number(self) -> int:
        """Of the next frame to go out."""
        return self._arrived - self._dropped - self._queued + self.repairer.is_closed

    def _keep(self, raw: bytes, marks: list[Mark]) -> None:
        self.hold.push(raw, marks)
        self._queued += 1

    def _decoded(self, raw: bytes) -> Object | None:
        _, name, data = self._api.framing.parse(raw)
        with suppress(Unreadable):
            return None if name == b"ping" else load_object(data)
        return None

    def _edited(self, raw: bytes, marks: list[Mark]) -> bytes:
        try:
            edits = edits_for(marks)
            within = [edit for edit in edits if not needs_own_frames(edit)]
            return self._added([e for e in edits if needs_own_frames(e)]) + self._changed(
                raw, within
            )
        except Exception as error:
            self._give_up(error)
            return raw

    def _added(self, edits: list[Edit]) -> bytes:
        added = self._editor.added_frames(edits, self._number) if edits else b""
        framing = self._api.framing
        # The body's last frame may lack its terminator.
        if added and not framing.separator.search(self._last_sent[-4:]):
            return framing.terminator + added
        return added

    def _changed(self, raw: bytes, edits: list[Edit]) -> bytes:
        if any(isinstance(edit, DropFrame) for edit in edits):
            self._dropped += 1
            return b""
        frame = self._decoded(raw) if edits or self._editor.edits_all else None
        if frame is None:
            return raw
        self._api.edit_values(frame, edits)
        return self._api.framing.join(self._editor.edit_frame(frame, edits, self._number))
