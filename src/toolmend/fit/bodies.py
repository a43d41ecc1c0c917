"""A request's JSON, read and written in pieces so that a large one stalls no other thread."""

import hashlib
from collections.abc import Callable
from itertools import count

from toolmend.fit.fitted import Unfittable
from toolmend.repair.options import MIB
from toolmend.wire.jsonio import Object, Unreadable, encoded, lenient_loads, loads
from toolmend.wire.large_json import READ_AT_ONCE

LARGEST_BODY = 32 * MIB
# These bound the memory, and the garbage collector's pauses. Commas stand in for values.
MOST_OBJECTS = 50_000
MOST_COMMAS = 1_000_000


def read_body(body: bytes) -> Object:
    """Raises Unfittable."""
    large = len(body) > READ_AT_ONCE
    if large and (len(body) > LARGEST_BODY or body.count(b",") > MOST_COMMAS):
        raise Unfittable("too-large")
    try:
        request = lenient_loads(body, _object_counter()) if large else loads(body)
    except Unreadable as error:
        raise Unfittable("unreadable") from error
    if not isinstance(request, dict):
        raise Unfittable("unreadable")
    return request


def _object_counter() -> Callable[[Object], Object]:
    seen = count(1)

    def counted(members: Object) -> Object:
        if next(seen) > MOST_OBJECTS:
            raise Unfittable("too-large")
        return members

    return counted


def write_body(request: Object) -> bytes:
    pieces = []
    for key, value in request.items():
        pieces += [b",", encoded(key), b":", encoded(value)]
    return b"".join([b"{", *pieces[1:], b"}"])


def digest(value: object) -> bytes:
    return hashlib.sha256(encoded(value)).digest()[:16]
