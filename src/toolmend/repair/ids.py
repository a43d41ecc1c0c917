"""Call ids that the model's own chat template will accept on the next turn."""

import secrets
import string
from collections.abc import Sequence

from toolmend.repair.request import NAMESPACE

_ALPHABET = string.ascii_letters + string.digits
_ID_LENGTH = 9  # Mistral's templates raise an error on any other


def new_id() -> str:
    return "".join(secrets.choice(_ALPHABET) for _ in range(_ID_LENGTH))


def numbered_ids(calls: Sequence[tuple[str, str | None]], earlier: Sequence[str]) -> list[str]:
    """Kimi's ids for (name, number) pairs: the model's number if it is free, else the next."""
    taken = set(earlier)
    following = len(earlier)
    ids = []
    for name, number in calls:
        call_id = f"{NAMESPACE}{name}:{number}"
        if number is None or call_id in taken:
            while (call_id := f"{NAMESPACE}{name}:{following}") in taken:
                following += 1
        following += 1
        taken.add(call_id)
        ids.append(call_id)
    return ids
