"""Runs the replies in a trace through today's rules."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from toolmend.cases import Replayed, shown_arguments
from toolmend.repair.options import Options
from toolmend.repair.verdict import Ending, Verdict
from toolmend.reply.failures import failure_of
from toolmend.reply.handling import Handling, Observation, for_calls_as_text
from toolmend.reply.outcome import Outcome
from toolmend.reply.stream import ReplyStream
from toolmend.reply.whole import repair_body
from toolmend.traces.file import TracedAttempt, TracedReply, TurnTrace
from toolmend.traces.replies import is_stream, request_of
from toolmend.wire.causes import ServerError, read_error
from toolmend.wire.registry import APIS
from toolmend.wire.requests import ClientRequest

_READ = 64 * 1024  # as a socket would deliver a stream, so that its frames are not all in memory


class ReplayedAttempt(NamedTuple):
    replayed: Replayed | None  # None if there was no reply to repair
    trouble: str = ""


def replay_trace(trace: TurnTrace, options: Options) -> Iterator[ReplayedAttempt]:
    """Raises BadTrace."""
    request = request_of(trace)
    for attempt in trace.attempts:
        if (reply := attempt.reply) is None:
            yield ReplayedAttempt(None, "no reply came")
        elif reply.status != 200:
            yield ReplayedAttempt(None, _told(read_error(reply.status, reply.data)))
        else:
            yield _replay(request, attempt, reply, options)


def _replay(
    request: ClientRequest, attempt: TracedAttempt, reply: TracedReply, options: Options
) -> ReplayedAttempt:
    request = replace(request, taught_tags=attempt.tools_in_prompt)
    options = request.narrow(options)
    if attempt.tools_in_prompt or attempt.held_to_schema:
        options = for_calls_as_text(options)
    outcome, observations = _read(request, attempt, reply, Handling(options))
    if outcome is None and not observations:
        return ReplayedAttempt(None, "the reply is not in the form of its API")
    verdicts = (observation.verdict for observation in observations)
    verdict = max(verdicts, key=lambda verdict: verdict.repaired, default=Verdict())
    if outcome is None:
        return ReplayedAttempt(Replayed(verdict, [], unchanged=True))
    calls = [
        {"name": call.name, "arguments": shown_arguments(call.arguments)}
        for call in outcome.turn().calls
    ]
    replayed = Replayed(verdict, calls, unchanged=not verdict.repaired)
    if outcome.error:
        return ReplayedAttempt(replayed, _told(outcome.error))
    failure = failure_of(outcome, options)
    return ReplayedAttempt(replayed, f"a failed attempt: {failure.cause}" if failure else "")


def _read(
    request: ClientRequest, attempt: TracedAttempt, reply: TracedReply, handling: Handling
) -> tuple[Outcome | None, list[Observation]]:
    api, data = APIS[attempt.api], reply.data
    if not is_stream(api, reply, was_asked_for=attempt.streamed):
        repaired = repair_body(api, data, request, handling)
        return repaired.outcome, repaired.observations
    stream = ReplyStream(api, request, handling)
    for start in range(0, len(data), _READ):
        stream.feed(data[start : start + _READ])
    stream.close(Ending[(reply.ending or "clean").upper()])
    if stream.faults:
        raise stream.faults[0]
    return stream.outcome(), stream.observations


def _told(error: ServerError) -> str:
    return f"the server's error: HTTP {error.status}, {error.cause}"
