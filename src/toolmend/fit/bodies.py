"""A request's JSON, read and written in pieces so that a large one stalls no other thread."""

import hashlib
import json
from collections.abc import Iterator
from itertools import count

import msgspec

from toolmend.fit.fitted import Unfittable
from toolmend.repair.options import MIB
from toolmend.wire.jsonio import READ_AT_ONCE, Object, Unreadable, dumps, loads

LARGEST_BODY = 32 * MIB
# These bound the memory, and the garbage collector's pauses. Commas stand in for values.
MOST_OBJECTS = 50_000
MOST_COMMAS = 1_000_000
_WRITTEN_AT_ONCE = 256  # entries of a list
_ESCAPED_AT_ONCE = 1 << 18  # characters

_encode = msgspec.json.Encoder().encode
_spaced = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def read_body(body: bytes) -> Object:
    """Raises Unfittable."""
    large = len(body) > READ_AT_ONCE
    if large and (len(body) > LARGEST_BODY or body.count(b",") > MOST_COMMAS):
        raise Unfittable("too-large")
    try:
        request = _read_in_pieces(body) if large else loads(body)
    except (Unreadable, ValueError, RecursionError) as error:
        raise Unfittable("unreadable") from error
    if not isinstance(request, dict):
        raise Unfittable("unreadable")
    return request


def _read_in_pieces(body: bytes) -> object:
    seen = count(1)

    # Other threads get their turn whenever the decoder calls back into Python.
    def counted(members: Object) -> Object:
        if next(seen) > MOST_OBJECTS:
            raise Unfittable("too-large")
        return members

    return json.loads(body.decode("utf-8-sig"), object_hook=counted)


def write_body(request: Object) -> bytes:
    pieces = []
    for key, value in request.items():
        pieces += [b",", encoded(key), b":"]
        if isinstance(value, list) and len(value) > _WRITTEN_AT_ONCE:
            for start in range(0, len(value), _WRITTEN_AT_ONCE):
                entries = encoded(value[start : start + _WRITTEN_AT_ONCE])
                pieces += [b"," if start else b"[", entries[1:-1]]
            pieces.append(b"]")
        else:
            pieces.append(encoded(value))
    return b"".join([b"{", *pieces[1:], b"}"])


def encoded(value: object) -> bytes:
    try:
        return _encode(value)
    except (UnicodeError, OverflowError):  # half of a surrogate pair, or an enormous integer
        return b"".join(_lenient_pieces(value))


def _lenient_pieces(value: object) -> Iterator[bytes]:
    if isinstance(value, str):
        starts = range(0, len(value), _ESCAPED_AT_ONCE)
        yield from (b'"', *(dumps(value[at : at + _ESCAPED_AT_ONCE])[1:-1] for at in starts), b'"')
    elif isinstance(value, dict):
        yield b"{"
        for place, (key, item) in enumerate(value.items()):
            yield from (b"," * bool(place), dumps(key), b":", *_lenient_pieces(item))
        yield b"}"
    elif isinstance(value, list):
        yield b"["
        for place, item in enumerate(value):
            yield from (b"," * bool(place), *_lenient_pieces(item))
        yield b"]"
    else:
        yield dumps(value)


def digest(value: object) -> bytes:
    return hashlib.sha256(encoded(value)).digest()[:16]


def json_text(value: object) -> str:
    """JSON that a model will read, spaced as templates write it."""
    return _spaced(value)


def json_object(text: str) -> Object | None:
    """The object that `text` holds, if it is strict JSON."""
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return value if isinstance(value, dict) else None
