"""Drive the repair code without a network."""

from dataclasses import replace

from tests.support.samples import REQUEST, canonical, cut
from tests.support.wire import Chat, encode
from toolmend import Options
from toolmend.repair.message import Message
from toolmend.repair.verdict import Ending
from toolmend.reply.edited import EditedStream
from toolmend.reply.handling import Handling
from toolmend.reply.offline import drained
from toolmend.reply.whole import repair_body
from toolmend.wire.registry import APIS


def judge(text, ending=Ending.CLEAN, options=None, field="content", **request):
    """The verdict on a text, which must be the same however it is cut."""
    facts = APIS["chat"].read_request(encode(REQUEST | request))
    verdicts = []
    for size in (len(text), 1, 0):
        message, released = Message(facts, options or Options()), 0
        for piece in cut(text, size):
            released = max(released, message.feed(field, piece).safe)
        verdicts.append(verdict := message.settle(ending))
        assert not verdict.calls or released <= verdict.start, "part of the call was let go"
    assert len({(canonical(calls_in(v)), v.rule, v.start, v.family) for v in verdicts}) == 1
    return verdict


def calls_in(verdict):
    return [(call.name, call.arguments) for call in verdict.calls]


def facts_of(wire, request, taught_tags=False):
    facts = APIS[wire.name].read_request(encode(wire.request(request)))
    return replace(facts, taught_tags=taught_tags)


def open_stream(wire=Chat, request=REQUEST, options=None, taught_tags=False, **handling):
    api, facts = APIS[wire.name], facts_of(wire, request, taught_tags)
    return EditedStream(api, facts, Handling(facts.narrow(options or Options()), **handling))


def through_stream(
    reads, wire=Chat, request=REQUEST, options=None, ending=Ending.CLEAN, taught_tags=False
):
    stream = open_stream(wire, request, options, taught_tags)
    out = b"".join([drained(stream, stream.feed(read)) for read in reads])
    out += drained(stream, stream.close(ending))
    assert not stream.faults and not stream.is_holding
    return out


def through_whole(body, wire=Chat, request=REQUEST, options=None, taught_tags=False):
    api, facts = APIS[wire.name], facts_of(wire, request, taught_tags)
    return repair_body(api, body, facts, Handling(facts.narrow(options or Options()))).body
