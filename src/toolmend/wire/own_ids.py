"""The ids of the replies and items that the proxy writes itself."""

import re
import secrets

# By this an id is known as the proxy's, also after a restart, and so as one that no server has.
_MARK = "746f6f6c"
_OWN_ID = re.compile(rf"[a-z]+_{_MARK}[0-9a-f]{{40}}")
_FIRST_ID = re.compile(rb'"id": ?"(\w{1,64})"')


def unguessable_id(prefix: str) -> str:
    """Whoever knows a response's or an item's id can name it in a later request."""
    return f"{prefix}_{_MARK}{secrets.token_hex(20)}"


def is_own_id(name: str) -> bool:
    return bool(_OWN_ID.fullmatch(name))


def is_own_reply(start: bytes) -> bool:
    """Whether the body or the stream that begins so is one that the proxy writes."""
    found = _FIRST_ID.search(start)
    return found is not None and is_own_id(found[1].decode())
