"""Run a complete, recorded reply through the same code as a live one."""

from toolmend.repair.options import Options
from toolmend.repair.verdict import Ending, Verdict
from toolmend.reply.edited import EditedStream
from toolmend.reply.handling import Handling
from toolmend.reply.stream import ReplyStream
from toolmend.reply.whole import repair_body
from toolmend.wire.chat import CHAT
from toolmend.wire.codec import Api

DEFAULT_OPTIONS = Options()
_READ = 64 * 1024  # as a socket would deliver it, so that its frames are never all in memory


def drained(stream: ReplyStream, first: bytes) -> bytes:
    """`first`, and everything else that the stream is ready to send."""
    pieces = [first]
    while stream.backlog:
        pieces.append(stream.drain())
    return b"".join(pieces)


def repair_recorded(
    request: bytes,
    reply: bytes,
    *,
    streamed: bool,
    options: Options = DEFAULT_OPTIONS,
    api: Api = CHAT,
    ending: Ending = Ending.CLEAN,
) -> tuple[bytes, list[Verdict]]:
    """The bytes that a client would receive, and the repairs and near misses.

    Raises Unreadable if the request is not a JSON object.
    """
    facts = api.read_request(request)
    handling = Handling(facts.narrow(options))
    if streamed:
        stream = EditedStream(api, facts, handling)
        reads = (reply[start : start + _READ] for start in range(0, len(reply), _READ))
        out = [drained(stream, stream.feed(read)) for read in reads]
        reply = b"".join([*out, drained(stream, stream.close(ending))])
        if stream.faults:
            raise stream.faults[0]
        observations = stream.observations
    else:
        repaired = repair_body(api, reply, facts, handling)
        reply, observations = repaired.body, repaired.observations
    return reply, [observation.verdict for observation in observations]
