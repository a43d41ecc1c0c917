"""A request's JSON, read within bounds, and written in pieces that stall no other thread."""

import hashlib

from toolmend.fit.fitted import Unfittable
from toolmend.repair.options import MIB
from toolmend.wire.jsonio import Object, Unreadable, encoded, loads
from toolmend.wire.large_json import READ_AT_ONCE, TooManyObjects, count_in_steps

LARGEST_BODY = 32 * MIB
# For a body over READ_AT_ONCE, these bound the memory and the garbage collector's pauses. Commas
# and opening brackets stand in for values: only an object's first value follows neither.
MOST_OBJECTS = 50_000
MOST_COMMAS = 1_000_000  # together with the opening brackets


def read_body(body: bytes) -> Object:
    """Raises Unfittable."""
    if len(body) > READ_AT_ONCE and (len(body) > LARGEST_BODY or _commas(body) > MOST_COMMAS):
        raise Unfittable("too-large")
    try:
        request = loads(body, MOST_OBJECTS)
    except TooManyObjects as error:
        raise Unfittable("too-large") from error
    except Unreadable as error:
        raise Unfittable("unreadable") from error
    if not isinstance(request, dict):
        raise Unfittable("unreadable")
    return request


def _commas(body: bytes) -> int:
    return count_in_steps(body, b",") + count_in_steps(body, b"[")


def write_body(request: Object) -> bytes:
    pieces = []
    for key, value in request.items():
        pieces += [b",", encoded(key), b":", encoded(value)]
    return b"".join([b"{", *pieces[1:], b"}"])


def digest(value: object) -> bytes:
    return hashlib.sha256(encoded(value)).digest()[:16]
