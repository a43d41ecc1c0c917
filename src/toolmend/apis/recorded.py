"""Run a complete, recorded reply through the same code as a live one."""

from toolmend.apis.api import Api
from toolmend.apis.chat import CHAT
from toolmend.apis.stream import ReplyStream
from toolmend.repair.options import Options
from toolmend.repair.verdict import Ending, Verdict

DEFAULT_OPTIONS = Options()
_READ = 64 * 1024  # as a socket would deliver it, so that its events are never all in memory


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
    options = facts.narrow(options)
    if streamed:
        stream = api.stream(facts, options)
        reads = (reply[start : start + _READ] for start in range(0, len(reply), _READ))
        out = [drained(stream, stream.feed(read)) for read in reads]
        reply = b"".join([*out, drained(stream, stream.close(ending))])
        if stream.faults:
            raise stream.faults[0]
        findings = stream.findings
    else:
        reply, findings = api.repair_body(reply, facts, options)
    return reply, [finding.verdict for finding in findings]
