"""Decide what each request is, and send it on."""

import asyncio
from collections.abc import AsyncIterator
from time import monotonic

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from toolmend.apis.api import Api
from toolmend.apis.chat import CHAT
from toolmend.apis.registry import api_for
from toolmend.proxy import metrics, websocket
from toolmend.proxy.headers import for_upstream, has_key
from toolmend.proxy.job import Job
from toolmend.proxy.recovery import Recovery
from toolmend.proxy.relay import Relay, UpstreamFailed, silence
from toolmend.proxy.replies import break_connection, error_reply
from toolmend.proxy.reporter import Reporter
from toolmend.proxy.settings import Settings
from toolmend.proxy.upstream import UPSTREAM_ERRORS, Upstream, describe
from toolmend.proxy.watchdog import Patrol, Silence, Watchdog
from toolmend.wire.jsonio import Unreadable

OWN_PREFIX = "/_toolmend/"
_HEALTH, _METRICS = f"{OWN_PREFIX}health", f"{OWN_PREFIX}metrics"
_HEAVY_REQUEST = 2 * 1024 * 1024


class _Refusal(Exception):
    """The arguments of `error_reply`, for a request that does not go upstream."""


class Handler:
    def __init__(self, settings: Settings, upstream: Upstream, reporter: Reporter) -> None:
        self.active = 0
        self.draining = False
        self._settings = settings
        self._upstream = upstream
        self._reporter = reporter
        self._patrol = Patrol(settings.timeout, settings.keep_alive)

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        target = request.raw_path
        if not target.startswith("/"):
            # From an absolute target keep only path and query: the host is always ours to choose.
            target = request.rel_url.raw_path_qs if "://" in target else ""
        path = target.partition("?")[0]
        api = api_for(path) if request.method == "POST" else None
        self.active += 1
        try:
            reply = await self._route(request, target, path, api)
        except _Refusal as refusal:
            reply = error_reply(api, *refusal.args)
            if reply.status == 401:
                reply.headers["WWW-Authenticate"] = "Bearer"
            if not request.content.is_eof():
                reply.force_close()
        except UpstreamFailed as failure:
            self._reporter.upstream_error(failure.kind, failure.cause)
            status = 504 if failure.kind == "timeout" else 502
            text = f"no reply from the upstream at {self._settings.upstream}: {failure.cause}"
            reply = error_reply(api, status, f"upstream_{failure.kind}", text)
        except ConnectionError:  # the client has left, and there is nobody to tell
            break_connection(request)
            reply = web.Response()
        finally:
            self.active -= 1
        if self.draining:
            reply.force_close()
        return reply

    async def _route(
        self, request: web.BaseRequest, target: str, path: str, api: Api | None
    ) -> web.StreamResponse:
        settings = self._settings
        if path == _HEALTH:
            status = "stopping" if self.draining else "ok"
            return web.json_response({"status": status}, status=503 if self.draining else 200)
        trusted = not settings.client_key or has_key(request.headers, settings.client_key)
        if not trusted and (path.startswith(OWN_PREFIX) or not _is_preflight(request)):
            raise _Refusal(401, "invalid_api_key", "send the proxy's key as Bearer or x-api-key")
        if path == _METRICS:
            body = self._reporter.metrics.render()
            return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})
        if path.startswith(OWN_PREFIX):
            raise _Refusal(404, "not_found", f"the proxy serves {_HEALTH} and {_METRICS}")
        if not target.startswith("/"):
            raise _Refusal(400, "bad_target", "the request's target must be a path")
        self._reporter.metrics.requests[api.name if api else metrics.OTHER].inc()
        headers = for_upstream(request.headers, settings, trusted=trusted)
        if api and (request.content_length or 0) > settings.max_request:
            raise self._too_large()
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        if websocket.wants_websocket(request):
            return await self._bridge(request, target, headers)
        return await self._forward(request, target, headers, api)

    async def _forward(
        self, request: web.BaseRequest, target: str, headers: CIMultiDict[str], api: Api | None
    ) -> web.StreamResponse:
        settings, job = self._settings, None
        body: bytes | AsyncIterator[bytes] | None = None
        if api:
            body = await self._read_body(request)
            job = await self._plan(request, api, target, headers, body)
        try:
            with Watchdog(self._patrol) as watchdog:
                if not api and request.body_exists:
                    body = self._stream_body(request, watchdog)
                try:
                    url = settings.upstream + target
                    source = await self._upstream.send(request.method, url, headers, body)
                except UPSTREAM_ERRORS as error:
                    raise UpstreamFailed(*describe(error)) from error
                del body  # or it would stay in memory for as long as the stream
                try:
                    return await Relay(request, source, watchdog, settings, self._reporter).run(job)
                finally:
                    source.release()  # closes the connection unless the reply was read to its end
        except Silence:
            raise UpstreamFailed(*silence(settings)) from None

    async def _plan(
        self,
        request: web.BaseRequest,
        api: Api,
        target: str,
        headers: CIMultiDict[str],
        body: bytes,
    ) -> Job | None:
        settings = self._settings
        try:
            if len(body) < _HEAVY_REQUEST:
                facts = api.read_request(body)
            else:
                facts = await asyncio.to_thread(api.read_request, body)
        except Unreadable:
            return None
        except Exception as error:
            self._reporter.fault(api.name, error)
            return None
        watch_only = settings.observe or not facts.is_repairable(settings.options)
        options = facts.narrow(settings.options)
        job = Job(api, facts, options, self._reporter, request.headers, watch_only)
        if not watch_only:
            headers.popall("Accept-Encoding", None)
            if settings.recovers and api is CHAT and facts.choices == 1:
                facts.recovering = True
                job.recovery = Recovery(
                    settings, self._upstream, self._reporter, facts, target, headers, body
                )
        return job

    async def _read_body(self, request: web.BaseRequest) -> bytes:
        content, limit = request.content, self._settings.max_request
        chunks = [content.read_nowait()]
        size = len(chunks[0])
        if not content.at_eof():
            try:
                async with asyncio.timeout(self._settings.request_timeout):
                    while size <= limit and (chunk := await content.readany()):
                        chunks.append(chunk)
                        size += len(chunk)
            except TimeoutError:
                limit_text = f"{self._settings.request_timeout:g} s (see --request-timeout)"
                text = f"the request did not arrive within {limit_text}"
                raise _Refusal(408, "request_timeout", text) from None
            except (web.RequestPayloadError, aiohttp.http.HttpProcessingError):
                raise _Refusal(400, "bad_body", "the request's body is not valid HTTP") from None
        if size > limit:
            raise self._too_large()
        return b"".join(chunks)

    async def _stream_body(
        self, request: web.BaseRequest, watchdog: Watchdog
    ) -> AsyncIterator[bytes]:
        while True:
            watchdog.waiting_since = None
            try:
                async with asyncio.timeout(self._settings.request_timeout):
                    chunk = await request.content.readany()
            except TimeoutError:
                break_connection(request)
                raise
            watchdog.waiting_since = monotonic()
            if not chunk:
                return
            yield chunk

    def _too_large(self) -> _Refusal:
        text = f"the request is over {self._settings.max_request} bytes (see --max-request)"
        return _Refusal(413, "request_too_large", text)

    async def _bridge(
        self, request: web.BaseRequest, target: str, headers: CIMultiDict[str]
    ) -> web.StreamResponse:
        settings = self._settings
        if not web.WebSocketResponse().can_prepare(request):
            raise _Refusal(400, "bad_handshake", "the WebSocket handshake is not valid")
        try:
            with Watchdog(self._patrol) as watchdog:
                try:
                    answer = await websocket.connect(
                        self._upstream, settings.upstream + target, headers
                    )
                except UPSTREAM_ERRORS as error:
                    raise UpstreamFailed(*describe(error)) from error
                if isinstance(answer, aiohttp.ClientResponse):
                    async with answer:
                        return await Relay(request, answer, watchdog, settings, self._reporter).run(
                            None
                        )
        except Silence:
            raise UpstreamFailed(*silence(settings)) from None
        return await websocket.bridge(request, *answer)


def _is_preflight(request: web.BaseRequest) -> bool:
    return request.method == "OPTIONS" and "Access-Control-Request-Method" in request.headers
