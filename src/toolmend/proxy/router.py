"""Decide what each request is: the proxy's own, an exchange on one of the APIs, or any other."""

from functools import partial

from toolmend.proxy.access import OWN_PREFIX, admit, has_access
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.delivery import JSON
from toolmend.proxy.exchange import Exchange
from toolmend.proxy.headers import for_upstream
from toolmend.proxy.responses.continuing import Continuations
from toolmend.proxy.responses.routes import OtherRoutes
from toolmend.proxy.responses.store import TurnStore
from toolmend.proxy.responses.strict_clients import services_for
from toolmend.proxy.routes.abilities import ServerAbilities
from toolmend.proxy.routes.incoming import Incoming
from toolmend.proxy.routes.passing import pass_other, pass_unread
from toolmend.proxy.routes.search import SearchGuard
from toolmend.proxy.routes.token_count import COUNT_PATH, serve_token_count
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry import metrics
from toolmend.proxy.telemetry.routes import serve_own
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.proxy.transport.failures import NotForwarded, UpstreamFailed
from toolmend.turn.policy import FitMode
from toolmend.wire.chat import CHAT
from toolmend.wire.codec import Api
from toolmend.wire.jsonio import Unreadable, dumps
from toolmend.wire.registry import api_for
from toolmend.wire.requests import ClientRequest
from toolmend.wire.responses import RESPONSES


class Router:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._settings = services.settings
        self._reporter = services.reporter
        abilities = self._abilities = ServerAbilities(services)
        store = TurnStore(self._settings.store_limit)
        self._search = SearchGuard(services, abilities)
        self._fits_responses = services.policy.fit.mode is not FitMode.OFF
        answer = partial(self._answer, RESPONSES)
        self._continuations = Continuations(services, store, abilities, answer)
        self._responses_routes = OtherRoutes(services, store)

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
            text = f"no reply from the upstream at {self._settings.upstream}: {failure.cause}"
            _reject(client, api, NotForwarded(failure.status, f"upstream_{failure.kind}", text))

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
            if self._fits_responses and await self._responses_routes.served(client, headers):
                return None
            return await pass_other(self._services, client, headers)
        body = await client.read_body(settings.max_request, settings.request_timeout)
        request = await self._read_request(client, api, body)
        if request is None:
            return await pass_unread(self._services, client, headers, body, api)
        came = Incoming(request, headers, body)
        if api is RESPONSES and self._fits_responses:
            return await self._continuations.serve(client, came)
        return await self._answer(api, client, came)

    async def _answer(self, api: Api, client: Downstream, came: Incoming) -> None:
        if await self._search.served(client, api, came):
            return
        services = self._services
        if api is RESPONSES and self._fits_responses:
            services = await services_for(client, came, services, self._abilities)
        await Exchange(services, client, api, came.request, came.headers, came.body).run()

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
