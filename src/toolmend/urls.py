"""Server addresses as people type or paste them."""

import ipaddress
import re
from urllib.parse import urlsplit

_ENDPOINT = re.compile(r"(/v1)?(/chat/completions)?$")


def server_root(typed: str) -> str:
    """The server's root URL: with a scheme, and without `/v1` or a trailing slash.

    Raises ValueError with the cause. The message never repeats the URL, which may hold a secret.
    """
    text = typed.strip().strip("\"'").strip()
    if not text:
        raise ValueError("the URL is empty")
    if re.search(r"[\s\x00-\x1f\x7f]", text):
        raise ValueError("the URL has a space or a control character in it")
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        port = parts.port
    except ValueError:
        raise ValueError("the URL's host or port is not valid") from None
    if parts.scheme not in ("http", "https"):
        raise ValueError("the URL must start with http:// or https://")
    if not parts.hostname or port == 0 or parts.netloc.endswith(":"):
        raise ValueError("the URL's host or port is not valid")
    if "@" in parts.netloc:
        raise ValueError("the URL must not hold a user name or password")
    if parts.query or parts.fragment:
        raise ValueError("the URL must not have a query or a fragment")
    return f"{parts.scheme}://{parts.netloc}{_ENDPOINT.sub('', parts.path.rstrip('/'), count=1)}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_same_origin(one: str, other: str) -> bool:
    return urlsplit(one)[:2] == urlsplit(other)[:2]


def other_spellings(path: str, usual: str) -> list[str]:
    """What a path may mean if its `/v1` is missing, doubled or misplaced. `usual` is its ending."""
    bare = usual.removeprefix("/v1")
    prefix = path.removesuffix(bare).rstrip("/")
    while prefix.endswith("/v1"):
        prefix = prefix.removesuffix("/v1").rstrip("/")
    return [other for other in dict.fromkeys((prefix + usual, prefix + bare)) if other != path]
