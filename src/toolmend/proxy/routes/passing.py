"""Pass a request on as it is, and its reply back."""

from collections.abc import Awaitable, Callable

from multidict import CIMultiDict

from toolmend.proxy.delivery import copy_reply
from toolmend.proxy.relay import LONGEST_ERROR
from toolmend.proxy.routes import discovery, gemini
from toolmend.proxy.services import Services
from toolmend.proxy.transport.downstream import Downstream
from toolmend.proxy.transport.failures import NotForwarded
from toolmend.proxy.transport.response import UpstreamResponse
from toolmend.proxy.transport.websocket import relay_socket
from toolmend.turn.policy import FitMode
from toolmend.wire.causes import Cause, ServerError, read_error
from toolmend.wire.chat import CHAT
from toolmend.wire.codec import Api

_SHORT_LENGTH_DIGITS = 3


async def pass_other(services: Services, client: Downstream, headers: CIMultiDict[str]) -> None:
    """A request that is on none of the APIs. Raises UpstreamFailed."""

    async def on_error(error: ServerError) -> bool:
        return gemini.explained(client, error, services.settings)

    if services.policy.fit.mode is FitMode.ALWAYS and (page := discovery.page_asked_for(client)):
        return await _pass_discovery(services, client, headers, page)
    await client.invite_body()
    if not client.wants_websocket:
        return await pass_on(
            services, client, headers, None, on_error if gemini.is_gemini(client) else None
        )
    with services.pool.watchdog() as watchdog:
        url = services.settings.upstream + client.target
        return await relay_socket(client, services.pool, url, headers, watchdog)


async def _pass_discovery(
    services: Services, client: Downstream, headers: CIMultiDict[str], page: str
) -> None:
    settings, body = services.settings, None
    if client.method == "POST":
        body = await client.read_body(settings.max_request, settings.request_timeout)

    async def on_error(error: ServerError) -> bool:
        is_missing = error.cause is Cause.UNKNOWN_ROUTE
        return is_missing and await discovery.answer(services, client, headers, page, body or b"")

    await pass_on(services, client, headers, body, on_error)


async def pass_unread(
    services: Services, client: Downstream, headers: CIMultiDict[str], body: bytes, api: Api
) -> None:
    """A request on an API whose body could not be read. Raises UpstreamFailed and NotForwarded."""

    async def on_error(error: ServerError) -> bool:
        services.reporter.server_error(api.name, error)
        # A request that could be read would have been translated, so the route is not the fault.
        if error.cause is Cause.UNKNOWN_ROUTE and api is not CHAT and services.settings.fits:
            text = "the request's body is not a JSON object, or is compressed"
            raise NotForwarded(400, "invalid_request", text)
        return False

    await pass_on(services, client, headers, body, on_error)


async def pass_on(
    services: Services,
    client: Downstream,
    headers: CIMultiDict[str],
    body: bytes | None = None,
    on_error: Callable[[ServerError], Awaitable[bool]] | None = None,
) -> None:
    """Without `body`, the client's is streamed. Raises UpstreamFailed.

    `on_error` is given the server's error, and says whether it has answered the client itself.
    """
    settings, pool = services.settings, services.pool
    url = settings.upstream + client.target
    with pool.watchdog() as watchdog:
        sent = client.streamed_body(settings.request_timeout, watchdog) if body is None else body
        response = await pool.send(client.method, url, headers, sent, watchdog)
        try:
            start = b""
            if on_error and (response.status >= 400 or _is_short_json(response)):
                start = await response.read_up_to(LONGEST_ERROR)
                error = read_error(response.status, start)
                is_error = response.status >= 400 or error.cause is Cause.UNKNOWN_ROUTE
                if is_error and await on_error(error):
                    return
            await copy_reply(response, client, services.reporter, start)
        finally:
            response.release()


def _is_short_json(response: UpstreamResponse) -> bool:
    """LM Studio says in such a reply, with status 200, that it has no such path."""
    length = response.headers.get("Content-Length", "")
    is_json = "json" in response.headers.get("Content-Type", "")
    return response.status == 200 and is_json and 0 < len(length) <= _SHORT_LENGTH_DIGITS
