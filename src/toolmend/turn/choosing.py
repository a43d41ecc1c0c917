"""Chooses each form of one request, from the facts, the probes and the server's errors."""

from collections.abc import Callable
from typing import TypeVar

from toolmend.fit.calibration.probes import SETTING
from toolmend.fit.fitted import Fitted, Unfittable
from toolmend.fit.remedies import (
    HARMLESS,
    NO_USAGE_OPTION,
    Remedy,
    is_about_one_value,
    is_clients_mistake,
    is_refusal,
    may_be_passing,
    named_in,
    scope_of,
    scope_of_guess,
)
from toolmend.fit.rewrites.table import AS_IT_CAME, VIA_CHAT, FitPlan, Rewrite
from toolmend.fit.search import FormSearch
from toolmend.turn.calibrating import Calibrated, Calibrator
from toolmend.turn.context import TurnContext
from toolmend.turn.destination import Destination
from toolmend.turn.knowledge import (
    MOST_CONVERSATIONS,
    SIGHTINGS_TO_RELY_ON,
    Fact,
    remember,
)
from toolmend.turn.policy import FitMode
from toolmend.turn.probing import ModelChanged, Prober, ProbingStopped
from toolmend.turn.record import Grounds, ProbesRefused
from toolmend.turn.steps import Refused, Steps, work
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.chat.content import only
from toolmend.wire.codec import ApiName
from toolmend.wire.registry import APIS

T = TypeVar("T")

MOST_REQUESTS = 6  # for one request, with the probes that repeat what is known
# A refusal comes at once. An unexplained failure that took longer came from running the model.
_LONGEST_REFUSAL = 2  # seconds
_OF_A_LIMIT = (Cause.OUTPUT_LIMIT, Cause.CONTEXT_OVERFLOW)


class FormChooser:
    """Its generators raise Unfittable."""

    def __init__(
        self,
        turn: TurnContext,
        to: Destination,
        search: FormSearch,
        earlier: "FormChooser | None",
    ) -> None:
        """`earlier` chose this turn's last attempt, if this is a retry."""
        self._turn = turn
        self._to = to
        self._mode, self._notes = to.policy.mode, to.notes
        self._search = search
        self._prober = Prober(to, search.forms.request, turn.knowledge.clock)
        search.forms.is_for_ollama = to.notes.is_ollama
        self._calibrated: Calibrated | None = None
        self._sends = 0
        self._has_repeated = False
        self._on_test: list[Remedy] = []  # facts that are left out, to see if they still hold
        self._unproven: list[Remedy] = []  # guesses that have worked, but too seldom
        self._is_retry = earlier is not None
        if earlier:
            search.known = earlier._search.remedies
        else:
            self._recall()

    @property
    def grounds(self) -> Grounds:
        search = self._search
        left_out = (*self._on_test, *self._unproven)
        return Grounds(
            known=() if self._is_retry else tuple(search.known),
            found=tuple(search.found),
            left_out=tuple(remedy for remedy in left_out if remedy not in search.found),
            conversation=search.traits.conversation,
        )

    def first(self) -> Steps[Fitted]:
        search = self._search
        if self._to.window:
            yield from self._to.window.choose(search)
            self._prober.request = search.forms.for_probes
        has_options = self._to.policy.forced(search.forms.api)
        # Recovery's own rewrites are calibrated only for a model that has needed fitting before.
        is_fitted = search.is_fitted and (has_options or search.known)
        if self._mode is FitMode.ALWAYS or is_fitted:
            yield from self.calibrate()
        form = yield from self._work(search.next_form)
        assert form  # since none has been sent
        return form

    def unfitted(self) -> Steps[Fitted]:
        return (yield from self._work(self._search.forms.form, AS_IT_CAME))

    def after(self, sent: Fitted, refused: Refused) -> Steps[Fitted | None]:
        """The form to send next. It is `sent` itself if the failure may have been a passing one."""
        search = self._search
        self._sends += 1
        search.count_as_sent(sent)
        self._prober.be_brief(refused.error)
        form = yield from self._remedied(sent, refused)
        is_worth_it = is_refusal(refused.error) and not self._has_failed_to_answer(refused)
        if form is None and search.owes_original and is_worth_it:
            self._on_test += search.known
            form = yield from self._work(search.original)
        return form

    @property
    def _requests_left(self) -> int:
        return MOST_REQUESTS - self._sends - self._prober.repeats - self._search.owes_original

    def _recall(self) -> None:
        traits, now = self._search.traits, self._turn.knowledge.clock()
        for remedy, fact in self._notes.facts.items():
            if not (remedy.scope and remedy.scope.covers(traits)):
                continue
            if remedy.is_guess and not _is_proven(fact, traits.conversation):
                self._unproven.append(remedy)
            # One at a time, or a fact that still holds would hide one that does not.
            elif fact.trust.is_doubted or (
                not self._on_test and fact.trust.is_due(now, is_first_turn=traits.is_first_turn)
            ):
                self._on_test.append(remedy)
            else:
                self._search.known.append(remedy)

    def _remedied(self, sent: Fitted, refused: Refused) -> Steps[Fitted | None]:
        search, error = self._search, refused.error
        if self._requests_left <= 0 or is_clients_mistake(error, search.forms.chat):
            return None
        if form := (yield from self._with_tested_facts()):
            return form
        if form := (yield from self._without_usage_option(error)):
            return form
        if form := (yield from self._without_own_limit(sent, error)):
            return form
        if not is_refusal(error):
            return None
        is_off_route = error.cause is Cause.UNKNOWN_ROUTE and sent.api is ApiName.CHAT
        if self._mode is FitMode.OFF or is_off_route:
            return None
        if search.forms.needs_stored_state:
            raise Unfittable("stored-state")
        if may_be_passing(error) and not self._has_repeated:
            self._has_repeated = True
            if refused.seconds > _LONGEST_REFUSAL or not (yield from self._may_be_the_form(sent)):
                return None
            if self._prober.runs_model(search.forms.route(AS_IT_CAME)) and self._requests_left > 0:
                return sent
        yield from self._work(search.leave_route, error)
        return (yield from self._explained(error)) or (yield from self._guessed(error))

    def _with_tested_facts(self) -> Steps[Fitted | None]:
        if not self._on_test:
            return None
        self._search.found += self._on_test
        self._on_test = []
        if self._search.is_fitted:
            yield from self.calibrate()
        return (yield from self._work(self._search.next_form))

    def _without_usage_option(self, error: ServerError) -> Steps[Fitted | None]:
        search = self._search
        is_named = not named_in(error).isdisjoint(("stream_options", "include_usage"))
        if not (search.forms.asks_for_usage and (is_named or self._mode is FitMode.OFF)):
            return None
        scope = search.traits.with_values(("stream", "stream_options"))
        remedy = Remedy(NO_USAGE_OPTION, scope, is_guess=not is_named)
        return (yield from self._work(search.next_form, remedy))

    def _without_own_limit(self, sent: Fitted, error: ServerError) -> Steps[Fitted | None]:
        is_named = error.cause in _OF_A_LIMIT or "max_tokens" in named_in(error)
        may_be_it = error.cause is Cause.OTHER and not may_be_passing(error)
        if not (sent.has_own_limit and (is_named or may_be_it)):
            return None
        traits = self._search.traits
        cure = FitPlan.of(Rewrite.OUTPUT_LIMIT)
        if is_named:
            remedy = Remedy(cure, scope_of(Cause.OUTPUT_LIMIT, traits))
        else:
            remedy = Remedy(cure, scope_of_guess(cure, traits), is_guess=True)
        return (yield from self._work(self._search.next_form, remedy))

    def _may_be_the_form(self, sent: Fitted) -> Steps[bool]:
        """After an unexplained failure: whether the server is well, and the form may be to blame.

        Where prompts can be rendered, one that renders was not refused: the reply was at fault.
        """
        prober, search = self._prober, self._search
        api = search.forms.route(search.basis)
        try:
            yield from prober.check_health(api)
            if sent.api is api and not prober.runs_model(api):
                chat = yield from self._work(search.last_as_chat)
                probe = only(APIS[api].from_chat(chat), "messages", "tools", "tool_choice")
                prober.repeats += 1
                return isinstance((yield from prober.ask(api, probe, len(sent.body))), ServerError)
        except ProbingStopped as stopped:
            self._calibrated = Calibrated(stopped=stopped.with_traceback(None))
            return False
        return True

    def _has_failed_to_answer(self, refused: Refused) -> bool:
        """Whether one more request would only make the client wait."""
        is_in_trouble = bool(self._calibrated and self._calibrated.stopped)
        is_slow = refused.seconds > _LONGEST_REFUSAL
        return may_be_passing(refused.error) and (is_in_trouble or is_slow)

    def _explained(self, error: ServerError) -> Steps[Fitted | None]:
        search, before = self._search, self._search.calibrated
        was_calibrated = self._calibrated is not None
        by_words = yield from self._work(search.by_words, error)
        # If the words change the whole prompt, the probes have to be written that way too.
        calibrated = yield from self.calibrate(*by_words[:1])
        by_probes = []
        if calibrated.refused and (search.calibrated != before or not was_calibrated):
            scope = search.traits.with_features(*SETTING, *calibrated.refused)
            by_probes.append(Remedy(HARMLESS, scope))
        if self._requests_left <= 0 or (self._requests_left == 1 and not by_words):
            return None
        return (yield from self._work(search.explained_form, by_probes, by_words))

    def _guessed(self, error: ServerError) -> Steps[Fitted | None]:
        if (yield from self._has_model_changed(error)):
            return (
                (yield from self._work(self._search.next_form))
                or (yield from self._explained(error))
                or (yield from self._guessed(error))
            )
        if self._requests_left <= 0:
            return None
        return (
            yield from self._work(
                self._search.guessed_form,
                error,
                self._unproven,
                probed=bool(self._calibrated and self._calibrated.is_complete),
                is_last=self._requests_left == 1,
            )
        )

    def _has_model_changed(self, error: ServerError) -> Steps[bool]:
        """The findings say that this form is fine. If the model is another now, begin anew."""
        search, prober, calibrated = self._search, self._prober, self._calibrated
        conversation, unexplained = search.traits.conversation, self._notes.unexplained
        is_first_time = conversation not in unexplained
        remember(unexplained, conversation, None, MOST_CONVERSATIONS)
        if not (calibrated and calibrated.is_complete and is_first_time) or prober.is_verified:
            return False
        api = search.forms.route(search.basis)
        # A probe that runs the model costs other clients their cache, so it needs a better reason.
        is_suspect = error.cause is not Cause.OTHER or bool(search.plan)
        if is_about_one_value(error) or (prober.runs_model(api) and not is_suspect):
            return False
        try:
            yield from self._calibrator().verify(api, search.basis | search.calibrated)
        except ProbingStopped:
            unexplained.pop(conversation, None)
            prober.is_verified = True  # as far as it can be in this turn
        except ModelChanged:
            self._start_over()
            if self._mode is FitMode.ALWAYS or search.is_fitted:
                yield from self.calibrate()
            return True
        return False

    def calibrate(self, *planned: Remedy) -> Steps[Calibrated]:
        search, forms = self._search, self._search.forms
        if self._mode is FitMode.OFF:
            return Calibrated()
        if self._calibrated and self._calibrated.stopped:
            return self._calibrated
        basis = search.basis_with(*planned)
        own_api = forms.api if forms.translates and not basis else None
        if own_api and forms.needs_stored_state:
            raise Unfittable("stored-state")
        basis = VIA_CHAT if own_api else basis
        try:
            calibrated = yield from self._calibrator().calibrate(forms.route(basis), basis, own_api)
        except ModelChanged:
            self._start_over()
            if self._mode is FitMode.ALWAYS or search.is_fitted or self._sends:
                return (yield from self.calibrate(*planned))
            return Calibrated()
        if calibrated.stopped and calibrated.stopped.is_refusal:
            self._turn.record.add(ProbesRefused(self._notes.key, calibrated.stopped.api))
        self._calibrated, search.calibrated = calibrated, calibrated.plan
        forms.is_for_ollama = self._notes.is_ollama
        return calibrated

    def _start_over(self) -> None:
        notes, search = self._notes, self._search
        if notes.template is self._prober.template:
            notes.start_over(self._turn.knowledge.clock())
        search.known, search.calibrated = [], AS_IT_CAME
        self._on_test, self._unproven, self._calibrated = [], [], None
        self._prober = self._prober.anew()
        self._sends = min(self._sends, 1)

    def _calibrator(self) -> Calibrator:
        now = self._turn.knowledge.clock()
        return Calibrator(self._prober, self._notes, self._search.traits, now)

    def _work(self, function: Callable[..., T], *args: object, **named: object) -> Steps[T]:
        return work(self._search.traits.size, function, *args, **named)


def _is_proven(guess: Fact, conversation: bytes) -> bool:
    """What one conversation needs may be due to its own text, so it counts for no other."""
    return guess.sightings >= SIGHTINGS_TO_RELY_ON and guess.conversation in (None, conversation)
