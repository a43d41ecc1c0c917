"""What the planner asks for, and what it is told in return.

    Send        Answered, Refused, Lost or Copied
    SendProbe   ProbeReply or Lost
    Work        the function's value, or its exception
    Pause       nothing

The planner's own value is a `Deliver`.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from toolmend.fit.fitted import Fitted
from toolmend.reply.outcome import Outcome
from toolmend.wire.causes import ServerError
from toolmend.wire.events import Usage

T = TypeVar("T")


class Send(Struct, frozen=True):
    """The client's request, in some form. Sends are numbered from 0."""

    number: int
    url: str
    form: Fitted
    is_live: bool  # its stream may go to the client as it arrives
    is_escalation: bool = False
    expects_ending: bool = False  # this model has ended a stream properly before


class SendProbe(Struct, frozen=True):
    """A request of the proxy's own, whose reply the client never sees. With no body it is a GET."""

    url: str
    body: bytes | None
    is_escalation: bool = False
    patience: float | None = None  # seconds, if less than the usual timeout


class Work(Struct, frozen=True):
    """A computation that may be too long for the event loop. Its size is in bytes, if known."""

    size: int | None
    function: Callable[[], object]


class Pause(Struct, frozen=True):
    seconds: float


class Answered(Struct, frozen=True):
    outcome: Outcome | None  # None if the reply could not be read
    has_ending: bool = False  # it was a stream, and the server ended it properly
    signature: bytes = b""  # what the reply says of the model and the server's build


class Refused(Struct, frozen=True):
    """The server's error, before any output had reached the client."""

    error: ServerError
    seconds: float = 0  # how long it took to come


class Lost(Struct, frozen=True):
    """The connection failed. `kind` is unreachable, timeout or broken."""

    kind: str
    cause: str


class Copied(Struct, frozen=True):
    """The reply could not be read, and has gone to the client as it was."""

    error: ServerError | None = None  # if it was one, and too large to keep


class ProbeReply(Struct, frozen=True):
    status: int
    body: bytes


Result = Answered | Refused | Lost | Copied


class Attempt(Struct, frozen=True):
    send: Send
    result: Result

    @property
    def outcome(self) -> Outcome | None:
        return self.result.outcome if isinstance(self.result, Answered) else None

    @property
    def error(self) -> ServerError | None:
        return self.result.error if isinstance(self.result, Refused) else None


class Deliver(Struct, frozen=True):
    """The client gets `first`, ended or replaced by `recovered` if there is one."""

    first: Attempt
    recovered: Attempt | None = None
    usage: Usage | None = None  # to tell the client with a recovered reply
    error: ServerError | None = None  # to give in place of the first attempt's


Steps = Generator[Send | SendProbe | Work | Pause, Any, T]


def work(size: int | None, function: Callable[..., T], *args: object, **named: object) -> Steps[T]:
    value: T = yield Work(size, partial(function, *args, **named))
    return value
