"""Messages' `count_tokens`, for servers that lack it or whose Messages route is not used."""

from multidict import CIMultiDict

from toolmend.fit.fitted import Fitted
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.delivery import JSON, copy_reply
from toolmend.proxy.destination import Destination
from toolmend.proxy.relay import LONGEST_ERROR
from toolmend.proxy.services import Services
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.wire.causes import NEVER_RESENT, read_error
from toolmend.wire.jsonio import Unreadable, dumps
from toolmend.wire.messages import MESSAGES

COUNT_PATH = f"{MESSAGES.path}/count_tokens"


async def serve_token_count(
    services: Services, client: Downstream, headers: CIMultiDict[str]
) -> None:
    settings, upstream = services.settings, services.pool
    body = await client.read_body(settings.max_request, settings.request_timeout)
    target = client.path.removesuffix(COUNT_PATH) + MESSAGES.path
    server = Destination(services, settings, settings.upstream, MESSAGES, target, headers)
    is_translated = settings.via_chat or settings.prompt_tools
    if is_translated and await _reply_with_count(server, client, body):
        return
    with upstream.watchdog() as watchdog:
        response = await upstream.send("POST", server.root + client.target, headers, body, watchdog)
        try:
            start = b""
            if response.status >= 400 and not is_translated:
                start = await response.read_up_to(LONGEST_ERROR)
                is_refused = read_error(response.status, start).cause not in NEVER_RESENT
                if is_refused and await _reply_with_count(server, client, body):
                    return
            await copy_reply(response, client, services.reporter, start)
        finally:
            response.release()


async def _reply_with_count(server: Destination, client: Downstream, body: bytes) -> bool:
    try:
        request = await compute(Workload(json=len(body)), MESSAGES.read_request, body)
    except Unreadable:
        return False
    fitting = server.fitting(Fitted(MESSAGES.name, body, streamed=False), request.model)
    if (count := await fitting.count_tokens()) is None:
        return False
    client.reply(Head.of(200, JSON), dumps({"input_tokens": count}))
    return True
