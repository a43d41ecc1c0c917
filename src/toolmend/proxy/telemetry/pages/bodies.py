"""A trace's bodies, made ready for the turn's page."""

from collections.abc import Iterator
from typing import NamedTuple

from toolmend.proxy.telemetry.pages.outline import (
    Passage,
    bounded,
    marked,
    outline,
    raw_lines,
    unmarked,
)
from toolmend.traces.file import TracedReply, TurnTrace
from toolmend.traces.replies import request_of, written_in
from toolmend.wire.registry import APIS
from toolmend.wire.requests import ClientRequest


class ShownBody(NamedTuple):
    remark: str
    passages: list[Passage]
    raw: list[str] | None = None  # a reply's own lines, if the passages are made from them


class ShownAttempt(NamedTuple):
    request: ShownBody
    reply: ShownBody | None


class ShownBodies(NamedTuple):
    request: ShownBody
    attempts: list[ShownAttempt]
    reply: ShownBody | None


def shown_bodies(trace: TurnTrace, given: int | None) -> ShownBodies:
    """`given` is the attempt, from 1, whose reply the client got. Raises BadTrace."""
    request, sent = request_of(trace), outline(trace.request.data)
    attempts, replies = [], {}
    for number, attempt in enumerate(trace.attempts, 1):
        form, reply = ShownBody("It went exactly as the client sent it.", []), None
        if attempt.request.body != trace.request.body:
            changes = marked(sent, outline(attempt.request.data))
            form = ShownBody("The marks show what the proxy changed in the request.", changes)
        if attempt.reply:
            lines = _reply_lines(request, attempt.api, attempt.reply, streamed=attempt.streamed)
            replies[number] = attempt.reply, lines
            reply = _shown_reply(attempt.reply, "", unmarked(lines))
        attempts.append(ShownAttempt(form, reply))
    source = replies.get(given or 0)
    got = _for_the_client(trace, request, trace.reply, source) if trace.reply else None
    return ShownBodies(ShownBody("", unmarked(sent)), attempts, got)


def _for_the_client(
    trace: TurnTrace,
    request: ClientRequest,
    reply: TracedReply,
    source: tuple[TracedReply, list[str]] | None,
) -> ShownBody:
    if source and source[0].body == reply.body:
        return ShownBody("It got exactly what the server sent.", [])
    lines = _reply_lines(request, trace.api, reply, streamed=request.streamed)
    if source is None:
        return _shown_reply(reply, "", unmarked(lines))
    if source[1] == lines:
        return _shown_reply(reply, "Its texts and calls are the server's.", unmarked(lines))
    remark = "The marks show what the proxy changed in the server's reply."
    return _shown_reply(reply, remark, marked(source[1], lines))


def _shown_reply(reply: TracedReply, remark: str, passages: list[Passage]) -> ShownBody:
    if reply.truncated:
        remark += " It was too long to be kept whole."
    return ShownBody(remark.strip(), passages, raw_lines(reply.data))


def _reply_lines(
    request: ClientRequest, api: str, reply: TracedReply, *, streamed: bool
) -> list[str]:
    parts = written_in(request, APIS[api], reply, streamed=streamed) if reply.status == 200 else []
    return bounded(_titled(parts)) if parts else outline(reply.data)


def _titled(parts: list[tuple[str, str]]) -> Iterator[str]:
    for title, text in parts:
        yield f"{title}:"
        yield from (f"  │ {line}" for line in text.split("\n"))
