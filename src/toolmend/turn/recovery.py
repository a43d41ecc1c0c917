"""The policy for failed attempts: ask again in a way that suits the cause, then escalate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from msgspec import structs

from toolmend.fit.fitted import Amendments
from toolmend.repair.verdict import CONTENT
from toolmend.reply.failures import (
    FailedAttempt,
    FailureCause,
    call_names,
    failure_of,
    is_stub,
    parser_failure,
)
from toolmend.reply.outcome import Outcome
from toolmend.turn.asking import Asker
from toolmend.turn.context import TurnContext
from toolmend.turn.detours import Detours
from toolmend.turn.policy import Escalation, Policy
from toolmend.turn.record import Concluded, Escalated, Failed, Reason, Retried
from toolmend.turn.steps import Attempt, Deliver, Steps, work
from toolmend.wire.causes import Cause
from toolmend.wire.events import Usage

_LASTING_ERRORS = (Cause.CONTEXT_OVERFLOW, Cause.AUTHENTICATION, Cause.MODEL_MISSING)


@dataclass(frozen=True)
class Setback:
    """What the next approach is chosen by."""

    failure: FailedAttempt
    attempt: Attempt
    amendments: Amendments  # that the attempt was made with, less any note
    earlier: tuple[FailureCause, ...]
    is_call_forced: bool  # by the client


class PlainAnswer(Enum):
    """What follows if a later attempt brings an answer and no call."""

    WILL_DO = auto()  # unless the first reply had calls, which an answer cannot stand in for
    WILL_DO_FOR_NOTHING = auto()  # if the first reply said nothing; if it did, that stands
    ENDS_RECOVERY = auto()  # the model was told, and chose not to call: the first reply stands
    FAILS = auto()


@dataclass(frozen=True)
class RecoveryRow:
    approach: Callable[[Setback], Amendments]
    plain_answer: PlainAnswer
    is_of_the_parser: bool = False


def _with_note(setback: Setback) -> Amendments:
    return replace(setback.amendments, note=setback.failure.note, said=setback.failure.said)


def _held_to_a_call(setback: Setback) -> Amendments:
    return replace(setback.amendments, force_call=True)


def _same_again(setback: Setback) -> Amendments:
    """Only the client, or the model's own start of a call, is a reason to force one."""
    is_repeat = any(RECOVERY[cause].is_of_the_parser for cause in setback.earlier)
    must_call = setback.is_call_forced or setback.failure.began_call
    return _held_to_a_call(setback) if is_repeat and must_call else setback.amendments


def _unstreamed(setback: Setback) -> Amendments:
    if setback.attempt.send.form.streamed:
        return replace(setback.amendments, whole=True, want_usage=False)
    return _same_again(setback)


def _round_the_parser(setback: Setback) -> Amendments:
    form = setback.attempt.send.form
    if form.streamed or form.tools_in_prompt:
        return _unstreamed(setback)
    return replace(setback.amendments, prompt_tools=True)


def _after_empty(setback: Setback) -> Amendments:
    """Some servers give nothing whenever a request has tools."""
    if FailureCause.EMPTY in setback.earlier and not setback.attempt.send.form.tools_in_prompt:
        return replace(setback.amendments, prompt_tools=True)
    return _with_note(setback)


_BAD_CALL = RecoveryRow(_with_note, PlainAnswer.ENDS_RECOVERY)
RECOVERY = {
    FailureCause.SWALLOWED: RecoveryRow(_round_the_parser, PlainAnswer.WILL_DO_FOR_NOTHING, True),
    FailureCause.GARBLED: RecoveryRow(_unstreamed, PlainAnswer.WILL_DO, True),
    FailureCause.PARSER_ERROR: RecoveryRow(_same_again, PlainAnswer.WILL_DO, True),
    FailureCause.EMPTY: RecoveryRow(_after_empty, PlainAnswer.WILL_DO),
    FailureCause.NO_CALL: RecoveryRow(_held_to_a_call, PlainAnswer.FAILS),
    FailureCause.CALL_IN_PROSE: _BAD_CALL,
    FailureCause.MALFORMED: _BAD_CALL,
    FailureCause.UNDECLARED: _BAD_CALL,
    FailureCause.NOT_CHOSEN: _BAD_CALL,
    FailureCause.SCHEMA: _BAD_CALL,
}


class _Finish(Enum):
    """What a later attempt, which has not failed in any known way, does to the turn."""

    RECOVERS = auto()
    ENDS = auto()
    FAILS = auto()


class Recovery:
    """For one turn."""

    def __init__(self, turn: TurnContext, policy: Policy, asker: Asker) -> None:
        self._turn = turn
        self._policy = policy
        self._asker = asker
        self._detours = Detours(asker.notes, turn.request, turn.knowledge.clock())
        self._failures: list[FailedAttempt] = []

    def run(self) -> Steps[Deliver]:
        amendments = self._asking_for_usage(self._detours.at_first())
        first = yield from self._asker.ask(amendments, Reason.FIRST)
        failure = yield from self._judge(first)
        if failure is None or (first.outcome and not first.outcome.is_replaceable):
            if failure is None and first.outcome and first.outcome.is_complete:
                self._turn.record.add(self._detours.after_success(first))
            return Deliver(first)
        self._failures.append(failure)
        recovered = yield from self._recover(first, amendments)
        is_of_the_parser = RECOVERY[failure.cause].is_of_the_parser
        self._turn.record.add(self._detours.after_failure(first, recovered, is_of_the_parser))
        counts = [a.outcome.usage for a in self._turn.attempts if a.outcome and a.outcome.usage]
        self._turn.record.add(Concluded(bool(recovered), sum(counts, Usage()) if counts else None))
        return Deliver(first, recovered, _told_usage(counts, recovered))

    def _recover(self, first: Attempt, amendments: Amendments) -> Steps[Attempt | None]:
        failed, is_new_failure = first, True
        for number in range(1, self._policy.retries + 1):
            if failed.error and failed.error.cause in _LASTING_ERRORS:
                break
            self._turn.record.add(Retried(number, self._failures[-1].cause))
            if is_new_failure:
                amendments = self._next_approach(failed, amendments)
            failed = yield from self._asker.ask(amendments, Reason.RETRY)
            failure = yield from self._judge(failed)
            if failure is None and (finish := self._finish(first, failed)) is not _Finish.FAILS:
                return failed if finish is _Finish.RECOVERS else None
            is_new_failure = failure is not None
            self._failures.append(failure or self._failures[-1])
        escalation = self._policy.escalation
        return (yield from self._escalate(first, escalation)) if escalation else None

    def _next_approach(self, failed: Attempt, amendments: Amendments) -> Amendments:
        *earlier, failure = self._failures
        setback = Setback(
            failure,
            failed,
            replace(amendments, note=None, said=None),
            tuple(each.cause for each in earlier),
            self._turn.request.forces_call,
        )
        return RECOVERY[failure.cause].approach(setback)

    def _escalate(self, first: Attempt, escalation: Escalation) -> Steps[Attempt | None]:
        turn, cause = self._turn, self._failures[-1].cause
        turn.record.add(Escalated(cause))
        whole = cause in (FailureCause.SWALLOWED, FailureCause.GARBLED) and turn.request.streamed
        amendments = self._asking_for_usage(Amendments(whole=whole))
        model = escalation.model or turn.request.model
        asker = Asker(turn, turn.route.escalated(escalation), escalation.fit, model)
        attempt = yield from asker.ask(amendments, Reason.ESCALATION)
        is_good = (yield from self._judge(attempt)) is None
        return attempt if is_good and self._finish(first, attempt) is _Finish.RECOVERS else None

    def _asking_for_usage(self, amendments: Amendments) -> Amendments:
        """Without a count of its tokens, a swallowed call cannot be told from an answer."""
        request = self._turn.request
        lacks_usage = request.streamed and not (amendments.whole or request.wants_usage)
        return replace(amendments, want_usage=True) if lacks_usage else amendments

    def _judge(self, attempt: Attempt) -> Steps[FailedAttempt | None]:
        failure = None
        if attempt.error:
            failure = parser_failure(attempt.error, self._turn.request)
        elif outcome := attempt.outcome:
            # A client's schema can make even short arguments slow to check.
            size = None if call_names(outcome) else outcome.size
            failure = yield from work(size, failure_of, outcome, self._policy.repair)
        if failure:
            self._turn.record.add(Failed(failure.cause))
        return failure

    def _finish(self, first: Attempt, later: Attempt) -> _Finish:
        outcome, failure = later.outcome, self._failures[0]
        if outcome is None or not (outcome.is_complete and outcome.is_replaceable):
            return _Finish.FAILS
        if calls := outcome.choice.calls:
            is_meant = all(each.may_give_way_to(calls) for each in self._failures)
            return _Finish.RECOVERS if is_meant else _Finish.ENDS
        had_calls = bool(first.outcome and first.outcome.choice.structured)
        match RECOVERY[failure.cause].plain_answer:
            case PlainAnswer.WILL_DO if _has_words(outcome) and not had_calls:
                return _Finish.RECOVERS
            case PlainAnswer.WILL_DO_FOR_NOTHING:
                has_said = had_calls or (first.outcome and _has_words(first.outcome))
                return _Finish.RECOVERS if _has_words(outcome) and not has_said else _Finish.ENDS
            case PlainAnswer.ENDS_RECOVERY:
                return _Finish.ENDS
        return _Finish.FAILS


def _has_words(outcome: Outcome) -> bool:
    return bool(outcome.choice.kept_text(CONTENT).strip()) and not is_stub(outcome)


def _told_usage(counts: list[Usage], recovered: Attempt | None) -> Usage | None:
    """An agent takes the usage for the size of its conversation, so it is never a sum."""
    if not (counts and recovered and recovered.outcome):
        return None
    prompt = next((count for count in counts if count.prompt), counts[0])
    output = recovered.outcome.usage or counts[0]
    return structs.replace(prompt, completion=output.completion, reasoning=output.reasoning)
