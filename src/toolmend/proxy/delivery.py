"""What the client is sent, and when.

Three parties use a live stream: the relay, whose steps may run on a thread, the tap, and the
keep-alive timer. The last two run on the loop, and leave it alone while `_is_stepping` is set.
A stream's ending waits until the planner has decided, and with that has learnt from the turn.
Each write is awaited before the next read, so a slow client slows the upstream.
"""

import asyncio
import dataclasses
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from time import monotonic

from msgspec.structs import replace
from multidict import CIMultiDict

from toolmend.fit.fitted import Fitted
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.headers import drop_body_headers
from toolmend.proxy.pacing import Pacing
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry.reporter import Reporter
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.proxy.transport.failures import UpstreamFailed
from toolmend.proxy.transport.response import UpstreamResponse
from toolmend.reply.live import LiveStream
from toolmend.reply.stream import ReplyStream
from toolmend.reply.translated import (
    UNFINISHED,
    UNREADABLE,
    TranslatedStream,
    translated_error,
    writable,
)
from toolmend.reply.whole import with_usage
from toolmend.turn.policy import FitMode
from toolmend.turn.steps import Attempt, Deliver, Send
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.codec import Api, Writer
from toolmend.wire.events import Turn
from toolmend.wire.framing import EVENTS, LINES
from toolmend.wire.jsonio import dumps
from toolmend.wire.requests import ClientRequest

JSON = "application/json"
STREAM_TYPES = (EVENTS.content_type, LINES.content_type)


class Phase(Enum):
    """What the client has been sent."""

    NOTHING_SENT = auto()  # so it can still get any status
    HEAD_SENT = auto()  # of a stream, and perhaps keep-alives. Any attempt's frames can follow
    SERVER_FRAMES = auto()  # of one attempt, which only that attempt's stream can continue
    OWN_FRAMES = auto()  # which only the writer can continue
    DONE = auto()


@dataclass(slots=True)
class Received:
    """What is kept of one reply, in case the client is to get it."""

    head: Head | None = None
    is_in_place: bool = False  # the client can take the server's own bytes
    body: bytes | None = None  # a whole reply, repaired, or an error's
    stream: LiveStream | None = None
    failure: UpstreamFailed | None = None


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
        self._services = services
        self._api = api
        self._request = request
        self._phase = Phase.NOTHING_SENT
        self._awaited: Send | None = None  # until the planner has decided
        self._writer: Writer | None = None
        self._stream: LiveStream | None = None
        self._head: Head | None = None  # for the stream, until it has gone out
        self._ending = b""  # the stream's last bytes, which wait for the planner's decision
        self._is_stepping = False
        self._is_decided = False  # the planner has said what the client gets
        self._pacing = Pacing(services.settings.keep_alive)
        self._keep_alive_write: asyncio.Task[None] | None = None

    @property
    def writer(self) -> Writer:
        self._writer = self._writer or self._api.writer(self._request)
        return self._writer

    @property
    def has_begun(self) -> bool:
        return self._phase is not Phase.NOTHING_SENT

    def takes_in_place(self, form: Fitted) -> bool:
        """Whether the client can take the server's own bytes in reply to this form."""
        is_same_kind = form.api == self._api.name and form.streamed == self._request.streamed
        return is_same_kind and self._phase is not Phase.OWN_FRAMES

    def await_reply(self, send: Send) -> None:
        self._awaited = send
        if send.form.model and send.is_live and self._phase is not Phase.OWN_FRAMES:
            self._writer = self._api.writer(
                dataclasses.replace(self._request, model=send.form.model)
            )

    async def open(self, head: Head) -> None:
        """Send a stream's head before any of its frames has come."""
        self._head = head
        await self._write(b"", Phase.HEAD_SENT)

    def expect(self, head: Head) -> None:
        """A stream has begun upstream. A keep-alive that opens the client's goes with this head."""
        self._head = head

    async def begin(self, stream: LiveStream, head: Head, *, at_once: bool) -> None:
        """Unless `at_once`, the head waits for the first bytes, so it can still be an error's."""
        self._stream, self._head = stream, head
        if at_once:
            await self._write(b"", Phase.HEAD_SENT)

    def set_aside(self) -> None:
        """The stream was a refusal, of which the client has got nothing."""
        self._stream = self._head = None

    async def copy(self, response: UpstreamResponse, start: bytes) -> None:
        self._phase = Phase.DONE
        await copy_reply(response, self.client, self._services.reporter, start)

    def pass_at_once(self, data: bytes) -> bool:
        """Deal with a frame of text in the transport's callback, which spares waking the relay."""
        stream, client = self._stream, self.client
        if self._is_stepping or stream is None or not client.can_write_now():
            return False
        if (out := stream.at_once(data)) is None:
            if not (stream.is_one_step(data) and workload_of(stream).is_light):
                return False
            out = stream.feed(data)
            self._pacing.note_holding(stream.is_holding)
        if out:
            client.write_now(out)
            self._pacing.note_output()
        return True

    async def step(self, stream: LiveStream, work: Callable[[], bytes], size: int = 0) -> None:
        """Do some work on the stream, which brings `size` new bytes, and send what that frees."""
        self._is_stepping = True
        out = await compute(workload_of(stream, size), work)
        if not self._is_decided and stream.has_ended and not stream.is_paused:
            self._ending += out
        else:
            await self._send_all(stream, out)
        self._is_stepping = False
        self._pacing.note_holding(stream.is_holding)

    def keep_alive(self, now: float) -> None:
        """Called often, by the watchdog."""
        if not (self._pacing.is_quiet(now) and self._is_waiting(now)):
            return
        if self._keep_alive_write is None or self._keep_alive_write.done():
            self._keep_alive_write = asyncio.create_task(self._write_keep_alive())

    async def finish(self, deliver: Deliver, replies: list[Received]) -> None:
        """Give the client the rest of the first attempt, or else the recovered one."""
        self._awaited, self._is_decided = None, True
        first, recovered = deliver.first, deliver.recovered
        received = replies[first.send.number]
        turn = recovered.outcome.turn() if recovered and recovered.outcome else None
        if self._phase is Phase.DONE:
            pass
        elif deliver.error:
            await self._send_error(received.head, deliver.error)
        elif (stream := received.stream) and (
            first.error is None or self._can_resume(received, turn)
        ):
            self._stream, self._head = stream, received.head
            await self._end_stream(stream, turn and replace(turn, usage=deliver.usage))
        elif recovered and turn:
            turn = replace(turn, usage=deliver.usage)
            await self._send_recovered(received.head, replies[recovered.send.number], turn)
        else:
            await self._send_whole(first, received)
        if received.failure and not recovered:
            raise received.failure

    def close(self) -> None:
        if self._stream and not self._is_stepping:
            self._stream.discard()
        metrics = self._services.reporter.metrics
        if self._phase not in (Phase.NOTHING_SENT, Phase.DONE):
            metrics.open_streams.dec()
        if self._pacing.held_for:
            metrics.held.observe(self._pacing.held_for)
        self._stream, self._awaited, self._phase = None, None, Phase.DONE

    def own_head(self, given: Head | None, status: int, content_type: str) -> Head:
        """A head for a body that the server did not write, with its other headers."""
        headers = given.headers.copy() if given else CIMultiDict[str]()
        drop_body_headers(headers, "Content-Encoding", "ETag")
        headers["Content-Type"] = content_type
        return Head(status, None, headers)

    def _can_resume(self, refused: Received, recovered: Turn | None) -> bool:
        """Whether a stream that opened with an error can go out as it is."""
        return recovered is None and refused.is_in_place and self._phase is not Phase.OWN_FRAMES

    async def _end_stream(self, stream: LiveStream, turn: Turn | None) -> None:
        ending, self._ending = self._ending, b""
        if not stream.is_paused:
            await self.step(stream, lambda: ending)
        elif turn:
            await self.step(stream, partial(stream.replace, turn, turn.usage), turn.size)
        else:
            await self.step(stream, stream.resume)

    async def _send_all(self, stream: LiveStream, out: bytes) -> None:
        while True:
            if out:
                self._pacing.note_output()
                await self._write(out, _phase_of(stream))
            if not stream.backlog:
                return
            await asyncio.sleep(0)  # a long backlog must not keep other streams waiting
            out = await compute(workload_of(stream), stream.drain)

    async def _send_recovered(self, head: Head | None, recovered: Received, turn: Turn) -> None:
        body = recovered.body
        if body is None or not recovered.is_in_place or self._request.streamed:
            return await self._send_turn(head, turn)
        if turn.usage:
            size = Workload(len(body))
            body = await compute(size, with_usage, self._api, body, self._request, turn.usage)
        return self._reply(self.own_head(head, 200, JSON), body)

    async def _send_whole(self, attempt: Attempt, received: Received) -> None:
        head, body, outcome = received.head, received.body, attempt.outcome
        if head and body is not None and received.is_in_place and not self.has_begun:
            self._reply(head, body)
        elif attempt.error:
            await self._send_error(head, attempt.error)
        elif outcome and not outcome.has_failed:
            await self._send_turn(head, outcome.turn())
        elif received.failure and self._pacing.keep_alives:
            failure, received.failure = received.failure, None
            text = f"toolmend: no reply from the upstream: {failure.cause}"
            await self._send_error(head, ServerError(failure.status, Cause.OTHER, text))
        elif not received.failure:
            await self._send_error(head, (outcome.error or UNFINISHED) if outcome else UNREADABLE)

    async def _send_turn(self, head: Head | None, turn: Turn) -> None:
        size = Workload(turn.size)
        turn = await compute(size, writable, turn, self._api)
        if self._request.streamed or self.has_begun:
            self._head = self.own_head(head, 200, self._api.framing.content_type)
            await self._write(await compute(size, self.writer.stream, turn), Phase.OWN_FRAMES)
        else:
            body = await compute(size, lambda: dumps(self.writer.body(turn)))
            self._reply(self.own_head(head, 200, JSON), body)

    async def _send_error(self, head: Head | None, error: ServerError) -> None:
        status, body = translated_error(error, self._api)
        if self.has_begun:
            await self._write(self.writer.begin() + self.writer.error(body), Phase.OWN_FRAMES)
        else:
            self._reply(self.own_head(head, status, JSON), dumps(body))

    def _reply(self, head: Head, body: bytes) -> None:
        self._phase = Phase.DONE
        self.client.reply(head, body)

    async def _write(self, data: bytes, phase: Phase) -> None:
        had_begun = self.has_begun
        if data or not had_begun:
            self._phase = phase
        if not had_begun:
            self._services.reporter.metrics.open_streams.inc()
            await self.client.open(self._head or Head.of(200, self._api.framing.content_type))
        if data:
            await self.client.write(data)

    def _is_waiting(self, now: float) -> bool:
        """Whether the proxy keeps the client waiting, or the server has done so for long."""
        if self._is_stepping or self._ending or self._phase is Phase.DONE:
            return False
        if self._stream is not None and self._stream.is_holding:
            return True
        if self._is_decided or not self._request.streamed:
            return False
        send = self._awaited
        if send and not (send.is_live and self.takes_in_place(send.form)):
            return True
        if self._services.policy.fit.mode is FitMode.OFF:
            return False
        # A browser would refuse a head without the server's own CORS headers.
        if not (self.has_begun or self._head) and "Origin" in self.client.headers:
            return False
        return self._pacing.is_long_silence(now)

    async def _write_keep_alive(self) -> None:
        if not self._is_waiting(monotonic()):
            return
        if stream := self._stream:
            frame, phase = stream.keep_alive(), _phase_of(stream)
        elif self._api.opens_with_identity or self._phase is Phase.OWN_FRAMES:
            frame, phase = self.writer.begin() + self.writer.keep_alive(), Phase.OWN_FRAMES
        else:
            frame, phase = self.writer.before_any_reply(), Phase.HEAD_SENT
        if frame:
            self._pacing.note_keep_alive()
            with suppress(ConnectionError):  # the exchange is being cancelled
                await self._write(frame, phase)


def _phase_of(stream: LiveStream) -> Phase:
    return Phase.OWN_FRAMES if isinstance(stream, TranslatedStream) else Phase.SERVER_FRAMES
