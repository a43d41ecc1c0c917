"""A reply that was not streamed."""

from msgspec import Struct, field

from toolmend.repair.reading.errors import LimitReached
from toolmend.repair.verdict import Ending
from toolmend.reply.handling import TOO_LARGE, Handling, Observation
from toolmend.reply.hold import edits_for
from toolmend.reply.outcome import Outcome
from toolmend.reply.repairer import Repairer
from toolmend.wire.codec import Api
from toolmend.wire.edits import SetUsage
from toolmend.wire.events import Counted, Usage
from toolmend.wire.jsonio import Unreadable, dumps, load_object
from toolmend.wire.requests import ClientRequest


class RepairedBody(Struct, frozen=True):
    """Without a repair, `body` is the same bytes. There is no outcome if it could not be read."""

    body: bytes
    outcome: Outcome | None = None
    observations: list[Observation] = field(default_factory=list)


def repair_body(api: Api, body: bytes, request: ClientRequest, handling: Handling) -> RepairedBody:
    if len(body) > handling.options.max_held:
        return RepairedBody(body, None, [TOO_LARGE])
    decoder, repairer = api.decoder(request), Repairer(request, handling, is_whole=True)
    try:
        marks = repairer.read(decoder.decode_body(body))
        marks += repairer.close(Ending.CLEAN)
        if edits := edits_for(marks):
            decoded = load_object(body)
            api.edit_values(decoded, edits)
            decoder.editor().edit_body(decoded, edits)
            body = dumps(decoded)
    except Unreadable:
        return RepairedBody(body)
    except LimitReached:
        return RepairedBody(body, None, [TOO_LARGE])
    return RepairedBody(body, repairer.outcome(), repairer.observations)


def with_usage(api: Api, body: bytes, request: ClientRequest, total: Usage) -> bytes:
    """A readable reply, with the usage of all attempts in place of its own."""
    counts = (e for e in api.decoder(request).decode_body(body) if isinstance(e, Counted))
    decoded = load_object(body)
    api.edit_values(decoded, [SetUsage(counted.place, total) for counted in counts])
    return dumps(decoded)
