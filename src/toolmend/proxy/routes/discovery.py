"""Under `--fit always`: answers a client that looks for the server's models in the wrong place.

The server is always asked first. Nothing here acts unless it says that it has no such path.
"""

from datetime import UTC, datetime

from multidict import CIMultiDict

from toolmend.proxy.delivery import JSON
from toolmend.proxy.services import Services
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.servers.models import MODELS, entries_in, find_entry
from toolmend.turn.steps import ProbeReply, SendProbe
from toolmend.urls import other_spellings
from toolmend.wire.jsonio import (
    Object,
    as_count,
    as_object,
    as_text,
    decoded_or_none,
    dumps,
    loads,
)

_TAGS, _SHOW, _VERSION = "/api/tags", "/api/show", "/api/version"
_PAGES = {MODELS.path: "GET", _TAGS: "GET", _VERSION: "GET", _SHOW: "POST"}
# The release whose API the proxy speaks. The second key tells this reply from a real Ollama's.
_VERSION_PAGE = {"version": "0.24.0", "proxy": "toolmend"}
_LATEST_TIME = 1 << 32


def page_asked_for(client: Downstream) -> str | None:
    """The usual path of the page that the client wants, if it is one of these."""
    for path, method in _PAGES.items():
        if client.method == method and client.path.endswith(path.removeprefix("/v1")):
            return path
    return None


async def answer(
    services: Services, client: Downstream, headers: CIMultiDict[str], page: str, body: bytes
) -> bool:
    """Whether it has replied."""
    headers = headers.copy()
    for name in ("Accept-Encoding", "Content-Length"):
        headers.popall(name, None)

    async def first_of(paths: list[str], sent: bytes | None = None) -> bytes | None:
        for path in paths:
            probe = SendProbe(services.settings.upstream + path, sent)
            reply = await services.probes.send(probe, headers)
            if isinstance(reply, ProbeReply) and reply.status == 200 and _is_page(reply.body):
                return reply.body
        return None

    if own := await first_of(other_spellings(client.path, page), body or None):
        client.reply(Head.of(200, JSON), own)
        return True
    listing = client.path.removesuffix(page) + MODELS.path
    if page == MODELS.path or not (
        listed := await first_of([listing, *other_spellings(listing, MODELS.path)])
    ):
        return False
    status, written = _as_ollama(page, entries_in(loads(listed)), body)
    client.reply(Head.of(status, JSON), dumps(written))
    return True


def _is_page(body: bytes) -> bool:
    """LM Studio says with status 200 that it has no such path."""
    return bool(page := decoded_or_none(body)) and not as_object(page).get("error")


def _as_ollama(page: str, models: dict[str, Object], body: bytes) -> tuple[int, Object]:
    """With no sizes and no abilities, since the server has told of none."""
    if page == _VERSION:
        return 200, dict(_VERSION_PAGE)
    if page == _TAGS:
        listed = [{"name": name, "model": name} | _common(entry) for name, entry in models.items()]
        return 200, {"models": listed}
    asked = as_object(decoded_or_none(body))
    if not (name := as_text(asked.get("model") or asked.get("name"))):
        return 400, {"error": "toolmend: the request names no model"}
    if (entry := find_entry(models, name.removesuffix(":latest"))) is None:
        return 404, {"error": f"model '{name}' not found"}
    return 200, {"model_info": {}} | _common(entry)


def _common(entry: Object) -> Object:
    created = as_count(entry.get("created"))
    if not 0 < created < _LATEST_TIME:
        return {"details": {}}
    return {"details": {}, "modified_at": datetime.fromtimestamp(created, UTC).isoformat()}
