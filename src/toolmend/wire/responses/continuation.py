"""What a request says about stored state, and the request with that state written out.

Items stay the bytes that they came as, so a conversation begins alike in every turn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from toolmend.wire.jsonio import Object, Unreadable, as_object, as_text, encoded, lenient_loads
from toolmend.wire.large_json import count_in_steps
from toolmend.wire.requests import UNREAD
from toolmend.wire.responses.to_chat import PREVIOUS, SERVER_FIELDS, kind_of

# Past this, the input's items are not told apart, which bounds the work and the memory.
_MOST_COMMAS = 100_000
_NOT_READ = (ValueError, RecursionError, msgspec.DecodeError)


class _ItemHead(msgspec.Struct, gc=False, omit_defaults=True):
    type: Any = None
    role: Any = None
    id: Any = None


_read_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_read_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_read_heads = msgspec.json.Decoder(list[_ItemHead]).decode


@dataclass(frozen=True, slots=True)
class Continuation:
    fields: Mapping[str, msgspec.Raw]
    previous_id: str  # empty if there is none
    references: dict[int, str]  # the id that an item names, by its place in the input
    wants_keeping: bool
    server_state: list[str]  # the fields and kinds of item that only a server can act on

    def items(self) -> list[bytes]:
        """The request's own input. An entry may hold several items, with commas between them."""
        given = self.fields.get("input", UNREAD)
        if _opening(given) == b'"':
            return [b'{"role":"user","content":%b}' % bytes(given)]
        if _opening(given) != b"[":
            return []
        if _is_too_long(given):
            return [bytes(given)[1:-1]]
        try:
            return list(map(bytes, _read_items(given)))
        except _NOT_READ:
            return list(map(encoded, lenient_loads(given)))

    def body_with(self, items: Sequence[bytes], *, keeps_previous: bool) -> bytes:
        left_out = ("input",) if keeps_previous else ("input", PREVIOUS)
        kept = (
            b"%b:%b," % (encoded(key), bytes(value))
            for key, value in self.fields.items()
            if key not in left_out
        )
        return b"".join([b"{", *kept, b'"input":[', b",".join(items), b"]}"])


def read_continuation(body: bytes) -> Continuation:
    """Raises Unreadable, also if `input` or the previous id is of a type that the API forbids."""
    try:
        fields = _read_fields(body)
    except _NOT_READ:
        request = as_object(lenient_loads(body))
        fields = {key: msgspec.Raw(encoded(value)) for key, value in request.items()}

    def value_of(name: str) -> object:
        return lenient_loads(fields[name]) if name in fields else None

    given, previous_id = fields.get("input", UNREAD), value_of(PREVIOUS)
    if _opening(given) not in b'"[n' or not isinstance(previous_id, str | None):
        raise Unreadable
    heads = _heads(given) if _opening(given) == b"[" and not _is_too_long(given) else []
    kinds = list(map(kind_of, heads))
    references = {
        place: item_id
        for place, kind in enumerate(kinds)
        if kind == "item_reference" and (item_id := as_text(heads[place].get("id")))
    }
    server_state = [name for name in SERVER_FIELDS if value_of(name)]
    server_state += ["compaction"] if "compaction" in kinds else []
    wants_keeping = value_of("store") is not False
    return Continuation(fields, previous_id or "", references, wants_keeping, server_state)


def _heads(items: msgspec.Raw) -> list[Object]:
    try:
        return list(msgspec.to_builtins(_read_heads(items)))
    except _NOT_READ:
        return list(map(as_object, lenient_loads(items)))


def _opening(value: msgspec.Raw) -> bytes:
    return bytes(memoryview(value)[:1])


def _is_too_long(items: msgspec.Raw) -> bool:
    return len(items) > 2 * _MOST_COMMAS and count_in_steps(items, b",") > _MOST_COMMAS
