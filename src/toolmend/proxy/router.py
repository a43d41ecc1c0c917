"""Decide what each request is: the proxy's own, an exchange on one of the APIs, or any other."""

from toolmend.proxy.access import OWN_PREFIX, admit, has_access
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.delivery import JSON
from toolmend.proxy.exchange import Exchange
from toolmend.proxy.headers import for_upstream
from toolmend.proxy.passing import pass_other, pass_unread
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry import metrics
from toolmend.proxy.telemetry.routes import serve_own
from toolmend.proxy.token_count import COUNT_PATH, serve_token_count
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.proxy.transport.failures import NotForwarded, UpstreamFailed
from toolmend.wire.chat import CHAT
from toolmend.wire.codec import Api
from toolmend.wire.jsonio import Unreadable, dumps
from toolmend.wire.registry import api_for
from toolmend.wire.requests import ClientRequest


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
        if path.startswith(OWN_PREFIX):
            return await serve_own(self._services, client, trusted=trusted)
        admit(client, settings, trusted=trusted)
        if not client.target.startswith("/"):
            raise NotForwarded(400, "bad_target", "the request's target must be a path")
        self._reporter.metrics.requests[api.name if api else metrics.OTHER].inc()
        headers = for_upstream(client.headers, settings, trusted=trusted)
        if api is None:
            if client.method == "POST" and path.endswith(COUNT_PATH) and settings.fits:
                return await serve_token_count(self._services, client, headers)
            return await pass_other(self._services, client, headers)
        body = await client.read_body(settings.max_request, settings.request_timeout)
        request = await self._read_request(client, api, body)
        if request is None:
            return await pass_unread(self._services, client, headers, body, api)
        return await Exchange(self._services, client, api, request, headers, body).run()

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


def _reject(client: Downstream, api: Api | None, rejection: NotForwarded) -> None:
    body = (api or CHAT).error(rejection.status, rejection.code, f"toolmend: {rejection.message}")
    head = Head.of(rejection.status, JSON)
    if rejection.status == 401:
        head.headers["WWW-Authenticate"] = "Bearer"
    client.reply(head, dumps(body))
