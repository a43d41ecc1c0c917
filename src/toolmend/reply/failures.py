"""Whether an attempt failed, why, and what to tell the model about it."""

import re
from dataclasses import dataclass
from enum import StrEnum

from toolmend.repair.formats.markers import shows_marker
from toolmend.repair.options import Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import CONTENT, Rule
from toolmend.reply.outcome import Flow, Outcome
from toolmend.reply.swallowed import is_swallowed
from toolmend.reply.texts import from_bytes
from toolmend.reply.validation import schema_problem
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.events import WireCall
from toolmend.wire.jsonio import decode_arguments

_LONGEST_DETAIL = 300
_ABOUT_A_CALL = re.compile(r"tool.?call|XML|parse JSON", re.IGNORECASE)
_ONLY_THINKING = re.compile(r"\s*(?:<think>(?:(?!</think>).)*+(?:</think>)?)?\s*", re.DOTALL)


class FailureCause(StrEnum):
    # No call or answer arrived. These are noticed with or without retries.
    SWALLOWED = "swallowed"
    PARSER_ERROR = "parser-error"
    GARBLED = "garbled"
    EMPTY = "empty"
    # Something arrived, but it will not do.
    MALFORMED = "malformed"
    UNDECLARED = "undeclared"
    NOT_CHOSEN = "not-chosen"
    SCHEMA = "schema"
    NO_CALL = "no-call"
    CALL_IN_PROSE = "call-in-prose"


@dataclass(frozen=True)
class FailedAttempt:
    cause: FailureCause
    note: str | None = None  # for the model
    said: str | None = None  # what the model wrote, where the note needs it
    began_call: bool = False  # the server's error shows that the model did


def parser_failure(error: ServerError, request: Request) -> FailedAttempt | None:
    if error.cause is not Cause.PARSER_FAILED:
        return None
    words = error.message
    shows_call = _ABOUT_A_CALL.search(words) or shows_marker(words)
    began_call = bool(shows_call) or any(f'"{name}"' in words for name in request.tools.names)
    return FailedAttempt(FailureCause.PARSER_ERROR, began_call=began_call)


def missing_reply(outcome: Outcome) -> FailedAttempt | None:
    """The failures in which the server delivers less than the model wrote, or nothing."""
    choice = outcome.choice
    if outcome.choices > 1 or outcome.flow is Flow.BROKEN:
        return None
    if outcome.error and (failure := parser_failure(outcome.error, outcome.request)):
        return failure
    if outcome.has_failed and outcome.flow in (Flow.UNENDED, Flow.GARBLED):
        return FailedAttempt(FailureCause.GARBLED)
    if not outcome.is_complete or choice.verdict.start is not None:
        return None
    if is_swallowed(outcome):
        return FailedAttempt(FailureCause.SWALLOWED)
    answer = choice.fields.get(CONTENT)
    if choice.structured or choice.has_foreign_call or choice.has_other_block or not choice.end:
        return None
    if answer is None or _ONLY_THINKING.fullmatch(from_bytes(answer.written)):
        note = "Your last reply was empty. Go on now: call a tool, or give your answer."
        return FailedAttempt(FailureCause.EMPTY, note)
    return None


def failure_of(outcome: Outcome, options: Options) -> FailedAttempt | None:
    """Every failure that another attempt might put right."""
    request, verdict = outcome.request, outcome.choice.verdict
    missing = missing_reply(outcome)
    if missing and not (missing.cause is FailureCause.EMPTY and request.forces_call):
        return missing
    if not outcome.is_complete:
        return None
    if calls := outcome.choice.calls:
        return next(filter(None, (_failure_of_call(c, outcome, options) for c in calls)), None)
    if verdict.failed_attempt and verdict.rule is Rule.UNDECLARED:
        return _wrong_tool(FailureCause.UNDECLARED, request)
    if verdict.failed_attempt:
        note = "Your tool call was malformed and could not be read. Make the call again, in full."
        return FailedAttempt(FailureCause.MALFORMED, note)
    if verdict.call_in_prose:
        note = (
            "Your tool calls were not run, because other text follows or separates them. If you "
            "meant them, send only the calls now. If not, say so in a word."
        )
        said = outcome.choice.kept_text(verdict.field)
        return FailedAttempt(FailureCause.CALL_IN_PROSE, note, said)
    return FailedAttempt(FailureCause.NO_CALL) if request.forces_call else None


def _failure_of_call(call: WireCall, outcome: Outcome, options: Options) -> FailedAttempt | None:
    request = outcome.request
    is_declared = call.name in request.tools.names
    if not is_declared and not (options.repair_undeclared or call.name in request.tools.off_limits):
        return _wrong_tool(FailureCause.UNDECLARED, request)
    if request.allowed is not None and call.name not in request.allowed:
        return _wrong_tool(FailureCause.NOT_CHOSEN, request)
    if not is_declared:
        return None
    arguments = decode_arguments(call.arguments)
    if arguments is None and outcome.flow is Flow.STREAMED:
        return FailedAttempt(FailureCause.GARBLED)
    problem = "they are not a JSON object"
    if arguments is not None:
        problem = schema_problem(arguments, request.tools.parameters[call.name])[:_LONGEST_DETAIL]
    note = f"The arguments of your call to {call.name} were not valid: {problem}. Call it again."
    return FailedAttempt(FailureCause.SCHEMA, note) if problem else None


def _wrong_tool(cause: FailureCause, request: Request) -> FailedAttempt:
    names = ", ".join(sorted(request.allowed or request.tools.names))[: _LONGEST_DETAIL * 4]
    kind = (
        "an unknown tool" if cause is FailureCause.UNDECLARED else "a tool that is not allowed now"
    )
    return FailedAttempt(cause, f"You called {kind}. Call one of: {names}.")
