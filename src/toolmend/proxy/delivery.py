"""What the client is sent, and when.

Three parties use a live stream: the relay, whose steps may run on a thread, the tap, and the
keep-alive timer. The last two run on the loop, and leave it alone while `_is_stepping` is set.
Each write is awaited before the next read, so a slow client slows the upstream.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from time import monotonic

from msgspec.structs import replace
from multidict import CIMultiDict

from toolmend.proxy.attempt import Attempt
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry.reporter import Reporter
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.proxy.transport.response import UpstreamResponse
from toolmend.reply.live import LiveStream
from toolmend.reply.stream import ReplyStream
from toolmend.reply.translated import UNREADABLE, translated_error, writable
from toolmend.reply.whole import with_usage
from toolmend.wire.causes import ServerError
from toolmend.wire.codec import Api, Writer
from toolmend.wire.events import Turn, Usage
from toolmend.wire.framing import EVENTS, LINES
from toolmend.wire.jsonio import dumps
from toolmend.wire.requests import ClientRequest

JSON = "application/json"
STREAM_TYPES = (EVENTS.content_type, LINES.content_type)
_OF_THE_BODY = ("Content-Length", "Content-Encoding", "ETag", "Content-MD5", "Content-Digest")


async def copy_reply(
    response: UpstreamResponse, client: Downstream, reporter: Reporter, start: bytes = b""
) -> None:
    """Pass a reply on unread, after what has been read of it. Raises UpstreamFailed."""
    is_stream = response.headers.get("Content-Type", "").lower().startswith(STREAM_TYPES)
    with reporter.metrics.open_streams.track_inprogress() if is_stream else nullcontext():
        await client.open(response.head())
        chunk = start or await response.read()
        while chunk:
            await client.write(chunk)
            chunk = await response.read()
    if response.failure:
        raise response.failure


def workload_of(stream: ReplyStream, new_bytes: int = 0) -> Workload:
    return Workload(stream.held_size + new_bytes, stream.json_size)


class Delivery:
    def __init__(
        self, services: Services, client: Downstream, api: Api, request: ClientRequest
    ) -> None:
        self.client = client
        self.covers_wait = False  # the client wants a stream, but gets none of this attempt's bytes
        self._services = services
        self._api = api
        self._request = request
        self._stream: LiveStream | None = None
        self._head: Head | None = None  # for the stream, until it has gone out
        self._is_stepping = False
        self._written_at = monotonic()
        self._held_since = self._held_for = 0.0
        self._keep_alive_write: asyncio.Task[None] | None = None
        self._is_counted = False

    @cached_property
    def writer(self) -> Writer:
        return self._api.writer(self._request)

    @property
    def has_own_frames(self) -> bool:
        """Whether the client has got a stream's opening that no server wrote."""
        return "writer" in self.__dict__ and self.writer.has_begun

    async def begin(self, stream: LiveStream, head: Head, *, at_once: bool) -> None:
        """Unless `at_once`, the head waits for the first bytes, so it can still be an error's."""
        self._stream, self._head = stream, head
        if at_once:
            await self._write(b"")

    def set_aside(self) -> None:
        """The stream was a refusal, of which the client has got nothing."""
        self._stream = None

    def pass_at_once(self, data: bytes) -> bool:
        """Deal with a frame of text in the transport's callback, which spares waking the relay."""
        stream, client = self._stream, self.client
        if self._is_stepping or stream is None or not client.can_write_now():
            return False
        if (out := stream.at_once(data)) is None:
            if not (stream.is_one_step(data) and workload_of(stream).is_light):
                return False
            out = stream.feed(data)
            self._time_hold(stream)
        if out:
            client.write_now(out)
            self._written_at = monotonic()
        return True

    async def step(
        self,
        stream: LiveStream,
        work: Callable[[], bytes],
        size: int = 0,
        after_work: Callable[[], Awaitable[None] | None] | None = None,
    ) -> None:
        """Do some work on the stream, which brings `size` new bytes, and send what that frees."""
        self._is_stepping = True
        out = await compute(workload_of(stream, size), work)
        if after_work and (pending := after_work()):
            await pending
        while True:
            if out:
                await self._write(out)
            if not stream.backlog:
                break
            await asyncio.sleep(0)  # a long backlog must not keep other streams waiting
            out = await compute(workload_of(stream), stream.drain)
        self._is_stepping = False
        self._time_hold(stream)

    def keep_alive(self, now: float) -> None:
        """Called often, by the watchdog."""
        if now - self._written_at < self._services.settings.keep_alive or not self._is_waiting():
            return
        if self._keep_alive_write is None or self._keep_alive_write.done():
            self._keep_alive_write = asyncio.create_task(self._write_keep_alive())

    async def finish(self, first: Attempt, recovered: Attempt | None, total: Usage | None) -> None:
        """Give the client the rest of the first attempt, or else the recovered one."""
        self.covers_wait = False
        turn = recovered.outcome.turn() if recovered and recovered.outcome else None
        if first.stream and not (first.refusal and (turn or not self._can_resume(first))):
            stream = first.stream
            work = partial(stream.replace, turn, total) if turn else stream.resume
            self._head = first.head
            await self.step(stream, work, turn.size if turn else 0)
        elif recovered and turn:
            await self._send_recovered(first, recovered, replace(turn, usage=total))
        elif not first.is_copied:
            await self._send_whole(first)
        if first.lost and not recovered:
            raise first.lost

    def close(self) -> None:
        if self._stream and not self._is_stepping:
            self._stream.discard()
        self._stream, self.covers_wait = None, False
        metrics = self._services.reporter.metrics
        if self._is_counted:
            metrics.open_streams.dec()
        if self._held_for:
            metrics.held.observe(self._held_for)

    def own_head(self, given: Head | None, status: int, content_type: str) -> Head:
        """A head for a body that the server did not write, with its other headers."""
        headers = given.headers.copy() if given else CIMultiDict[str]()
        for name in _OF_THE_BODY:
            headers.popall(name, None)
        headers["Content-Type"] = content_type
        return Head(status, None, headers)

    def _can_resume(self, refused: Attempt) -> bool:
        return refused.is_in_place and not self.has_own_frames

    async def _send_recovered(self, first: Attempt, recovered: Attempt, turn: Turn) -> None:
        body = recovered.body
        if body is None or not recovered.is_in_place or self._request.streamed:
            return await self._send_turn(first.head, turn)
        if turn.usage:
            body = await compute(
                Workload(len(body)), with_usage, self._api, body, self._request, turn.usage
            )
        return self.client.reply(self.own_head(first.head, 200, JSON), body)

    async def _send_whole(self, attempt: Attempt) -> None:
        head, body, outcome = attempt.head, attempt.body, attempt.outcome
        if head and body is not None and attempt.is_in_place and not self.client.has_begun:
            self.client.reply(head, body)
        elif attempt.refusal:
            await self._send_error(head, attempt.refusal)
        elif outcome and not outcome.has_failed:
            await self._send_turn(head, outcome.turn())
        elif not attempt.lost:
            await self._send_error(head, (outcome and outcome.error) or UNREADABLE)

    async def _send_turn(self, head: Head | None, turn: Turn) -> None:
        turn = await compute(Workload(turn.size), writable, turn, self._api)
        if self._request.streamed or self.client.has_begun:
            self._head = self.own_head(head, 200, self._api.framing.content_type)
            await self._write(await compute(Workload(turn.size), self.writer.stream, turn))
        else:
            body = await compute(Workload(turn.size), lambda: dumps(self.writer.body(turn)))
            self.client.reply(self.own_head(head, 200, JSON), body)

    async def _send_error(self, head: Head | None, error: ServerError) -> None:
        status, body = translated_error(error, self._api)
        if self.client.has_begun:
            await self._write(self.writer.begin() + self.writer.error(body))
        else:
            self.client.reply(self.own_head(head, status, JSON), dumps(body))

    async def _write(self, data: bytes) -> None:
        self._written_at = monotonic()
        if not self._is_counted:
            self._is_counted = True
            self._services.reporter.metrics.open_streams.inc()
            own_head = self._head or Head.of(200, self._api.framing.content_type)
            await self.client.open(own_head)
        if data:
            await self.client.write(data)

    def _time_hold(self, stream: LiveStream) -> None:
        if stream.is_holding:
            self._held_since = self._held_since or monotonic()
        elif self._held_since:
            self._held_for, self._held_since = self._held_for + monotonic() - self._held_since, 0

    def _is_waiting(self) -> bool:
        if self._is_stepping:
            return False
        return self.covers_wait or (self._stream is not None and self._stream.is_holding)

    async def _write_keep_alive(self) -> None:
        if not self._is_waiting():
            return
        if self._stream:
            frame = self._stream.keep_alive()
        else:
            self._head, frame = None, self.writer.begin() + self.writer.keep_alive()
        with suppress(ConnectionError):  # the exchange is being cancelled
            await self._write(frame)
