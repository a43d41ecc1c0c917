"""Recent Responses turns, in memory. It does no I/O, and is used on the loop's thread only.

A conversation is a list of items, linked from the last to the first. Conversations that begin
alike share those links, so N turns take memory in proportion to N, whether a client names the turn
before or sends the whole history again. A link lives as long as a kept turn leads to it, so
dropping a turn takes nothing from the turns that continue it.
"""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from toolmend.turn.knowledge import remember

LONGEST_IDLE = 24 * 60 * 60  # seconds since a turn was last named
MOST_RETIRED = 4096
# What Python needs around each thing that is kept, in bytes.
_LINK_COST, _NAME_COST, _TURN_COST = 300, 600, 900
_KINDS = ("response", "item")
_SHORTEST_SAFE_ID = 16  # characters after the prefix; Ollama's ids have six digits at most


class ServersCopy(Enum):
    """What the server has of a turn, if it stores responses at all."""

    NONE = auto()
    DIFFERENT = auto()  # the proxy changed the request or the reply
    SAME = auto()


@dataclass(frozen=True, slots=True)
class Owner:
    """Who may name a turn. For an id that could be guessed, the address must be the same too."""

    keys: str
    address: str


_NOBODY = Owner("", "")


@dataclass(frozen=True, slots=True)
class FinishedTurn:
    id: str
    response: bytes
    output: Mapping[str, bytes]  # its items, by id
    servers_copy: ServersCopy


@dataclass(slots=True, eq=False)
class _Link:
    before: "_Link | None"
    item: bytes
    users: int = 0  # the links after it, and the turns that end with it


@dataclass(slots=True, eq=False)
class KeptTurn:
    turn: FinishedTurn
    last: _Link | None
    names: list[bytes]
    maker: bytes  # a digest of its owner's keys
    used_at: float

    def conversation(self) -> list[bytes]:
        """Every item up to the end of this turn's output."""
        items, link = [], self.last
        while link:
            items.append(link.item)
            link = link.before
        return items[::-1]


class TurnStore:
    def __init__(self, limit: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.size = 0  # in bytes, and never over the limit between two calls
        self.has_seen_guessable_ids = False  # which are also short enough to be given out twice
        self._limit, self._clock = limit, clock
        self._turns: OrderedDict[KeptTurn, None] = OrderedDict()  # the longest unused is first
        self._links: dict[tuple[_Link | None, bytes], _Link] = {}
        self._named: dict[bytes, KeptTurn] = {}  # by its own name, and by each of its items'
        self._on_server: dict[bytes, KeptTurn] = {}  # likewise, but by names that have no owner
        # Names that a client may still hold for another turn, so that none can be given them.
        self._retired: OrderedDict[bytes, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._turns)

    def keep(self, owner: Owner, turn: FinishedTurn, conversation: Sequence[bytes]) -> bool:
        """`conversation` ends with the turn's output. False if it is larger than the limit."""
        self.drop_idle()
        self.has_seen_guessable_ids |= is_guessable(turn.id)
        names = _names(owner, turn)
        if _cost(turn) + sum(map(len, conversation)) + _LINK_COST * len(conversation) > self._limit:
            self.disown(owner, turn)
            return False
        kept = KeptTurn(turn, self._linked(conversation), names, _maker(owner), self._clock())
        self._turns[kept] = None
        self.size += _cost(turn)
        for name in names:
            if name in self._named or name in self._retired:
                self._retire(name)  # nothing shows which of the two turns a client means by it
            else:
                self._named[name] = kept
        self._on_server |= dict.fromkeys(_names_on_server(turn), kept)
        while self.size > self._limit:
            self.drop(next(iter(self._turns)))
        return True

    def disown(self, owner: Owner, turn: FinishedTurn) -> None:
        """The client has got a turn that is not kept, so its ids must lead to no other."""
        for name in self._named.keys() & _names(owner, turn):
            self._retire(name)

    def response(self, owner: Owner, response_id: str) -> KeptTurn | None:
        return self._used(_name(owner, "response", response_id))

    def turn_with_item(self, owner: Owner, item_id: str) -> KeptTurn | None:
        return self._used(_name(owner, "item", item_id))

    def is_anothers(self, owner: Owner, given_id: str) -> bool:
        """Whether the server may have this id from a kept turn that another key made."""
        found = (self._on_server.get(_name(_NOBODY, kind, given_id)) for kind in _KINDS)
        return any(kept and kept.maker != _maker(owner) for kept in found)

    def drop(self, kept: KeptTurn) -> None:
        del self._turns[kept]
        self.size -= _cost(kept.turn)
        for name, given in zip(kept.names, (kept.turn.id, *kept.turn.output), strict=True):
            if self._named.get(name) is kept:
                del self._named[name]
                if is_guessable(given):  # and so likely to be given out again
                    self._retire(name)
        for name in _names_on_server(kept.turn):
            if self._on_server.get(name) is kept:
                del self._on_server[name]
        link = kept.last
        while link:
            link.users -= 1
            if link.users:
                break
            del self._links[link.before, link.item]
            self.size -= len(link.item) + _LINK_COST
            link = link.before

    def drop_idle(self) -> None:
        oldest = self._clock() - LONGEST_IDLE
        while self._turns and (first := next(iter(self._turns))).used_at <= oldest:
            self.drop(first)

    def _used(self, name: bytes) -> KeptTurn | None:
        self.drop_idle()
        if kept := self._named.get(name):
            kept.used_at = self._clock()
            self._turns.move_to_end(kept)
        return kept

    def _linked(self, conversation: Sequence[bytes]) -> _Link | None:
        last = None
        for item in conversation:
            if (link := self._links.get((last, item))) is None:
                link = self._links[last, item] = _Link(last, item)
                self.size += len(item) + _LINK_COST
                if last:
                    last.users += 1
            last = link
        if last:
            last.users += 1
        return last

    def _retire(self, name: bytes) -> None:
        self._named.pop(name, None)
        remember(self._retired, name, None, MOST_RETIRED)


def is_guessable(given_id: str) -> bool:
    return len(given_id.split("_", 1)[-1]) < _SHORTEST_SAFE_ID


def _maker(owner: Owner) -> bytes:
    return hashlib.sha256(owner.keys.encode()).digest()


def _names_on_server(turn: FinishedTurn) -> list[bytes]:
    return [] if turn.servers_copy is ServersCopy.NONE else _names(_NOBODY, turn)


def _names(owner: Owner, turn: FinishedTurn) -> list[bytes]:
    items = (_name(owner, "item", item_id) for item_id in turn.output)
    return [_name(owner, "response", turn.id), *items]


def _name(owner: Owner, kind: str, given_id: str) -> bytes:
    """A digest, so that the store holds no key."""
    address = owner.address if is_guessable(given_id) else ""
    return hashlib.sha256(ascii((owner.keys, address, kind, given_id)).encode()).digest()


def _cost(turn: FinishedTurn) -> int:
    items = sum(len(name) + len(item) + _NAME_COST for name, item in turn.output.items())
    return _TURN_COST + len(turn.id) + len(turn.response) + items
