"""Whose a Responses request is, and which ids it may put to the server."""

from toolmend.proxy.headers import offered_keys
from toolmend.proxy.responses.store import Owner, TurnStore
from toolmend.proxy.settings import Settings
from toolmend.proxy.transport.downstream import Downstream
from toolmend.wire.own_ids import is_own_id


def owner_of(client: Downstream) -> Owner:
    """By the keys that the client sent, whichever the server gets. Clients with none are one."""
    headers = client.headers
    keys = {*offered_keys(headers), *headers.getall("api-key", ())}  # Azure's clients send that
    if not (given := headers.get("Authorization", "")).lower().startswith("bearer "):
        keys.add(given)
    # A client can write X-Forwarded-For itself, but only ever in addition to its real address.
    address = [client.address, *headers.getall("X-Forwarded-For", ())]
    return Owner(ascii(sorted(keys - {""})), ascii(address))


def may_ask_server(settings: Settings, store: TurnStore, owner: Owner, unknown_id: str) -> bool:
    """A server that gets the same key for all clients cannot keep them apart itself."""
    replaces_keys = settings.client_key or settings.upstream_key
    return not (is_own_id(unknown_id) or (replaces_keys and store.is_anothers(owner, unknown_id)))
