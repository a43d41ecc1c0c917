"""One reply from the upstream, as it arrives."""

import asyncio
from collections.abc import Callable
from time import monotonic

from multidict import CIMultiDict

from toolmend.proxy.headers import for_client, without_controls
from toolmend.proxy.transport.downstream import Head
from toolmend.proxy.transport.failures import UpstreamFailed
from toolmend.proxy.transport.watchdog import Watchdog
from toolmend.repair.verdict import Ending

_MOST_UNREAD = 128 * 1024  # bytes, after which the upstream has to wait


class UpstreamResponse:
    """Its connection calls `begin`, `add` and `end`, and the watchdog `end`.

    Its reader must call `release`, also after a read that was cancelled.
    """

    headers: CIMultiDict[str]

    def __init__(
        self, transport: asyncio.Transport, watchdog: Watchdog, release: Callable[[], None]
    ) -> None:
        self.status = 0
        self.failure: UpstreamFailed | None = None  # set once reading has come to it
        # It is offered each piece that arrives when all before it have been read.
        self.tap: Callable[[bytes], bool] | None = None
        self.untapped_size = 0  # how many bytes have come, but for those that the tap took
        self._on_first_piece: Callable[[], None] | None = None
        self._tee: Callable[[bytes], None] | None = None
        self._release: Callable[[], None] | None = release
        self._transport = transport
        self._watchdog = watchdog
        self._reason = ""
        self._unread: list[bytes] = []
        self._unread_size = 0
        self._has_ended = False
        self._ended_by: UpstreamFailed | None = None
        self._arrival: asyncio.Future[None] | None = None

    def head(self) -> Head:
        return Head(self.status, without_controls(self._reason), for_client(self.headers))

    @property
    def ends_only_by_close(self) -> bool:
        chunked = "chunked" in self.headers.get("Transfer-Encoding", "").lower()
        return not chunked and "Content-Length" not in self.headers

    @property
    def ending(self) -> Ending:
        """Once it has been read to its end."""
        if self.failure:
            return Ending.CUT
        return Ending.UNCERTAIN if self.ends_only_by_close else Ending.CLEAN

    def on_first_piece(self, callback: Callable[[], None]) -> None:
        """It is called at once if that piece came with the head."""
        if self.untapped_size:
            callback()
        else:
            self._on_first_piece = callback

    def tee(self, listener: Callable[[bytes], None]) -> None:
        """Give `listener` every piece of the body too. Only before the first read."""
        self._tee = listener
        for piece in self._unread:
            listener(piece)

    async def read_head(self) -> None:
        """Raises UpstreamFailed."""
        await self._wait()
        if not self.status:
            assert self._ended_by
            raise self._ended_by

    async def read(self) -> bytes:
        """The next bytes, or none at the end. After a failure, `failure` says what it was."""
        if not (self._unread or self._has_ended):
            await self._wait()
        if not self._unread:
            self.failure = self._ended_by
            return b""
        if self._unread_size > _MOST_UNREAD and not self._transport.is_closing():
            self._transport.resume_reading()
        chunk = b"".join(self._unread)
        self._unread, self._unread_size = [], 0
        return chunk

    async def read_up_to(self, most: int) -> bytes:
        """The whole body, or its start if it has more than `most` bytes. Raises UpstreamFailed."""
        chunks, size = [], 0
        while size <= most and (chunk := await self.read()):
            chunks.append(chunk)
            size += len(chunk)
        if self.failure:
            raise self.failure
        return b"".join(chunks)

    def release(self) -> None:
        """Free the connection. Only the first call counts, as it may soon be another request's."""
        release, self._release = self._release, None
        if release:
            release()

    def begin(self, status: int, reason: str, headers: CIMultiDict[str]) -> None:
        self.status, self._reason, self.headers = status, reason, headers
        self._wake()

    def add(self, piece: bytes) -> None:
        if self._tee:
            self._tee(piece)
        if self.tap and not self._unread and self.tap(piece):
            self._watchdog.waiting_since = monotonic()
        elif piece and not self._has_ended:
            if self._on_first_piece and not self.untapped_size:
                self._on_first_piece()
            self.untapped_size += len(piece)
            self._unread.append(piece)
            self._unread_size += len(piece)
            if self._unread_size > _MOST_UNREAD >= self._unread_size - len(piece):
                self._transport.pause_reading()
            self._wake()

    def end(self, failure: UpstreamFailed | None = None) -> None:
        if not self._has_ended:
            self._has_ended, self._ended_by, self.tap = True, failure, None
            self._wake()

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    async def _wait(self) -> None:
        watchdog = self._watchdog
        watchdog.waiting_since, watchdog.on_silence = monotonic(), self.end
        self._arrival = asyncio.get_running_loop().create_future()
        try:
            await self._arrival
        finally:
            watchdog.on_silence = self._arrival = None
