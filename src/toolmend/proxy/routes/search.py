"""Keep a model that cannot search from being asked for search results, which it would invent."""

import logging
import re
from functools import partial

from toolmend.fit.remedies import is_refusal
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.delivery import JSON
from toolmend.proxy.routes.abilities import ServerAbilities
from toolmend.proxy.routes.incoming import Incoming
from toolmend.proxy.routes.passing import pass_on
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry.logs import log
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.servers.kinds import ServerKind, server_kind
from toolmend.servers.questions import Question, get
from toolmend.turn.policy import Route
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.codec import Api, ApiName
from toolmend.wire.jsonio import as_object, as_text
from toolmend.wire.messages import search as on_messages
from toolmend.wire.own_ids import is_own_reply
from toolmend.wire.responses import search as on_responses
from toolmend.wire.search import SEARCH_KINDS, ServerSearch

_READERS = {ApiName.MESSAGES: on_messages.read_search, ApiName.RESPONSES: on_responses.read_search}
_WRITERS = {
    ApiName.MESSAGES: on_messages.search_unavailable,
    ApiName.RESPONSES: on_responses.search_unavailable,
}
_ABOUT_THE_TOOL = re.compile(r"tool|search|input_schema", re.IGNORECASE)
_LAST_OLLAMA_WITHOUT_SEARCH = (0, 24)  # on Responses, as far as is known


class SearchGuard:
    def __init__(self, services: Services, abilities: ServerAbilities) -> None:
        self._services, self._abilities = services, abilities
        self._settings = services.settings
        self._told_of: set[str] = set()  # the kinds whose dropping has been logged

    async def served(self, client: Downstream, api: Api, came: Incoming) -> bool:
        """False if the request can do without search. Raises UpstreamFailed."""
        request = came.request
        is_declared = any(name.startswith(SEARCH_KINDS) for name in request.tools.off_limits)
        is_in_reach = api.name in _READERS and self._settings.fits and not request.forbids_calls
        if not (is_declared and is_in_reach):
            return False
        if not request.forces_call and request.allowed is None and request.tools.names:
            # As in each of Codex's requests, which are spared the decoding.
            self._tell_if_dropped(client, request.tools.off_limits)
            return False
        search = await compute(Workload(json=request.size), _READERS[api.name], request)
        if not (search and search.is_needed):
            self._tell_if_dropped(client, request.tools.off_limits)
            return False

        async def on_error(error: ServerError) -> bool:
            if _refuses_search(error):
                _say_unavailable(client, api, came, search)
                return True
            self._services.reporter.server_error(api.name, error)
            return False

        if await self._would_be_dropped(client, api, came):
            _say_unavailable(client, api, came, search)
        else:  # as it came or not at all, since any other form would lack the tool
            await pass_on(self._services, client, came.headers, came.body, on_error)
        return True

    async def _would_be_dropped(self, client: Downstream, api: Api, came: Incoming) -> bool:
        settings = self._settings
        if settings.via_chat or settings.prompt_tools:
            return True
        route = Route(settings.upstream, api, client.target)
        return await self._abilities.ask(route, came.headers, "search", _ignores_search(api.name))

    def _tell_if_dropped(self, client: Downstream, built_in: frozenset[str]) -> None:
        kinds = {kind for kind in SEARCH_KINDS for name in built_in if name.startswith(kind)}
        if not kinds <= self._told_of:
            client.listeners.append(partial(self._on_reply, kinds))

    def _on_reply(self, kinds: set[str], data: bytes) -> None:
        """Only a reply's first piece shows whether it is a translated one."""
        if kinds and is_own_reply(data):
            for kind in sorted(kinds - self._told_of):
                text = f"the server's own tool {kind} is left out of requests that are translated"
                log("caution", logging.WARNING, text=text)
            self._told_of |= kinds
        kinds.clear()


def _ignores_search(api: ApiName) -> Question[bool]:
    """Whether the server is one that takes the tool, and has the model answer without it."""
    kind = yield from server_kind()
    if kind is ServerKind.OLLAMA and api is ApiName.RESPONSES:
        version = as_text(as_object((yield get("/api/version"))).get("version"))
        numbers = tuple(map(int, re.findall(r"\d{1,9}", version)[:2]))
        return (0, 0) < numbers <= _LAST_OLLAMA_WITHOUT_SEARCH  # 0.0.0 is a build from source
    return kind is ServerKind.LLAMA_CPP


def _refuses_search(error: ServerError) -> bool:
    is_about_it = error.cause is Cause.UNKNOWN_ROUTE or _ABOUT_THE_TOOL.search(error.message)
    return is_refusal(error) and bool(is_about_it)


def _say_unavailable(client: Downstream, api: Api, came: Incoming, search: ServerSearch) -> None:
    text = f"a request needed the server's own tool {search.kind}, and was told it is unavailable"
    log("caution", logging.WARNING, text=text)
    content_type = api.framing.content_type if came.request.streamed else JSON
    client.reply(Head.of(200, content_type), _WRITERS[api.name](came.request, search))
