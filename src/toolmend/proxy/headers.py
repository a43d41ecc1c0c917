"""Which headers cross the proxy, and who may."""

import hmac
import re

from multidict import CIMultiDict, CIMultiDictProxy

from toolmend.proxy.settings import Settings

_Headers = CIMultiDict[str] | CIMultiDictProxy[str]
_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
_NOT_FOR_UPSTREAM = _HOP_BY_HOP | {"host", "expect"}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
API_KEY = "x-api-key"
_OF_THE_BODY = ("Content-Length", "Content-MD5", "Content-Digest")


def for_client(headers: _Headers) -> CIMultiDict[str]:
    kept = _without(headers, _HOP_BY_HOP)
    if "".join(kept.values()).isprintable():
        return kept
    return CIMultiDict((name, without_controls(value)) for name, value in kept.items())


def without_controls(text: str) -> str:
    """HTTP forbids them in a head, and says to put spaces in their place."""
    return _CONTROL.sub(" ", text)


def for_upstream(
    headers: CIMultiDictProxy[str], settings: Settings, *, trusted: bool = True
) -> CIMultiDict[str]:
    """`trusted` is false for a request that was let through without a key."""
    kept = _without(headers, _NOT_FOR_UPSTREAM)
    if settings.client_key or settings.upstream_key:
        set_key(kept, settings.upstream_key if trusted else None)
    return kept


def set_key(headers: CIMultiDict[str], key: str | None) -> None:
    headers.popall("Authorization", None)
    had_api_key = headers.popall(API_KEY, None)
    if key:
        headers["Authorization"] = f"Bearer {key}"
        if had_api_key:
            headers[API_KEY] = key


def drop_body_headers(headers: CIMultiDict[str], *others: str) -> None:
    """For a body that is changed or replaced: its length and digests go, and `others` too."""
    for name in (*_OF_THE_BODY, *others):
        headers.popall(name, None)


def _without(headers: _Headers, dropped: frozenset[str]) -> CIMultiDict[str]:
    kept = headers.copy()
    for named in kept.popall("Connection", ()):
        for name in named.split(","):
            kept.popall(name.strip(), None)
    for name in dropped.intersection(map(str.lower, kept)):
        del kept[name]
    return kept


def offered_keys(headers: CIMultiDictProxy[str]) -> list[str]:
    scheme, _, token = headers.get("Authorization", "").partition(" ")
    keys = [token.strip() if scheme.lower() == "bearer" else "", headers.get(API_KEY, "")]
    return [key for key in keys if key]


def has_key(headers: CIMultiDictProxy[str], key: str) -> bool:
    wanted = key.encode()
    offered = (given.encode("utf-8", "surrogateescape") for given in offered_keys(headers))
    return sum(hmac.compare_digest(given, wanted) for given in offered) > 0
