"""All that happened in one turn, in order. Log, metrics, pages and learning read nothing else.

No entry holds the conversation's text, an argument's value, a key or the server's own words.
"""

import secrets
import traceback
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from enum import StrEnum
from itertools import pairwise
from pathlib import PurePath
from time import monotonic, time

from msgspec import Struct

from toolmend.fit.remedies import Remedy
from toolmend.repair.request import Request
from toolmend.repair.verdict import Verdict
from toolmend.reply.failures import FailureCause
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.events import Usage

ModelKey = tuple[str, str]  # the address of a route, and a model's name
_MOST_NAMES = 8
LONGEST_NAME = 256  # of a model, a tool or a path, wherever one is kept after its turn
_MOST_ENTRIES = 2000  # a reply with a thousand choices has a repair for each


class Reason(StrEnum):
    """Why the request was sent."""

    FIRST = "first"
    RETRY = "retry"
    ESCALATION = "escalation"
    REFUSED = "refused"  # the last form was, so this is another
    SAME_AGAIN = "same-again"  # the server's failure may have been a passing one
    LOADED = "loaded"  # the model was still loading
    ADDRESS = "address"  # the path or the model's name was a near miss, so this has the right one
    WINDOW = "window"  # Ollama's was too small, or too large to load, so this asks for another
    FAULT = "fault"  # in the proxy, so it goes as it came


class Detour(StrEnum):
    """A way round a server's parser."""

    WHOLE = "whole"
    PROMPT_TOOLS = "prompt-tools"


class Closing(StrEnum):
    """How a turn ended for its client."""

    COMPLETE = "complete"  # it got all of a reply, which may be an error
    LEFT = "left"  # it hung up first, or the proxy was stopped
    BROKEN = "broken"  # the connection to the server failed
    FAULT = "fault"  # in the proxy


class Grounds(Struct, frozen=True):
    """What a form rests on, and so what its acceptance is evidence of."""

    known: tuple[Remedy, ...] = ()  # in the form, since earlier requests needed them
    found: tuple[Remedy, ...] = ()  # in the form, since this request was refused without them
    left_out: tuple[Remedy, ...] = ()  # not in it, though earlier requests seemed to need them
    conversation: bytes | None = None  # a digest, if the request was read


NO_GROUNDS = Grounds()


class Sent(Struct, frozen=True):
    number: int
    reason: Reason
    model: ModelKey
    api: str
    rewrites: tuple[str, ...]
    streamed: bool
    grounds: Grounds = NO_GROUNDS


class Began(Struct, frozen=True):
    """The first byte of a reply's body has come."""

    status: int


class Taken(Struct, frozen=True):
    """The server answered the request that was sent last."""

    usage: Usage | None = None
    calls: tuple[str, ...] = ()  # those of declared tools, by name
    has_ending: bool = False
    signature: bytes = b""
    call_count: int = 0  # of any tools
    is_complete: bool | None = None  # the model finished by itself; None if the reply was not read


class Erred(Struct, frozen=True):
    """The server sent an error: for the request that was sent last, or (200) within its reply."""

    status: int
    cause: Cause

    @classmethod
    def of(cls, error: ServerError) -> "Erred":
        return cls(error.status, error.cause)


class Dropped(Struct, frozen=True):
    """The connection failed."""

    kind: str
    cause: str


class Probed(Struct, frozen=True):
    seconds: float


class ProbesRefused(Struct, frozen=True):
    """Even the simplest was, on this API."""

    model: ModelKey
    api: str


class Repaired(Struct, frozen=True):
    family: str | None
    calls: int
    tools: tuple[str, ...]
    mends: tuple[str, ...]


class NearMiss(Struct, frozen=True):
    family: str | None
    rule: str
    option: str | None


class Failed(Struct, frozen=True):
    """The last reply had no usable call or answer."""

    cause: FailureCause


class Retried(Struct, frozen=True):
    number: int  # from 1
    cause: FailureCause


class Escalated(Struct, frozen=True):
    cause: FailureCause


class Concluded(Struct, frozen=True):
    """Recovery is over. `total` counts the tokens of all attempts."""

    is_recovered: bool
    total: Usage | None


class Detoured(Struct, frozen=True):
    """What the turn showed of each way round the server's parser."""

    model: ModelKey
    used: tuple[Detour, ...] = ()  # the turn began with these, and went well
    needed: tuple[Detour, ...] = ()  # it failed without these, and succeeded with them
    useless: tuple[Detour, ...] = ()  # it went well without these, or failed with them


class NotFitted(Struct, frozen=True):
    reason: str


class Unread(Struct, frozen=True):
    cause: str


class TextLost(Struct, frozen=True):
    """Much of the request did not reach the model."""

    model: ModelKey
    caution: str


class Waiting(Struct, frozen=True):
    """For the model to load."""


class Mapped(Struct, frozen=True):
    """The client's path or model does not exist, and the only one that it can mean is used."""

    kind: str  # path or model
    given: str
    used: str
    is_new: bool  # no earlier turn has found this


class WindowSet(Struct, frozen=True):
    """Ollama is asked for another window, in tokens, for which it loads the model again."""

    before: int | None
    after: int


class UsageEstimated(Struct, frozen=True):
    """The client asked for the usage, and the server's stream had none."""

    usage: Usage


class OwnFault(Struct, frozen=True):
    """An exception in the proxy. Its message may quote the reply, so only its type is kept."""

    kind: str
    places: str


class Chosen(Struct, frozen=True):
    """What the client is to get: the reply to one attempt, ended or replaced by a later one's."""

    first: int
    recovered: int | None = None
    error: Erred | None = None  # the proxy's own, in place of the server's

    @property
    def given(self) -> int:
        """The attempt whose reply ends the turn."""
        return self.first if self.recovered is None else self.recovered


class Ended(Struct, frozen=True):
    """The last entry. `status` is the one that the client got, if it got any."""

    closing: Closing
    status: int | None = None
    failure: Dropped | None = None


Entry = (
    Sent
    | Began
    | Taken
    | Erred
    | Dropped
    | Probed
    | ProbesRefused
    | Repaired
    | NearMiss
    | Failed
    | Retried
    | Escalated
    | Concluded
    | Detoured
    | NotFitted
    | Unread
    | TextLost
    | Waiting
    | Mapped
    | WindowSet
    | UsageEstimated
    | OwnFault
    | Chosen
    | Ended
)


class TurnRecord:
    """Entries are only ever added. `on_entry` is told of each at once."""

    def __init__(
        self, api: str, model: str, on_entry: Callable[["TurnRecord", Entry], None] | None = None
    ) -> None:
        self.id = secrets.token_hex(4)
        self.api = api
        self.model = model[:LONGEST_NAME]
        self.began = time()  # since the epoch
        self.entries: list[tuple[float, Entry]] = []  # each with its seconds since then
        self._start = monotonic()
        self._on_entry = on_entry

    @property
    def started(self) -> str:
        return datetime.fromtimestamp(self.began, UTC).isoformat(timespec="milliseconds")

    @property
    def seconds(self) -> float:
        return monotonic() - self._start

    @property
    def is_recovering(self) -> bool:
        return any(isinstance(entry, Retried | Escalated) for _, entry in self.entries)

    @property
    def taken(self) -> list[Sent]:
        """The requests that the server has answered."""
        ends = [entry for _, entry in self.entries if isinstance(entry, Sent | Taken)]
        return [a for a, b in pairwise(ends) if isinstance(a, Sent) and isinstance(b, Taken)]

    def add(self, entry: Entry) -> None:
        if len(self.entries) < _MOST_ENTRIES or not isinstance(entry, Repaired | NearMiss):
            self.entries.append((self.seconds, entry))
        if self._on_entry:
            self._on_entry(self, entry)

    def add_fault(self, error: BaseException) -> None:
        self.add(fault_of(error))


def fault_of(error: BaseException) -> OwnFault:
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = ",".join(f"{PurePath(frame.filename).name}:{frame.lineno}" for frame in frames)
    return OwnFault(type(error).__name__, places)


def entry_for(verdict: Verdict, request: Request) -> Repaired | NearMiss:
    if not verdict.repaired:
        return NearMiss(verdict.family, str(verdict.rule), verdict.option)
    tools = declared_among(dict.fromkeys(call.name for call in verdict.calls), request)
    return Repaired(verdict.family, len(verdict.calls), tools, verdict.mends)


def declared_among(names: Iterable[str], request: Request) -> tuple[str, ...]:
    """Any other name is the model's own text."""
    declared = (name[:LONGEST_NAME] for name in names if name in request.tools.names)
    return tuple(declared)[:_MOST_NAMES]
