"""Sends one request in one form after another, until the server takes it or nothing is left to try.

The first form is the request as it came, unless options, calibration or a fact say otherwise.
After a refusal the next form has, in this order:

1. the facts that were left out to test them;
2. what calibration and the error's words explain;
3. ever stronger guesses;
4. nothing at all, if the request has not yet gone as it came.

What is known of the model is only read here. `learning` changes it, once the turn is over.
"""

from toolmend.fit.fitted import (
    NO_AMENDMENTS,
    NOTHING_TO_FIT,
    Amendments,
    Fitted,
    Unfittable,
)
from toolmend.fit.forms import RequestForms, asking_for_usage
from toolmend.fit.lost_text import lost_text, may_have_lost_text
from toolmend.fit.remedies import is_refusal
from toolmend.fit.rewrites.table import FitPlan, Rewrite
from toolmend.fit.search import FormSearch
from toolmend.turn.choosing import FormChooser
from toolmend.turn.context import TurnContext
from toolmend.turn.destination import Destination
from toolmend.turn.policy import FitMode
from toolmend.turn.record import NO_GROUNDS, NotFitted, Reason, TextLost
from toolmend.turn.steps import Attempt, Lost, Refused, Steps, work
from toolmend.wire.causes import Cause, ServerError

_ONLY_USAGE = Amendments(want_usage=True)
# Looking for lost text decodes the request. This keeps it to a small share of the time.
_BYTES_CHECKED_PER_SECOND, _SECONDS_SAVED_UP = 50_000, 2


class Fitting:
    """For one turn and one server."""

    def __init__(self, turn: TurnContext, to: Destination) -> None:
        self.obstacle = ""  # why the request can only go as it came, if that is so
        self._turn = turn
        self._to = to
        self._chooser: FormChooser | None = None  # the last, whose remedies a retry needs too

    def ask(self, amendments: Amendments, reason: Reason, *, is_live: bool) -> Steps[Attempt]:
        """Gives the attempt that stands: an answer, or else the truest error."""
        attempts = []
        form, chooser = self._form_without_reading(amendments), None
        if form is None:
            form, chooser = yield from self._first_form(amendments)
        while form:
            grounds = chooser.grounds if chooser else NO_GROUNDS
            attempt = yield from self._turn.send(
                self._to.route, self._to.notes, form, reason, grounds, is_live=is_live
            )
            attempts.append(attempt)
            refused = attempt.result
            if not (isinstance(refused, Refused) and self._may_resend(attempt, refused)):
                break
            sent = form
            form, chooser = yield from self._next_form(amendments, chooser, sent, refused)
            reason = Reason.SAME_AGAIN if form is sent else Reason.REFUSED
        yield from self._look_for_lost_text(attempts[-1])
        return _truest(attempts)

    def _form_without_reading(self, amendments: Amendments) -> Fitted | None:
        """Most requests are never decoded."""
        came, policy = self._turn.came, self._to.policy
        needs_reading = policy.mode is FitMode.ALWAYS or self._to.notes.facts or self._chooser
        if needs_reading or policy.forced(came.api):
            return None
        if amendments == _ONLY_USAGE:
            return asking_for_usage(came)
        return came if amendments == NO_AMENDMENTS else None

    def _may_resend(self, attempt: Attempt, refused: Refused) -> bool:
        form, error = attempt.send.form, refused.error
        # Some servers count the output limit as part of the context.
        may_be_limit = form.has_own_limit and error.cause is Cause.CONTEXT_OVERFLOW
        if self.obstacle or not (is_refusal(error) or (may_be_limit and not _is_too_long(error))):
            return False
        if Rewrite.WINDOW in form.rewrites and error.cause is Cause.UNKNOWN_ROUTE:
            return False  # it is the window that has to be given up
        # What the proxy has added of its own accord must never be what the client fails on.
        has_additions = form.body is not self._turn.came.body
        return self._to.policy.mode is not FitMode.OFF or has_additions

    def _first_form(self, amendments: Amendments) -> Steps[tuple[Fitted, FormChooser | None]]:
        chooser = None
        try:
            chooser = yield from self._new_chooser(amendments)
            return (yield from chooser.first()), chooser
        except (Unfittable, RecursionError) as error:
            self._give_up(error)
        # Recovery's amendments still have to be made.
        return (yield from chooser.unfitted()) if chooser else self._turn.came, None

    def _next_form(
        self, amendments: Amendments, chooser: FormChooser | None, sent: Fitted, refused: Refused
    ) -> Steps[tuple[Fitted | None, FormChooser | None]]:
        try:
            chooser = chooser or (yield from self._new_chooser(amendments))
            return (yield from chooser.after(sent, refused)), chooser
        except (Unfittable, RecursionError) as error:
            self._give_up(error)
            return None, None

    def _new_chooser(self, amendments: Amendments) -> Steps[FormChooser]:
        came = self._turn.came
        forced = self._to.policy.forced(came.api) | _forced_by_recovery(amendments)
        search = yield from work(
            len(came.body), lambda: FormSearch(RequestForms(came, amendments), forced)
        )
        self._chooser = FormChooser(self._turn, self._to, search, self._chooser)
        return self._chooser

    def _give_up(self, error: Unfittable | RecursionError) -> None:
        reason = str(error) if isinstance(error, Unfittable) else "too-deep"
        if reason != self.obstacle and reason not in NOTHING_TO_FIT:
            self._turn.record.add(NotFitted(reason))
        self.obstacle = reason

    def _look_for_lost_text(self, attempt: Attempt) -> Steps[None]:
        sent, notes, outcome = attempt.send.form, self._to.notes, attempt.outcome
        tokens = outcome.usage.prompt if outcome and outcome.usage else 0
        if not tokens or not may_have_lost_text(sent, tokens):
            return
        if (now := self._turn.knowledge.clock()) < notes.next_check_for_lost_text:
            return
        start = max(notes.next_check_for_lost_text, now - _SECONDS_SAVED_UP)
        notes.next_check_for_lost_text = start + len(sent.body) / _BYTES_CHECKED_PER_SECOND
        try:
            caution = yield from work(len(sent.body), lost_text, sent, tokens)
        except (Unfittable, RecursionError):
            return
        if caution:
            self._turn.record.add(TextLost(notes.key, caution))


def _forced_by_recovery(wanted: Amendments) -> FitPlan:
    asked = {Rewrite.PROMPT_TOOLS: wanted.prompt_tools, Rewrite.CALL_SCHEMA: wanted.force_call}
    return FitPlan.of(*(rewrite for rewrite, is_asked in asked.items() if is_asked))


def _truest(attempts: list[Attempt]) -> Attempt:
    """After refusals, the error for the request as it came, unless its route is only missing."""
    last = attempts[-1]
    if len(attempts) == 1:
        return last
    has_failed = isinstance(last.result, Lost) or (last.error and is_refusal(last.error))
    if not has_failed:
        return last
    telling = [a for a in attempts if not (a.error and a.error.cause is Cause.UNKNOWN_ROUTE)]
    telling = telling or attempts
    return next((a for a in telling if a.error and not a.send.form.rewrites), telling[0])


def _is_too_long(error: ServerError) -> bool:
    """Whether the prompt alone is."""
    return bool(error.window_tokens and (error.prompt_tokens or 0) >= error.window_tokens)
