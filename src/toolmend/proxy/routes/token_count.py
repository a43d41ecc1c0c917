"""Messages' `count_tokens`, for servers that lack it or whose Messages route is not used."""

from functools import partial

from multidict import CIMultiDict

from toolmend.fit.fitted import Fitted, Unfittable
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.delivery import JSON
from toolmend.proxy.driver import follow
from toolmend.proxy.outgoing import OutgoingHeaders
from toolmend.proxy.routes.passing import pass_on
from toolmend.proxy.services import Services
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.turn.context import TurnContext
from toolmend.turn.policy import Route
from toolmend.turn.record import TurnRecord
from toolmend.turn.token_count import count_tokens
from toolmend.wire.causes import NEVER_RESENT, ServerError
from toolmend.wire.jsonio import Unreadable, dumps
from toolmend.wire.messages import MESSAGES

COUNT_PATH = f"{MESSAGES.path}/count_tokens"


async def serve_token_count(
    services: Services, client: Downstream, headers: CIMultiDict[str]
) -> None:
    settings = services.settings
    body = await client.read_body(settings.max_request, settings.request_timeout)
    reply_with_count = partial(_reply_with_count, services, client, headers, body)

    async def on_error(error: ServerError) -> bool:
        return error.cause not in NEVER_RESENT and await reply_with_count()

    if not (settings.via_chat or settings.prompt_tools):
        await pass_on(services, client, headers, body, on_error)
    elif not await reply_with_count():
        await pass_on(services, client, headers, body)


async def _reply_with_count(
    services: Services, client: Downstream, headers: CIMultiDict[str], body: bytes
) -> bool:
    settings, path = services.settings, client.path.removesuffix(COUNT_PATH) + MESSAGES.path
    try:
        request = await compute(Workload(json=len(body)), MESSAGES.read_request, body)
        record = TurnRecord(MESSAGES.name, request.model, services.reporter.on_entry)
        came, route = Fitted(MESSAGES.name, body, False), Route(settings.upstream, MESSAGES, path)
        turn = TurnContext(request, came, route, services.knowledge, record)
        plan = count_tokens(turn, services.policy.fit)
        outgoing = OutgoingHeaders(settings, MESSAGES.name, headers)
        count = await follow(plan, record, services.probes, outgoing)
    except (Unreadable, Unfittable, RecursionError):
        return False
    except Exception as error:
        services.reporter.fault(MESSAGES.name, error)
        return False
    if count is not None:
        client.reply(Head.of(200, JSON), dumps({"input_tokens": count}))
    return count is not None
