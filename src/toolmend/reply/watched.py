"""A stream in which nothing may be changed. It is read for the log, and passes as it arrives."""

from toolmend.reply.handling import Handling
from toolmend.reply.live import LiveStream
from toolmend.wire.codec import Api
from toolmend.wire.requests import ClientRequest


class WatchedStream(LiveStream):
    def __init__(self, api: Api, request: ClientRequest, handling: Handling) -> None:
        super().__init__(api, request, handling)
        self._waiting: list[bytes] = []

    @property
    def is_holding(self) -> bool:
        return False

    def feed(self, chunk: bytes) -> bytes:
        if self.at_once(chunk):
            return chunk
        self._read(chunk)
        self._waiting.append(chunk)
        out = self.drain()
        if out:
            self._enter_shortcut()
        return out

    def drain(self) -> bytes:
        may_be_refusal = self._handling.holds_refusal and not (self.has_sent or self._has_data)
        if self.is_paused or (may_be_refusal and self._reader.pending):
            return b""
        out, self._waiting = b"".join(self._waiting), []
        self.has_sent = self._has_data or self.gave_up
        return out

    def keep_alive(self) -> bytes:
        if self._reader.pending or self.is_over:
            return b""
        self._leave_shortcut()
        return self._idle_frame(self._decoder.editor(), {}, self._arrived)
