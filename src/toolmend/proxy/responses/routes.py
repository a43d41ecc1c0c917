"""The Responses API's other routes: a kept response, compaction, and the WebSocket."""

from urllib.parse import parse_qs, unquote

from multidict import CIMultiDict

from toolmend.proxy.delivery import JSON
from toolmend.proxy.responses import errors
from toolmend.proxy.responses.owners import may_ask_server, owner_of
from toolmend.proxy.responses.store import ServersCopy, TurnStore
from toolmend.proxy.routes.interception import ErrorHolder
from toolmend.proxy.routes.passing import pass_other
from toolmend.proxy.services import Services
from toolmend.proxy.transport.downstream import Downstream, Head
from toolmend.wire.causes import Cause
from toolmend.wire.jsonio import dumps
from toolmend.wire.responses import RESPONSES

_NO_SOCKET = "toolmend: neither the server nor the proxy has Responses over WebSocket; use HTTP"
_NO_COMPACTION = (
    "toolmend: neither the server nor the proxy can compact a conversation; "
    "have the model summarise it in an ordinary request"
)
_NO_REPLAY = "toolmend: a kept response cannot be streamed again; ask for it without `stream`"


class OtherRoutes:
    """Whatever the server has of these stays the server's."""

    def __init__(self, services: Services, store: TurnStore) -> None:
        self._services, self._store = services, store

    async def served(self, client: Downstream, headers: CIMultiDict[str]) -> bool:
        """False if the request is for none of them. Raises UpstreamFailed and NotForwarded."""
        parent, _, last = client.path.rpartition("/")
        if client.wants_websocket and RESPONSES.owns_path(client.path):
            if await self._is_missing_upstream(client, headers):
                # After this status alone, Codex goes over to HTTP at once.
                errors.reply_with_error(client, 426, "websocket_not_supported", _NO_SOCKET)
        elif not (RESPONSES.owns_path(parent) and last):
            return False
        elif (client.method, last) == ("POST", "compact"):
            if await self._is_missing_upstream(client, headers):
                errors.reply_with_error(client, 404, "compaction_not_supported", _NO_COMPACTION)
        elif client.method in ("GET", "DELETE"):
            await self._serve_response(client, headers, unquote(last))
        else:
            return False
        return True

    async def _serve_response(
        self, client: Downstream, headers: CIMultiDict[str], response_id: str
    ) -> None:
        owner = owner_of(client)
        kept = self._store.response(owner, response_id)
        if kept is None:
            may_ask = may_ask_server(self._services.settings, self._store, owner, response_id)
            if not may_ask or await self._is_missing_upstream(
                client, headers, unless_named=response_id
            ):
                errors.unknown_response(client, response_id)
        elif client.method == "DELETE":
            self._store.drop(kept)
            has_no_copy = kept.turn.servers_copy is ServersCopy.NONE
            if has_no_copy or await self._is_missing_upstream(client, headers):
                body = {"id": response_id, "object": "response", "deleted": True}
                client.reply(Head.of(200, JSON), dumps(body))
        elif kept.turn.servers_copy is not ServersCopy.SAME or await self._is_missing_upstream(
            client, headers
        ):
            if parse_qs(client.query).get("stream") == ["true"]:
                errors.reply_with_error(client, 400, "unsupported_parameter", _NO_REPLAY, "stream")
            else:
                client.reply(Head.of(200, JSON), kept.turn.response)

    async def _is_missing_upstream(
        self, client: Downstream, headers: CIMultiDict[str], unless_named: str = ""
    ) -> bool:
        """If it is not, the client has been given the server's reply."""
        holder = ErrorHolder(client)
        await pass_other(self._services, holder, headers)
        if error := holder.error:
            is_missing = error.cause is Cause.UNKNOWN_ROUTE or error.status == 404
            if is_missing and not (unless_named and unless_named in error.message):
                return True
        holder.release()
        return False
