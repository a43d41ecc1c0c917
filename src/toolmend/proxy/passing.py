"""Pass a request on as it is, and its reply back."""

from collections.abc import Awaitable, Callable

from multidict import CIMultiDict

from toolmend.proxy.delivery import copy_reply
from toolmend.proxy.relay import LONGEST_ERROR
from toolmend.proxy.services import Services
from toolmend.proxy.transport.downstream import Downstream
from toolmend.wire.causes import ServerError, read_error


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
            if on_error and response.status >= 400:
                start = await response.read_up_to(LONGEST_ERROR)
                if await on_error(read_error(response.status, start)):
                    return
            await copy_reply(response, client, services.reporter, start)
        finally:
            response.release()
