"""What a reply says, in any API. A whole reply and a stream decode into the same events."""

from enum import Enum, auto

from msgspec import Struct

Place = tuple[str | int, ...]  # the keys that lead to a value in a frame's or a body's JSON
BYTES_PER_TOKEN = 4  # for an estimate; it holds roughly for prose, code and JSON


class Stop(Enum):
    """Why the model stopped."""

    ANSWER = auto()
    CALLS = auto()
    LENGTH = auto()  # any limit cut it off
    FILTERED = auto()
    ABORTED = auto()  # the server gave up, so the reply has failed
    UNKNOWN = auto()  # the server's word for it is not known


class Text(Struct, frozen=True, gc=False):
    """More of the answer (the field `content`), or of a kind of reasoning (any other field)."""

    field: str
    text: str
    place: Place
    choice: int = 0


class Restated(Struct, frozen=True, gc=False):
    """A copy of a field's latest text, or of all of it. It may go further than the deltas did."""

    field: str
    parts: tuple[tuple[str, Place], ...]
    is_all: bool = False
    choice: int = 0


class CallPiece(Struct, frozen=True, gc=False):
    """A part of a call that the server structured, or all of one. None means not given."""

    place: Place
    slot: int | None  # which call the server says that it belongs to
    id: str | None = None
    name: str | None = None
    arguments: str = ""
    kind: str | None = "function"
    flaw: str | None = None  # a field that is not in the form which this API's clients need
    closes: bool = False  # no more arguments can follow it
    needs_whole: bool = False  # it can be put right only when the call is complete
    choice: int = 0


class ForeignCall(Struct, frozen=True, gc=False):
    """A call of a kind that has no JSON arguments, which is not ours to judge."""

    choice: int = 0


class WrongRole(Struct, frozen=True, gc=False):
    """Beside calls, the role is missing or comes once more."""

    is_missing: bool
    choice: int = 0


class Signature(Struct, frozen=True, gc=False):
    """The reasoning is signed or encrypted, so it must come back as it is."""

    choice: int = 0


class OtherBlock(Struct, frozen=True, gc=False):
    """Something that is neither text nor a call for the client, such as a web search."""

    choice: int = 0


class End(Struct, frozen=True, gc=False):
    stop: Stop
    place: Place = ()
    is_certain: bool = True  # the server has a way to say that it cut the reply off
    choice: int = 0
    sequence: str = ""  # the stop string that ended it, if the server names it


class Usage(Struct, frozen=True, gc=False):
    """Token counts. `prompt` includes both kinds of cached ones, and `completion` `reasoning`."""

    prompt: int = 0
    completion: int = 0
    cached: int = 0
    reasoning: int = 0
    newly_cached: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, n) + getattr(other, n) for n in self.__struct_fields__))


class Counted(Struct, frozen=True, gc=False):
    """The usage so far. A frame that holds nothing else comes only after the last token."""

    usage: Usage
    place: Place
    stands_alone: bool = False


class Named(Struct, frozen=True, gc=False):
    """The server's id for a Chat reply, which stays when the reply is written anew."""

    id: str


class Over(Struct, frozen=True, gc=False):
    """The stream's closing frame."""


class Failure(Struct, frozen=True, gc=False):
    """The server's error in place of more of the reply."""

    data: bytes


Event = (
    Text
    | Restated
    | CallPiece
    | ForeignCall
    | WrongRole
    | Signature
    | OtherBlock
    | End
    | Counted
    | Named
    | Over
    | Failure
)


class WireCall(Struct, frozen=True, gc=False):
    """A whole call, with its arguments as JSON text."""

    id: str
    name: str
    arguments: str


class Turn(Struct, frozen=True, kw_only=True):
    """A complete reply, which any API can write."""

    id: str = ""
    reasoning: str = ""
    text: str = ""
    calls: tuple[WireCall, ...] = ()
    stop: Stop = Stop.ANSWER  # never ABORTED or UNKNOWN, which no API can write
    stop_sequence: str = ""
    usage: Usage | None = None

    @property
    def size(self) -> int:
        return len(self.reasoning) + len(self.text) + sum(len(c.arguments) for c in self.calls)
