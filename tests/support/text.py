"""Drive the engine with text alone, through no API."""

from tests.support.samples import TOOLS, canonical, cut
from toolmend import Options
from toolmend.repair.message import Message
from toolmend.repair.request import Request, Toolset
from toolmend.repair.verdict import CONTENT, Ending


def request_for(tools, **facts):
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    return Request(tools=Toolset(schemas), **facts)


TIDES = request_for(TOOLS)


def calls_in(verdict):
    return [(call.name, call.arguments) for call in verdict.calls]


def read_in_pieces(pieces, request=TIDES, options=None, ending=Ending.CLEAN, field=CONTENT):
    """The verdict, and the text that the client gets."""
    message, released = Message(request, options or Options()), 0
    for piece in pieces:
        released = max(released, message.feed(field, piece).safe)
    verdict = message.settle(ending)
    if verdict.calls or (request.recovering and verdict.start is not None):
        assert released <= verdict.start, "part of the call was let go"
    kept, start = [], 0
    for piece in pieces:
        kept.append(message.scanners[field].cuts.kept(piece, start))
        start += len(piece)
    return verdict, "".join(kept)


def read(text, *settings, **named):
    """`read_in_pieces`, with a check that the way the text is cut changes nothing."""
    results = [read_in_pieces(cut(text, size), *settings, **named) for size in (len(text), 1, 0)]
    seen = {(canonical(calls_in(v)), v.rule, v.option, v.start, v.family, t) for v, t in results}
    assert len(seen) == 1, seen
    return results[0]
