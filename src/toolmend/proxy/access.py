"""Who may use the proxy, and with it the keys that it holds.

With a client key, whoever sends that. Under `run`, whoever has the run's secret: a program sends it
as its key or, if it sends another key or none, has it in its address as the first part of the path.
"""

import hmac

from toolmend.proxy.headers import has_key
from toolmend.proxy.settings import Settings
from toolmend.proxy.transport.downstream import Downstream
from toolmend.proxy.transport.failures import NotForwarded

OWN_PREFIX = "/_toolmend/"


def has_access(client: Downstream, settings: Settings) -> bool:
    """Also takes the run's secret out of the address, which goes upstream."""
    if settings.client_key:
        return has_key(client.headers, settings.client_key)
    if not (secret := settings.run_secret):
        return True
    return (
        _took_from_address(client, secret)
        or client.path.startswith(OWN_PREFIX)  # the proxy's own pages lend no key
        or has_key(client.headers, secret)
    )


def admit(client: Downstream, settings: Settings, *, trusted: bool) -> None:
    """Raises NotForwarded. A browser sends no key with a preflight, so that passes without one."""
    is_preflight = client.method == "OPTIONS" and "Access-Control-Request-Method" in client.headers
    if trusted or (is_preflight and not client.path.startswith(OWN_PREFIX)):
        return
    advice = "send the proxy's key as Bearer or x-api-key"
    if not settings.client_key:
        advice = (
            "this proxy serves only the program that `toolmend run` started; use the address in "
            "its OPENAI_BASE_URL, or the key in its OPENAI_API_KEY"
        )
    raise NotForwarded(401, "invalid_api_key", advice)


def _took_from_address(client: Downstream, secret: str) -> bool:
    first = client.path[1:].partition("/")[0]
    if not hmac.compare_digest(first.encode("utf-8", "surrogateescape"), secret.encode()):
        return False
    client.target = "/" + client.target[1 + len(first) :].removeprefix("/")
    client.path = client.target.partition("?")[0]
    return True
