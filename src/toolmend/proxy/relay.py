"""Read one attempt's reply. A live stream goes on to the client; anything else is kept."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from toolmend.proxy.attempt import Attempt
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.delivery import STREAM_TYPES, Delivery, copy_reply, workload_of
from toolmend.proxy.headers import offered_keys
from toolmend.proxy.models import ModelNotes
from toolmend.proxy.services import Services
from toolmend.proxy.transport.response import UpstreamResponse
from toolmend.repair.options import Options
from toolmend.reply.edited import EditedStream
from toolmend.reply.handling import Handling, Observation
from toolmend.reply.live import LiveStream
from toolmend.reply.outcome import Flow
from toolmend.reply.stream import ReplyStream
from toolmend.reply.translated import TranslatedStream
from toolmend.reply.watched import WatchedStream
from toolmend.reply.whole import RepairedBody, repair_body
from toolmend.wire.causes import read_error
from toolmend.wire.codec import Api
from toolmend.wire.framing import LINES
from toolmend.wire.registry import APIS
from toolmend.wire.requests import ClientRequest

LONGEST_ERROR = 4 * 1024 * 1024  # some servers quote the whole request


class Relay:
    """Fills in `attempt`. `on_answer` is awaited once the server has answered without an error,
    and before the client has all of that answer, since it may hang up as soon as it has.
    `on_output` is awaited once a part of a stream has gone out, so no other form can be sent."""

    def __init__(
        self,
        services: Services,
        delivery: Delivery,
        client_api: Api,
        request: ClientRequest,
        attempt: Attempt,
        notes: ModelNotes,
        on_answer: Callable[[Attempt], Awaitable[None]],
        on_output: Callable[[Attempt], Awaitable[None]],
    ) -> None:
        self._settings, self._reporter = services.settings, services.reporter
        self._delivery = delivery
        self._client_api = client_api
        self._api = APIS[attempt.form.api]
        self._request = request
        self._attempt = attempt
        self._notes = notes
        self._on_answer, self._on_output = on_answer, on_output
        self._is_concluded = False

    async def read(self, response: UpstreamResponse) -> None:
        """Raises UpstreamFailed if a whole reply breaks off, or one that is passed on unread."""
        attempt, headers = self._attempt, response.headers
        attempt.head = response.head()
        content_type = headers.get("Content-Type", "").lower()
        is_json = "json" in content_type or not content_type
        may_be_lines = attempt.form.streamed and "Content-Length" not in headers
        if response.status >= 400:
            await self._read_error(response)
        elif response.status != 200:
            await self._pass_unread(response)
        elif headers.get("Content-Encoding", "identity") != "identity":
            await self._pass_unread(response, "compressed-reply")
        elif content_type.startswith(self._api.framing.content_type) or (
            is_json and may_be_lines and self._api.framing is LINES
        ):
            await self._read_stream(response)
        elif not is_json or content_type.startswith(STREAM_TYPES):
            await self._pass_unread(response, "unknown-content-type")
        else:
            await self._read_whole(response)

    def _handling(self) -> Handling:
        settings, request, form = self._settings, self._request, self._attempt.form
        return Handling(
            self._options(),
            records=self._reporter.capture is not None,
            expects_ending=self._notes.ends_streams,
            hides_usage=request.recovering and not request.wants_usage and form.streamed,
            holds_refusal=settings.fits,
        )

    def _options(self) -> Options:
        options, form = self._request.narrow(self._settings.repair_options), self._attempt.form
        if form.tools_in_prompt or form.held_to_schema:  # the calls can only come as text
            options = replace(options, repair=options.repair | {"text", "unmarked"})
        if self._attempt.is_in_place:
            return options
        # The calls are written anew, so they are followed, and wait for the end anyway.
        return replace(
            options,
            repair=options.repair | {"structured"},
            fix_arguments=True,
            keep_lead=options.keep_lead or self._request.streamed,
        )

    async def _pass_unread(
        self, response: UpstreamResponse, cause: str = "", start: bytes = b""
    ) -> None:
        attempt, client = self._attempt, self._delivery.client
        if cause:
            self._reporter.unread(self._client_api.name, cause)
        if attempt.is_live and attempt.is_in_place and not client.has_begun:
            attempt.is_copied = True
            await copy_reply(response, client, self._reporter, start)

    async def _read_error(self, response: UpstreamResponse) -> None:
        body = await response.read_up_to(LONGEST_ERROR)
        error = read_error(response.status, body)
        self._reporter.server_error(self._client_api.name, error)
        if len(body) > LONGEST_ERROR:
            await self._pass_unread(response, start=body)
        else:
            self._attempt.body, self._attempt.refusal = body, error

    async def _read_whole(self, response: UpstreamResponse) -> None:
        attempt, handling = self._attempt, self._handling()
        body = await response.read_up_to(handling.options.max_held)
        size = Workload(len(body), self._request.size)
        try:
            repaired = await compute(size, repair_body, self._api, body, self._request, handling)
        except Exception as error:
            self._reporter.fault(self._client_api.name, error)
            repaired = RepairedBody(body)
        else:
            if repaired.outcome is None and not repaired.observations:
                self._reporter.unread(self._client_api.name, "reply-not-json")
        self._report(repaired.observations)
        if len(body) > handling.options.max_held:
            return await self._pass_unread(response, start=body)
        attempt.body = body if self._settings.observe else repaired.body
        attempt.outcome = repaired.outcome
        return await self._conclude(has_sent=False)

    async def _read_stream(self, response: UpstreamResponse) -> None:
        attempt, request = self._attempt, self._request
        if not attempt.is_live or not (attempt.is_in_place or request.streamed):
            return await self._collect(response)
        stream = attempt.stream = self._live_stream()
        head = response.head()
        if not attempt.is_in_place:
            head = self._delivery.own_head(head, 200, self._client_api.framing.content_type)
        elif not isinstance(stream, WatchedStream):
            head.headers.popall("Content-Length", None)
        attempt.head = head
        is_original = not attempt.form.rewrites and "Content-Length" not in head.headers
        await self._delivery.begin(stream, head, at_once=is_original or self._settings.observe)
        response.tap = self._delivery.pass_at_once
        try:
            # As a task of its own, a frame resumes two coroutines rather than a long chain.
            await asyncio.create_task(self._pump(response, stream))
        finally:
            response.tap = None
        attempt.lost = response.failure
        conclude = partial(self._conclude_stream, stream)
        await self._delivery.step(stream, partial(stream.close, response.ending), 0, conclude)
        if attempt.refusal:
            self._delivery.set_aside()
        return None

    def _live_stream(self) -> LiveStream:
        api, request, handling = self._api, self._request, self._handling()
        if not self._attempt.is_in_place:
            writer = self._delivery.writer
            return TranslatedStream(api, request, handling, self._client_api, writer)
        if self._settings.observe or not request.is_repairable(handling.options):
            return WatchedStream(api, request, handling)
        return EditedStream(api, request, handling)

    async def _pump(self, response: UpstreamResponse, stream: LiveStream) -> None:
        def after_feed() -> Awaitable[None] | None:
            if stream.observations or stream.faults:
                self._report_stream(stream)
            return self._conclude_stream(stream) if stream.is_over else None

        while not (stream.is_over and stream.is_paused) and (chunk := await response.read()):
            had_sent = stream.has_sent
            await self._delivery.step(stream, partial(stream.feed, chunk), len(chunk), after_feed)
            if stream.has_sent and not had_sent:
                await self._on_output(self._attempt)

    async def _collect(self, response: UpstreamResponse) -> None:
        stream = ReplyStream(self._api, self._request, self._handling())
        while not (stream.is_over or stream.gave_up) and (chunk := await response.read()):
            await compute(workload_of(stream, len(chunk)), stream.feed, chunk)
        self._attempt.lost = response.failure
        await compute(workload_of(stream), stream.close, response.ending)
        await self._conclude_stream(stream)

    async def _conclude_stream(self, stream: ReplyStream) -> None:
        self._report_stream(stream)
        self._notes.ends_streams |= stream.has_ending
        self._attempt.outcome = stream.outcome()
        has_sent = isinstance(stream, LiveStream) and (stream.has_sent or not stream.is_paused)
        await self._conclude(has_sent=has_sent)

    async def _conclude(self, *, has_sent: bool) -> None:
        attempt = self._attempt
        if self._is_concluded:
            return
        self._is_concluded = True
        if attempt.outcome and (error := attempt.outcome.error):
            self._reporter.server_error(self._client_api.name, error)
            if not (has_sent or attempt.outcome.flow is Flow.GARBLED):
                attempt.refusal = error
                return
        await self._on_answer(attempt)

    def _report_stream(self, stream: ReplyStream) -> None:
        self._report(stream.observations)
        stream.observations.clear()
        while stream.faults:
            self._reporter.fault(self._client_api.name, stream.faults.pop())

    def _report(self, observations: list[Observation]) -> None:
        for observation in observations:
            keys = offered_keys(self._delivery.client.headers)
            self._reporter.observation(self._client_api.name, self._request, observation, keys)
