"""Serve a Responses request that may name earlier turns, and keep its own turn.

| What the request names                         | It goes                                        |
|------------------------------------------------|------------------------------------------------|
| turns of which the server has the same copy    | as it came, and written out if that is refused |
| other kept turns                               | written out                                    |
| an unknown id that the server may know         | with that id                                   |
| an unknown id that the server cannot know      | nowhere: the client gets the API's error       |
"""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from urllib.parse import quote

from toolmend.fit.remedies import is_refusal
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.headers import drop_body_headers
from toolmend.proxy.responses import errors
from toolmend.proxy.responses.echoing import EchoingClient
from toolmend.proxy.responses.keeping import Sweeper, TurnKeeper
from toolmend.proxy.responses.owners import may_ask_server, owner_of
from toolmend.proxy.responses.resolving import Resolution, resolve
from toolmend.proxy.responses.store import TurnStore
from toolmend.proxy.routes.abilities import ServerAbilities
from toolmend.proxy.routes.incoming import Incoming
from toolmend.proxy.routes.interception import ErrorHolder
from toolmend.proxy.services import Services
from toolmend.proxy.transport.downstream import Downstream
from toolmend.proxy.transport.failures import NotForwarded
from toolmend.servers.kinds import ServerKind, server_kind
from toolmend.servers.questions import Question, get
from toolmend.turn.policy import Route
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.jsonio import Unreadable, as_object
from toolmend.wire.responses import RESPONSES
from toolmend.wire.responses.continuation import Continuation, read_continuation

_OLLAMAS_ID = re.compile(r"resp_\d{1,6}")
# How llama.cpp and Ollama refuse an id without looking for it.
_REFUSES_IDS = re.compile(r"previous_response_id|item_reference|determine type of 'item'")


Answer = Callable[[Downstream, Incoming], Awaitable[None]]


class Continuations:
    def __init__(
        self, services: Services, store: TurnStore, abilities: ServerAbilities, answer: Answer
    ) -> None:
        """`answer` serves a request that needs nothing from the store."""
        self._services, self._settings = services, services.settings
        self._store, self._sweeper = store, Sweeper(store)
        self._abilities, self._answer = abilities, answer

    async def serve(self, client: Downstream, came: Incoming) -> None:
        """Raises NotForwarded, and whatever `answer` does."""
        size = Workload(json=len(came.body))
        try:
            asked = await compute(size, read_continuation, came.body)
        except (Unreadable, RecursionError):  # the server's error will say more
            return await self._answer(client, came)
        keeps = asked.wants_keeping and self._settings.store_limit > 0 and not asked.server_state
        names_state = asked.previous_id or asked.references or asked.server_state
        if not (keeps or names_state or self._store.has_seen_guessable_ids):
            return await self._answer(client, came)
        owner = owner_of(client)
        own_items = await compute(size, asked.items) if keeps or names_state else []
        resolution = resolve(self._store, owner, asked, own_items)
        if resolution.unknown and not await self._server_may_know(client, came, resolution):
            return _refuse(client, asked, resolution)
        keeper = TurnKeeper(self._services, self._store, owner, resolution, wants_keeping=keeps)
        came.headers.popall("Accept-Encoding", None)  # a compressed reply could not be read
        client.listeners.append(keeper.listen)
        try:
            if not (resolution.turns and await self._server_resolved(client, came, resolution)):
                keeper.was_resolved = bool(resolution.turns)
                await self._serve_resolved(client, came, asked, resolution)
            await keeper.close()
        finally:
            client.listeners.remove(keeper.listen)
            self._sweeper.start()
        return None

    async def _server_may_know(
        self, client: Downstream, came: Incoming, resolution: Resolution
    ) -> bool:
        may_ask = partial(may_ask_server, self._settings, self._store, owner_of(client))
        if not all(map(may_ask, resolution.unknown)):
            return False
        if not resolution.unknown_previous:
            return True
        # Ollama would answer as if there had been no earlier turn. Other servers refuse the id.
        kind = await self._abilities.ask(self._route(client), came.headers, "kind", server_kind())
        if kind is None and _OLLAMAS_ID.fullmatch(resolution.unknown_previous):
            return False  # it may be behind a gateway
        return kind is not ServerKind.OLLAMA

    async def _server_resolved(
        self, client: Downstream, came: Incoming, resolution: Resolution
    ) -> bool:
        """Leaves the ids to a server that has them, and says whether the client has its reply."""
        if not resolution.may_be_the_servers:
            return False
        topic, question = f"stores {came.request.model}", _has_stored(resolution.turns[-1].id)
        if not await self._abilities.ask(self._route(client), came.headers, topic, question):
            return False
        holder = ErrorHolder(client)
        await self._answer(holder, came)
        # It may have lost the turn, take no references, or need the request in another form.
        if (error := holder.error) and is_refusal(error):
            return False
        holder.release()
        return True

    async def _serve_resolved(
        self, client: Downstream, came: Incoming, asked: Continuation, resolution: Resolution
    ) -> None:
        incoming = await self._written_out(came, asked, resolution) if resolution.turns else came
        if resolution.unknown or asked.server_state:
            holder = ErrorHolder(client)
            await self._answer(holder, incoming)
            if (error := holder.error) and _has_no_stored_state(error, resolution):
                return _refuse(client, asked, resolution)
            return holder.release()
        if not asked.previous_id:
            return await self._answer(client, incoming)
        echoing = EchoingClient(client, asked.previous_id)
        await self._answer(echoing, incoming)
        return await echoing.finish()

    async def _written_out(
        self, came: Incoming, asked: Continuation, resolution: Resolution
    ) -> Incoming:
        size, most = sum(map(len, resolution.items)), self._settings.max_request
        if size > most:
            text = f"with the turns that it names, the request is over {most} bytes"
            raise NotForwarded(413, "request_too_large", f"{text} (see --max-request)")
        body = asked.body_with(resolution.items, keeps_previous=bool(resolution.unknown_previous))
        request = await compute(Workload(json=len(body)), RESPONSES.read_request, body)
        headers = came.headers.copy()
        drop_body_headers(headers)
        # A translated reply repeats the settings of the request as it came.
        return Incoming(replace(request, fields=came.request.fields), headers, body)

    def _route(self, client: Downstream) -> Route:
        return Route(self._settings.upstream, RESPONSES, client.target)


def _has_stored(response_id: str) -> Question[bool]:
    """A Response's own `store` is no proof, as it may only repeat the request's."""
    page = yield get(f"{RESPONSES.path}/{quote(response_id, safe='', errors='replace')}")
    return as_object(page).get("id") == response_id


def _has_no_stored_state(error: ServerError, resolution: Resolution) -> bool:
    """An error that names the id comes from a server that looked for it, and stands."""
    if any(unknown in error.message for unknown in resolution.unknown if len(unknown) > 4):
        return False
    refuses_ids = resolution.unknown and is_refusal(error) and _REFUSES_IDS.search(error.message)
    return error.cause is Cause.UNKNOWN_ROUTE or bool(refuses_ids)


def _refuse(client: Downstream, asked: Continuation, resolution: Resolution) -> None:
    if resolution.unknown_previous:
        errors.unknown_previous(client, resolution.unknown_previous)
    elif resolution.unknown_items:
        errors.unknown_item(client, resolution.unknown_items[0])
    else:
        errors.unsupported_state(client, asked.server_state[0])
