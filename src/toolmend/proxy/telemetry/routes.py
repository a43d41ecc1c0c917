"""The proxy's own paths."""

from toolmend.proxy.access import OWN_PREFIX, admit, may_see_pages
from toolmend.proxy.delivery import JSON
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry import metrics
from toolmend.proxy.telemetry.pages.serving import serve_json, serve_list, serve_turn
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.proxy.transport.failures import NotForwarded
from toolmend.wire.jsonio import dumps

_HEALTH, _METRICS, _TURNS, _TURN = "health", "metrics", "turns.json", "turns/"


async def serve_own(services: Services, client: Downstream, *, trusted: bool) -> None:
    """Raises NotForwarded."""
    name = client.path.removeprefix(OWN_PREFIX)
    if name == _HEALTH:
        code, word = (503, "stopping") if client.is_stopping else (200, "ok")
        return client.reply(Head.of(code, JSON), dumps({"status": word}))
    if name in ("", _TURNS) or name.startswith(_TURN):
        return await _serve_page(services, client, name, trusted=trusted)
    admit(client, services.settings, trusted=trusted)
    if name != _METRICS:
        others = f"{_TURN}ID, {_TURNS}, {_HEALTH} and {_METRICS}"
        raise NotForwarded(404, "not_found", f"the proxy serves {OWN_PREFIX} and, in it, {others}")
    return client.reply(Head.of(200, metrics.CONTENT_TYPE), services.reporter.metrics.render())


async def _serve_page(services: Services, client: Downstream, name: str, *, trusted: bool) -> None:
    if not may_see_pages(client, services.settings, trusted=trusted):
        head = Head.of(401, "text/plain; charset=utf-8")
        head.headers["WWW-Authenticate"] = 'Basic realm="toolmend"'
        client.reply(head, b"Give the proxy's key as the password, with any user name.\n")
    elif name == _TURNS:
        await serve_json(services, client)
    elif name:
        await serve_turn(services, client, name.removeprefix(_TURN))
    else:
        await serve_list(services, client)
