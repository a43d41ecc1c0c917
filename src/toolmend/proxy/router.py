"""Decide what each request is: the proxy's own, an exchange on one of the APIs, or any other."""

from multidict import CIMultiDict

from toolmend.proxy import gemini
from toolmend.proxy.access import OWN_PREFIX, admit, has_access
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.delivery import JSON, copy_reply
from toolmend.proxy.exchange import Exchange
from toolmend.proxy.headers import for_upstream
from toolmend.proxy.relay import LONGEST_ERROR
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry import metrics, status
from toolmend.proxy.token_count import COUNT_PATH, serve_token_count
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.proxy.transport.failures import NotForwarded, UpstreamFailed
from toolmend.proxy.transport.websocket import relay_socket
from toolmend.wire.causes import read_error
from toolmend.wire.chat import CHAT
from toolmend.wire.codec import Api
from toolmend.wire.jsonio import Unreadable, dumps
from toolmend.wire.registry import api_for
from toolmend.wire.requests import ClientRequest

_HEALTH, _METRICS = f"{OWN_PREFIX}health", f"{OWN_PREFIX}metrics"


class Router:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._settings = services.settings
        self._reporter = services.reporter

    async def serve(self, client: Downstream) -> None:
        trusted = has_access(client, self._settings)
        api = api_for(client.path) if client.method == "POST" else None
        try:
            await self._route(client, api, trusted)
        except NotForwarded as rejection:
            _reject(client, api, rejection)
        except UpstreamFailed as failure:
            failure.__traceback__ = None  # a cycle through it would keep the request in memory
            self._reporter.upstream_error(failure.kind, failure.cause)
            if client.has_begun:
                client.break_off()
                return
            code = 504 if failure.kind == "timeout" else 502
            text = f"no reply from the upstream at {self._settings.upstream}: {failure.cause}"
            _reject(client, api, NotForwarded(code, f"upstream_{failure.kind}", text))

    async def _route(self, client: Downstream, api: Api | None, trusted: bool) -> None:
        settings, path = self._settings, client.path
        if path == _HEALTH:
            code, word = (503, "stopping") if client.is_stopping else (200, "ok")
            return client.reply(Head.of(code, JSON), dumps({"status": word}))
        if path == OWN_PREFIX:
            return await status.serve(self._services, client, trusted=trusted)
        admit(client, settings, trusted=trusted)
        if path.startswith(OWN_PREFIX):
            return await self._serve_own(client)
        if not client.target.startswith("/"):
            raise NotForwarded(400, "bad_target", "the request's target must be a path")
        self._reporter.metrics.requests[api.name if api else metrics.OTHER].inc()
        headers = for_upstream(client.headers, settings, trusted=trusted)
        if api is None:
            if client.method == "POST" and path.endswith(COUNT_PATH) and settings.fits:
                return await serve_token_count(self._services, client, headers)
            return await self._pass(client, headers)
        body = await client.read_body(settings.max_request, settings.request_timeout)
        request = await self._read_request(client, api, body)
        if request is None:
            return await self._pass(client, headers, body, api)
        exchange = Exchange(self._services, client, api, request, headers, body)
        del body  # the exchange may let go of it long before it ends
        return await exchange.run()

    async def _serve_own(self, client: Downstream) -> None:
        if client.path != _METRICS:
            raise NotForwarded(
                404, "not_found", f"the proxy serves {OWN_PREFIX}, {_HEALTH} and {_METRICS}"
            )
        client.reply(Head.of(200, metrics.CONTENT_TYPE), self._reporter.metrics.render())

    async def _read_request(
        self, client: Downstream, api: Api, body: bytes
    ) -> ClientRequest | None:
        try:
            return await compute(Workload(json=len(body)), api.read_request, body)
        except Unreadable:
            is_compressed = client.headers.get("Content-Encoding", "identity") != "identity"
            cause = "compressed-request" if is_compressed else "request-not-json"
            self._reporter.unread(api.name, cause)
        except Exception as error:
            self._reporter.fault(api.name, error)
        return None

    async def _pass(
        self,
        client: Downstream,
        headers: CIMultiDict[str],
        unread: bytes | None = None,
        api: Api | None = None,
    ) -> None:
        upstream, url = self._services.pool, self._settings.upstream + client.target
        if unread is None:
            await client.invite_body()
        with upstream.watchdog() as watchdog:
            if client.wants_websocket:
                await relay_socket(client, upstream, url, headers, watchdog)
                return
            timeout = self._settings.request_timeout
            body = client.streamed_body(timeout, watchdog) if unread is None else unread
            response = await upstream.send(client.method, url, headers, body, watchdog)
            try:
                start = b""
                if api and response.status >= 400:
                    start = await response.read_up_to(LONGEST_ERROR)
                    self._reporter.server_error(api.name, read_error(response.status, start))
                elif response.status >= 400 and gemini.is_gemini(client):
                    start = await response.read_up_to(LONGEST_ERROR)
                    if gemini.explained(client, response.status, start, self._settings):
                        return
                await copy_reply(response, client, self._reporter, start)
            finally:
                response.release()


def _reject(client: Downstream, api: Api | None, rejection: NotForwarded) -> None:
    body = (api or CHAT).error(rejection.status, rejection.code, f"toolmend: {rejection.message}")
    head = Head.of(rejection.status, JSON)
    if rejection.status == 401:
        head.headers["WWW-Authenticate"] = "Bearer"
    client.reply(head, dumps(body))
