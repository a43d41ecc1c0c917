"""The policy for failed attempts: ask again in a way that suits the cause, then escalate."""

from dataclasses import dataclass, replace

from toolmend.fit.fitted import NO_AMENDMENTS, Amendments
from toolmend.proxy.attempt import Attempt
from toolmend.proxy.compute import UNKNOWN_WORKLOAD, Workload, compute
from toolmend.proxy.models import ModelNotes
from toolmend.proxy.services import Services
from toolmend.repair.verdict import CONTENT
from toolmend.reply.failures import FailedAttempt, FailureCause, failure_of, parser_failure
from toolmend.wire.causes import Cause
from toolmend.wire.events import Usage
from toolmend.wire.requests import ClientRequest

# The ways round a server's parser, and how often in a row one must work before turns start with it.
WHOLE, PROMPT_TOOLS = "whole", "prompt-tools"
_WINS_TO_START_WITH = 2
_LASTING_ERRORS = (Cause.CONTEXT_OVERFLOW, Cause.AUTHENTICATION, Cause.MODEL_MISSING)
_OF_THE_PARSER = (FailureCause.SWALLOWED, FailureCause.GARBLED, FailureCause.PARSER_ERROR)


@dataclass(frozen=True, slots=True)
class Approach:
    amendments: Amendments = NO_AMENDMENTS
    is_escalation: bool = False


PLAIN_APPROACH = Approach()


class Recovery:
    """For one request. It only says what to send next."""

    def __init__(
        self, services: Services, api: str, request: ClientRequest, notes: ModelNotes
    ) -> None:
        self.recovered: Attempt | None = None
        self.usage: Usage | None = None  # of all attempts
        self._settings, self._reporter = services.settings, services.reporter
        self._api = api
        self._request = request
        self._detours = notes.detours
        self._failures: list[FailedAttempt] = []
        self._takes_answer = False  # in place of calls
        self._retries = 0
        self._last = PLAIN_APPROACH
        self._new_detour: str | None = None

    def first(self) -> Approach:
        known = {name for name, wins in self._detours.items() if wins >= _WINS_TO_START_WITH}
        whole = WHOLE in known and self._request.streamed
        self._last = self._approach(whole=whole, prompt_tools=PROMPT_TOOLS in known)
        return self._last

    async def next(self, attempt: Attempt) -> Approach | None:
        """What to send after this attempt. With None, `recovered` says which reply stands."""
        if attempt.outcome and attempt.outcome.usage:
            self.usage = (self.usage or Usage()) + attempt.outcome.usage
        failure = await self._judge(attempt)
        if failure:
            self._reporter.failed_attempt(self._api, failure.cause)
        if not self._failures:
            if failure is None or (attempt.outcome and not attempt.outcome.is_replaceable):
                self._note_success(attempt)
                return None
            self._takes_answer = _answer_would_do(failure, attempt)
        elif failure is None and self._is_final(attempt):
            return self._end()
        self._failures.append(failure or self._failures[-1])
        if self._last.is_escalation:
            return self._end()
        is_hopeless = attempt.refusal is not None and attempt.refusal.cause in _LASTING_ERRORS
        if self._retries < self._settings.retries and not is_hopeless:
            return self._retry(attempt, is_new_failure=failure is not None)
        return self._escalate() if self._settings.escalates else self._end()

    async def _judge(self, attempt: Attempt) -> FailedAttempt | None:
        if attempt.refusal:
            return parser_failure(attempt.refusal, self._request)
        if attempt.outcome is None:
            return None
        options = self._settings.repair_options
        # A client's schema can make even short arguments slow to check.
        size = UNKNOWN_WORKLOAD if attempt.outcome.choice.calls else Workload(attempt.outcome.size)
        return await compute(size, failure_of, attempt.outcome, options)

    def _is_final(self, attempt: Attempt) -> bool:
        """For a later attempt that has not failed in any way that is known."""
        outcome = attempt.outcome
        if outcome is None or not (outcome.is_complete and outcome.is_replaceable):
            return False
        if outcome.choice.calls or (
            self._takes_answer and outcome.choice.kept_text(CONTENT).strip()
        ):
            self.recovered = attempt
            return True
        # It was asked whether it meant a call, or there may never have been one.
        return self._failures[0].cause in (FailureCause.CALL_IN_PROSE, FailureCause.SWALLOWED)

    def _retry(self, attempt: Attempt, *, is_new_failure: bool) -> Approach:
        self._retries += 1
        self._reporter.retry(self._retries, self._failures[-1].cause)
        if is_new_failure:
            self._last = Approach(self._amended(self._failures[-1], attempt))
        return self._last

    def _amended(self, failure: FailedAttempt, attempt: Attempt) -> Amendments:
        cause = failure.cause
        last = replace(self._last.amendments, note=failure.note, said=failure.said)
        if cause in (FailureCause.SWALLOWED, FailureCause.GARBLED) and attempt.form.streamed:
            self._new_detour = WHOLE
            return replace(last, whole=True, want_usage=False)
        if cause is FailureCause.SWALLOWED and not attempt.form.tools_in_prompt:
            self._new_detour = PROMPT_TOOLS
            return replace(last, prompt_tools=True)
        # A token count alone never shows that the model meant to call.
        is_repeat = any(earlier.cause in _OF_THE_PARSER for earlier in self._failures[:-1])
        must_call = self._request.forces_call or failure.began_call
        if cause is FailureCause.NO_CALL or (cause in _OF_THE_PARSER and is_repeat and must_call):
            self._new_detour = None
            return replace(last, force_call=True)
        return last

    def _escalate(self) -> Approach:
        cause = self._failures[-1].cause
        self._reporter.escalation(cause)
        whole = cause in (FailureCause.SWALLOWED, FailureCause.GARBLED) and self._request.streamed
        amendments = self._approach(whole=whole).amendments
        self._last = Approach(replace(amendments, model=self._settings.escalate_model), True)
        self._new_detour = None
        return self._last

    def _approach(self, *, whole: bool, prompt_tools: bool = False) -> Approach:
        lacks_usage = self._request.streamed and not (whole or self._request.wants_usage)
        return Approach(Amendments(whole=whole, prompt_tools=prompt_tools, want_usage=lacks_usage))

    def _note_success(self, attempt: Attempt) -> None:
        """A call that comes through the parser breaks a detour's row of wins."""
        if attempt.outcome and attempt.outcome.choice.structured:
            if attempt.form.streamed:
                self._detours.pop(WHOLE, None)
            if not attempt.form.tools_in_prompt:
                self._detours.pop(PROMPT_TOOLS, None)

    def _end(self) -> Approach | None:
        self._reporter.recovery(worked=self.recovered is not None)
        has_calls = (
            self.recovered and self.recovered.outcome and self.recovered.outcome.choice.calls
        )
        if has_calls and self._new_detour:
            self._detours[self._new_detour] = self._detours.get(self._new_detour, 0) + 1
        elif not self.recovered and self._failures[0].cause in _OF_THE_PARSER:
            self._detours.clear()
        return None


def _answer_would_do(failure: FailedAttempt, first: Attempt) -> bool:
    """A plain answer is better than nothing or an error, but cannot stand in for calls."""
    if first.outcome and first.outcome.choice.structured:
        return False
    if failure.cause is FailureCause.SWALLOWED and first.outcome:
        return not first.outcome.choice.kept_text(CONTENT).strip()
    return failure.cause in (FailureCause.EMPTY, FailureCause.PARSER_ERROR, FailureCause.GARBLED)
