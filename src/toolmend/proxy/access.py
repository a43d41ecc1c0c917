"""Who may use the proxy, and with it the keys that it holds.

With a client key, whoever sends that. Under `run`, whoever has the run's secret: a program sends it
as its key or, if it sends another key or none, has it in its address as the first part of the path.
"""

import base64
import hmac
import logging
from urllib.parse import urlsplit

from toolmend.proxy.headers import has_key, offered_keys
from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry.logs import log
from toolmend.proxy.transport.downstream import Downstream
from toolmend.proxy.transport.failures import NotForwarded
from toolmend.urls import is_loopback

OWN_PREFIX = "/_toolmend/"
# A gateway on this machine connects from loopback, on behalf of anyone.
_OF_A_GATEWAY = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")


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
    _log_refusal(client, "wrong" if offered_keys(client.headers) else "missing")
    advice = "send the proxy's key as Bearer or x-api-key"
    if not settings.client_key:
        advice = (
            "this proxy serves only the program that `toolmend run` started; use the address in "
            "its OPENAI_BASE_URL, or the key in its OPENAI_API_KEY"
        )
    raise NotForwarded(401, "invalid_api_key", advice)


def may_see_pages(client: Downstream, settings: Settings, *, trusted: bool) -> bool:
    """A browser can send the key only as a password, which opens the pages and nothing else."""
    if trusted or _has_password(client, settings.client_key or ""):
        return True
    # A browser always asks without a key first.
    if "Authorization" in client.headers or offered_keys(client.headers):
        _log_refusal(client, "wrong")
    return False


def trace_obstacle(client: Downstream, settings: Settings) -> str | None:
    """Why a client that may see the pages may not see the conversations in them, if that is so."""
    if settings.client_key:
        return None
    if not _is_on_this_machine(client):
        return (
            "Without --client-key-env, they are shown only to a browser on the proxy's own "
            "machine, at an address such as 127.0.0.1 or localhost."
        )
    secret = settings.run_secret
    if secret and not (client.has_secret_in_address or has_key(client.headers, secret)):
        return "They are shown only at the address that `toolmend run` printed as it started."
    return None


def _is_on_this_machine(client: Downstream) -> bool:
    """The Host counts too: a web page can point a name of its own at 127.0.0.1, and read that."""
    try:
        host = urlsplit("//" + client.headers.get("Host", "")).hostname or ""
    except ValueError:
        return False
    is_relayed = any(name in client.headers for name in _OF_A_GATEWAY)
    return is_loopback(client.address) and is_loopback(host) and not is_relayed


def _has_password(client: Downstream, key: str) -> bool:
    scheme, _, token = client.headers.get("Authorization", "").partition(" ")
    try:
        password = base64.b64decode(token).partition(b":")[2]
    except ValueError:
        return False
    return scheme.lower() == "basic" and hmac.compare_digest(password, key.encode())


def _log_refusal(client: Downstream, cause: str) -> None:
    """Without the path, which may hold most of a run's secret."""
    log("key-refused", logging.WARNING, cause=cause, client=client.address)


def _took_from_address(client: Downstream, secret: str) -> bool:
    first = client.path[1:].partition("/")[0]
    if not hmac.compare_digest(first.encode("utf-8", "surrogateescape"), secret.encode()):
        return False
    client.target = "/" + client.target[1 + len(first) :].removeprefix("/")
    client.path = client.target.partition("?")[0]
    client.has_secret_in_address = True
    return True
