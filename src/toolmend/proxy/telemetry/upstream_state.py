"""Whether the upstream is there."""

import asyncio
import logging
from time import monotonic
from urllib.parse import urlsplit

from multidict import CIMultiDict

from toolmend.proxy.headers import set_key
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry.logs import log
from toolmend.proxy.telemetry.reporter import UpstreamState
from toolmend.proxy.transport.failures import UpstreamFailed, why_unreachable

_PATIENCE = 3  # seconds
_FRESH_FOR = 10  # seconds; a page that refreshes itself must not keep the server busy


async def warn_if_unreachable(upstream: str) -> None:
    """Only connects, so the server sees no request that a client did not make."""
    address = urlsplit(upstream)
    port = address.port or (443 if address.scheme == "https" else 80)
    try:
        async with asyncio.timeout(_PATIENCE):
            _, writer = await asyncio.open_connection(address.hostname, port)
    except (OSError, UnicodeError) as error:
        cause = why_unreachable(error, _PATIENCE)
    else:
        writer.close()
        return
    text = f"the upstream at {upstream} does not accept a connection: {cause}"
    log("caution", logging.WARNING, text=f"{text}; requests get 502 until it does")


async def upstream_state(services: Services) -> UpstreamState:
    state = services.reporter.upstream_state
    if state is None or monotonic() - state.asked_at > _FRESH_FOR:
        is_up, words = await _ask(services)
        state = services.reporter.upstream_state = UpstreamState(is_up, words, monotonic())
    return state


async def _ask(services: Services) -> tuple[bool, str]:
    """Whether it is fit for use, and how it answers when it is asked for its models."""
    upstream, settings = services.pool, services.settings
    headers: CIMultiDict[str] = CIMultiDict()
    set_key(headers, settings.upstream_key)
    url = f"{settings.upstream}/v1/models"
    try:
        async with asyncio.timeout(_PATIENCE):
            with upstream.watchdog() as watchdog:
                response = await upstream.send("GET", url, headers, None, watchdog)
                response.release()
    except TimeoutError:
        return False, f"does not answer within {_PATIENCE} s"
    except UpstreamFailed as failure:
        return False, f"does not answer: {failure.cause}"
    if response.status in (401, 403):
        if settings.upstream_key:
            return False, "answers, but refuses the key from --upstream-key-env"
        # Without a client key, the proxy passes each client's own key on.
        return not settings.client_key, "answers, and wants a key (see --upstream-key-env)"
    if response.status != 200:
        return False, f"answers GET /v1/models with HTTP {response.status}"
    return True, "answers"
