"""Whether an attempt failed, why, and which calls of a later attempt may take its place."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import chain, filterfalse

from toolmend.repair.arguments.values import plain_values
from toolmend.repair.beginning import begins_call
from toolmend.repair.options import Options
from toolmend.repair.request import Request
from toolmend.repair.verdict import CONTENT, Call, Rule
from toolmend.reply import notes
from toolmend.reply.outcome import Flow, Outcome
from toolmend.reply.swallowed import is_swallowed
from toolmend.reply.texts import from_bytes
from toolmend.reply.translated import call_as_text
from toolmend.reply.validation import schema_problem
from toolmend.wire.causes import Cause, ServerError, quoted_reply
from toolmend.wire.events import WireCall
from toolmend.wire.jsonio import as_object, decode_arguments

_ONLY_THINKING = re.compile(r"\s*(?:<think>(?:(?!</think>).)*+(?:</think>)?)?\s*", re.DOTALL)
# All that some servers deliver of a stream with tools: the opening of the JSON that they parse.
_STUB = re.compile(rb'\s{0,8}(?:\[\s{0,8})?\{\s{0,8}"?\s{0,8}')
_FIRST_TAG = re.compile(r"\s*(<[^<>=\s]{1,64}[>=]|\[[A-Z_]{1,32}\])")
_COMMON_VALUE = re.compile(r".?|true|false|none|null")  # unrelated calls share these by chance

CallContent = tuple[str, object]  # its name and its decoded arguments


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
    said: str | None = None  # the model's reply, which the note is about
    began_call: bool = False  # the server's error shows that the model did
    # These are of a reply with several calls, or with calls in prose.
    good_calls: tuple[CallContent, ...] = ()
    calls_meant: int = 1
    tools_meant: frozenset[str] = frozenset()
    # These are of a call to an unknown tool.
    unknown_values: frozenset[str] = frozenset()
    may_be_example: bool = False

    def may_give_way_to(self, calls: Sequence[WireCall]) -> bool:
        """Whether a later attempt's calls are all that this one meant: a step of a plan must not
        run without the others, and a note must not bring a call that was only an example before.
        """
        later = list(map(_content, calls))
        if self.cause is FailureCause.CALL_IN_PROSE:
            return _each_once(later) == _each_once(self.good_calls)
        if not self._keeps_the_values(later):
            return False
        rest = iter(later)
        has_all_in_order = all(call in rest for call in self.good_calls)
        has_all_tools = self.tools_meant <= {call.name for call in calls}
        return has_all_in_order and has_all_tools and len(later) >= self.calls_meant

    def _keeps_the_values(self, later: Sequence[CallContent]) -> bool:
        """Told that its tool is unknown, a small model may call whichever one there is."""
        meant, values = self.unknown_values, plain_values([arguments for _, arguments in later])
        if self.may_be_example:
            return meant <= values if meant else not values
        meant = frozenset(filterfalse(_COMMON_VALUE.fullmatch, meant)) or meant
        # A path, say, may now be one word of a shell command.
        words = (word.strip("'\"") for value in values for word in value.split())
        return not meant or not meant.isdisjoint(chain(values, words))


def call_names(outcome: Outcome) -> list[str]:
    choice = outcome.choice
    structured = choice.structured.calls if choice.structured else []
    return [call.name for call in structured] + [call.name for call in choice.verdict.calls]


def is_stub(outcome: Outcome) -> bool:
    answer = outcome.choice.fields.get(CONTENT)
    if answer is None or outcome.choice.structured or outcome.request.wants_json:
        return False
    return _STUB.fullmatch(answer.written) is not None


def parser_failure(error: ServerError, request: Request) -> FailedAttempt | None:
    if error.cause is not Cause.PARSER_FAILED:
        return None
    began_call = begins_call(quoted_reply(error), request)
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
    if not outcome.is_complete or choice.verdict.start is not None or _asks_the_user(outcome):
        return None
    if is_swallowed(outcome) or is_stub(outcome):
        return FailedAttempt(FailureCause.SWALLOWED)
    if choice.structured or choice.has_foreign_call or choice.has_other_block or not choice.end:
        return None
    # After a prefill, nothing more may be all that there is to say.
    if _ONLY_THINKING.fullmatch(choice.kept_text(CONTENT)) and not outcome.request.prefill:
        return FailedAttempt(FailureCause.EMPTY, notes.EMPTY)
    return None


def failure_of(outcome: Outcome, options: Options) -> FailedAttempt | None:
    """Every failure that another attempt might put right."""
    request = outcome.request
    missing = missing_reply(outcome)
    if missing and not (missing.cause is FailureCause.EMPTY and request.forces_call):
        return missing
    if not outcome.is_complete:
        return None
    if calls := outcome.choice.calls:
        failure = _failure_among(calls, outcome, options)
    else:
        failure = None if _asks_the_user(outcome) else _failure_in_text(outcome)
        if failure is None and request.forces_call:
            return FailedAttempt(FailureCause.NO_CALL)
    if failure is None or failure.note is None:
        return failure
    # A note would stand after the client's prefill, as if the model had written that.
    return None if request.prefill else replace(failure, said=_whole_reply(outcome))


def _asks_the_user(outcome: Outcome) -> bool:
    """Then the reply stands, whatever else is odd about it: only the user may answer."""
    return outcome.choice.verdict.ends_in_question and not outcome.choice.structured


def _failure_in_text(outcome: Outcome) -> FailedAttempt | None:
    request, verdict = outcome.request, outcome.choice.verdict
    held = tuple(map(_held_content, verdict.held_calls))
    if verdict.call_in_prose:
        return FailedAttempt(FailureCause.CALL_IN_PROSE, notes.CALL_IN_PROSE, good_calls=held)
    if not verdict.failed_attempt:
        return None
    failure = FailedAttempt(FailureCause.MALFORMED, notes.MALFORMED)
    if verdict.rule is Rule.UNDECLARED:
        failure = _wrong_tool(FailureCause.UNDECLARED, request)
        if not request.forces_call:
            values, may_be_example = verdict.unknown_values, outcome.choice.may_be_example
            failure = replace(failure, unknown_values=values, may_be_example=may_be_example)
    elif verdict.rule is Rule.WRONG_KEYS and (tool := verdict.named_tools[-1]):
        keys = as_object(as_object(request.tools.parameters.get(tool)).get("properties"))
        problem = f"its parameters are: {', '.join(keys) or 'none'}"
        failure = FailedAttempt(FailureCause.MALFORMED, notes.wrong_arguments(tool, problem))
    text = from_bytes(outcome.choice.fields[verdict.field].written)[verdict.start :]
    good = _each_once(held)
    meant = max(len(verdict.named_tools), _blocks_in(text)) - (len(held) - len(good))
    return _of_plan(failure, good[: meant - 1], meant, verdict.named_tools)


def _blocks_in(markup: str) -> int:
    """By their first tag, since the engine reads no further than a block that is broken."""
    tag = _FIRST_TAG.match(markup)
    return max(sum(1 for block in markup.split(tag[1]) if block.strip()), 1) if tag else 1


def _of_plan(
    failure: FailedAttempt, good: Sequence[CallContent], meant: int, tools: Iterable[str | None]
) -> FailedAttempt:
    """In place of a single call, any other will do."""
    if meant == 1:
        return failure
    declared = frozenset(filter(None, tools))
    return replace(failure, good_calls=tuple(good), calls_meant=meant, tools_meant=declared)


def _failure_among(
    calls: Sequence[WireCall], outcome: Outcome, options: Options
) -> FailedAttempt | None:
    request = outcome.request
    failures = [_failure_of_call(call, outcome, options) for call in calls]
    if (first := next(filter(None, failures), None)) is None:
        return None
    good = tuple(_content(call) for call, bad in zip(calls, failures, strict=True) if not bad)
    if first.note is None:  # the model is asked afresh, and may write another plan
        return first
    tools = (call.name for call in calls if call.name in (request.allowed or request.tools.names))
    return _of_plan(first, good, len(calls), tools)


def _failure_of_call(call: WireCall, outcome: Outcome, options: Options) -> FailedAttempt | None:
    request = outcome.request
    is_declared = call.name in request.tools.names
    if not is_declared and not (options.repair_undeclared or call.name in request.tools.off_limits):
        written = None if request.forces_call else decode_arguments(call.arguments)
        values = frozenset(plain_values(written or {}))
        return replace(_wrong_tool(FailureCause.UNDECLARED, request), unknown_values=values)
    if request.allowed is not None and call.name not in request.allowed:
        return _wrong_tool(FailureCause.NOT_CHOSEN, request)
    if not is_declared:
        return None
    arguments = decode_arguments(call.arguments)
    if arguments is None and outcome.flow is Flow.STREAMED:
        return FailedAttempt(FailureCause.GARBLED)
    problem = "they are not a JSON object"
    if arguments is not None:
        problem = schema_problem(arguments, request.tools.parameters[call.name])
    if not problem:
        return None
    return FailedAttempt(FailureCause.SCHEMA, notes.wrong_arguments(call.name, problem))


def _wrong_tool(cause: FailureCause, request: Request) -> FailedAttempt:
    allowed = request.allowed or request.tools.names
    is_declared = cause is FailureCause.NOT_CHOSEN
    return FailedAttempt(cause, notes.wrong_tool(allowed, is_declared=is_declared))


def _whole_reply(outcome: Outcome) -> str:
    """As the model wrote it, with the calls that the server took out as text again."""
    choice = outcome.choice
    field = choice.fields.get(choice.verdict.field)
    structured = choice.structured.wire_calls() if choice.structured else ()
    text = from_bytes(field.written) if field else ""
    return "\n".join(filter(None, [text, *map(call_as_text, structured)]))


def _content(call: WireCall) -> CallContent:
    return call.name, decode_arguments(call.arguments)


def _held_content(call: Call) -> CallContent:
    return _content(WireCall(call.id, call.name, call.arguments_json))


def _each_once(calls: Sequence[CallContent]) -> list[CallContent]:
    return [call for place, call in enumerate(calls) if call not in calls[:place]]
