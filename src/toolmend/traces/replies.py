"""Reads the replies in a trace as they were written."""

from collections import defaultdict
from contextlib import suppress

from toolmend.traces.file import BadTrace, TracedReply, TurnTrace
from toolmend.wire.codec import Api
from toolmend.wire.events import CallPiece, Event, Failure, Text
from toolmend.wire.framing import ERROR, LINES, FrameReader
from toolmend.wire.jsonio import Unreadable
from toolmend.wire.registry import APIS
from toolmend.wire.requests import ClientRequest


def request_of(trace: TurnTrace) -> ClientRequest:
    """Raises BadTrace."""
    try:
        return APIS[trace.api].read_request(trace.request.data)
    except Unreadable as error:
        raise BadTrace("the trace is damaged: its request is not a JSON object") from error


def written_in(
    request: ClientRequest, api: Api, reply: TracedReply, *, streamed: bool
) -> list[tuple[str, str]]:
    """Its texts and calls, each joined from its pieces and with a title. Nothing is repaired."""
    texts: dict[tuple[int, str], list[str]] = defaultdict(list)
    calls: dict[tuple[int, int | None], list[CallPiece]] = defaultdict(list)
    errors = []
    for event in _events(request, api, reply, streamed=streamed):
        if isinstance(event, Text) and event.text:
            texts[event.choice, event.field].append(event.text)
        elif isinstance(event, CallPiece):
            calls[event.choice, event.slot].append(event)
        elif isinstance(event, Failure):
            errors.append(("error", event.data.decode(errors="replace")))
    parts = [(field, "".join(pieces)) for (_, field), pieces in texts.items()]
    for call in calls.values():
        name = "".join(dict.fromkeys(piece.name or "" for piece in call))  # some repeat it
        parts.append((f"call to {name}", "".join(piece.arguments for piece in call)))
    return parts + errors


def is_stream(api: Api, reply: TracedReply, *, was_asked_for: bool) -> bool:
    # Some servers label a stream of JSON lines as plain JSON.
    may_be_lines = was_asked_for and api.framing is LINES and not reply.header("content-length")
    return may_be_lines or reply.header("content-type").lower().startswith(api.framing.content_type)


def _events(request: ClientRequest, api: Api, reply: TracedReply, *, streamed: bool) -> list[Event]:
    decoder, events = api.decoder(request), []
    if not is_stream(api, reply, was_asked_for=streamed):
        with suppress(Unreadable):
            events = decoder.decode_body(reply.data)
        return events
    frames = FrameReader(api.framing).feed(reply.data + api.framing.terminator)
    for number, (_, name, data) in enumerate(frames):
        with suppress(Unreadable):
            events += [Failure(data)] if name == ERROR else decoder.decode_frame(data, number)
    return events
