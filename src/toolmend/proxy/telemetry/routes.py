"""The proxy's own paths."""

from toolmend.proxy.access import OWN_PREFIX, admit
from toolmend.proxy.delivery import JSON
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry import metrics, status
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.proxy.transport.failures import NotForwarded
from toolmend.wire.jsonio import dumps

_HEALTH, _METRICS = f"{OWN_PREFIX}health", f"{OWN_PREFIX}metrics"


async def serve_own(services: Services, client: Downstream, *, trusted: bool) -> None:
    """Raises NotForwarded."""
    if client.path == _HEALTH:
        code, word = (503, "stopping") if client.is_stopping else (200, "ok")
        return client.reply(Head.of(code, JSON), dumps({"status": word}))
    if client.path == OWN_PREFIX:
        return await status.serve(services, client, trusted=trusted)
    admit(client, services.settings, trusted=trusted)
    if client.path != _METRICS:
        text = f"the proxy serves {OWN_PREFIX}, {_HEALTH} and {_METRICS}"
        raise NotForwarded(404, "not_found", text)
    return client.reply(Head.of(200, metrics.CONTENT_TYPE), services.reporter.metrics.render())
