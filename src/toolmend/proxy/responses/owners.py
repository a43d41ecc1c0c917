"""Whose a Responses request is."""

from toolmend.proxy.headers import offered_keys
from toolmend.proxy.responses.store import Owner
from toolmend.proxy.transport.downstream import Downstream


def owner_of(client: Downstream) -> Owner:
    """By the keys that the client sent, whichever the server gets. Clients with none are one."""
    headers = client.headers
    keys = {*offered_keys(headers), *headers.getall("api-key", ())}  # Azure's clients send that
    if not (given := headers.get("Authorization", "")).lower().startswith("bearer "):
        keys.add(given)
    # A client can write X-Forwarded-For itself, but only ever in addition to its real address.
    address = [client.request.remote, *headers.getall("X-Forwarded-For", ())]
    return Owner(ascii(sorted(keys - {""})), ascii(address))
