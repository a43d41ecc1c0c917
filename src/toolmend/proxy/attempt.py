"""One request to a server, and what came of it."""

from dataclasses import dataclass

from toolmend.fit.fitted import Fitted
from toolmend.proxy.transport.downstream import Head
from toolmend.proxy.transport.failures import UpstreamFailed
from toolmend.reply.live import LiveStream
from toolmend.reply.outcome import Outcome
from toolmend.wire.causes import ServerError


@dataclass(slots=True)
class Attempt:
    form: Fitted
    is_live: bool  # its stream goes to the client as it arrives
    is_in_place: bool = False  # the client can take the server's own bytes
    head: Head | None = None
    body: bytes | None = None  # a whole reply, repaired, or an error's
    stream: LiveStream | None = None
    outcome: Outcome | None = None  # None if the reply could not be read
    refusal: ServerError | None = None  # an error before any output had reached the client
    lost: UpstreamFailed | None = None  # the connection failed
    is_copied: bool = False  # it has gone to the client unread
