"""The forms of one request that have been tried, and the remedies that make up the next."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from operator import or_

from toolmend.fit.features import Feature
from toolmend.fit.fitted import Fitted, WindowRequest
from toolmend.fit.forms import RequestForms
from toolmend.fit.remedies import (
    HARMLESS,
    LAST_RESORT,
    NO_USAGE_OPTION,
    Remedy,
    explained,
    guesses,
    is_about_one_value,
    scope_of_guess,
)
from toolmend.fit.rewrites.table import AS_IT_CAME, PROMPT_TOOLS, VIA_CHAT, FitPlan, Rewrite
from toolmend.fit.traits import EVERY_REQUEST, RequestTraits
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import Object

_TOOL_FEATURES = {Feature.TOOLS, Feature.CALLS, Feature.RESULT_WITHOUT_CALL}


class FormSearch:
    """A form is made of what is forced, the remedies' cures, and what calibration found.

    The methods that give a form count it as sent, and give None in place of one that was.
    """

    def __init__(self, forms: RequestForms, forced: FitPlan) -> None:
        """`forced` is what options or recovery ask for, whatever the server would take."""
        self.forms = forms
        self.traits = RequestTraits(forms)
        if Rewrite.VIA_CHAT not in forced and self.traits.features.isdisjoint(_TOOL_FEATURES):
            forced = AS_IT_CAME
        self.forced = forced | VIA_CHAT if forced and forms.translates else forced
        self.known: list[Remedy] = []  # from earlier requests
        self.found: list[Remedy] = []  # after this request's own refusals
        self.calibrated = AS_IT_CAME
        self._tried: list[Fitted] = []

    @property
    def remedies(self) -> list[Remedy]:
        return self.known + self.found

    @property
    def is_fitted(self) -> bool:
        """Whether the client's request is changed for any reason but calibration."""
        plan = self._with_route(self.forced | _cures(self.remedies))
        return bool(plan) and not (plan == NO_USAGE_OPTION and self.forms.asks_for_usage)

    @property
    def plan(self) -> FitPlan:
        return self._plan()

    @property
    def basis(self) -> FitPlan:
        return self.basis_with()

    def basis_with(self, *more: Remedy) -> FitPlan:
        """The rewrites that change the whole prompt, under which the rest is calibrated."""
        certain = _cures(remedy for remedy in (*self.remedies, *more) if not remedy.is_guess)
        basis = self.forced | (PROMPT_TOOLS if Rewrite.PROMPT_TOOLS in certain else AS_IT_CAME)
        if Rewrite.VIA_CHAT in _cures(self.remedies):
            basis |= VIA_CHAT
        return self._with_route(basis)

    @property
    def owes_original(self) -> bool:
        """If nothing helps, the client must get what it would have got without fitting."""
        # In Ollama's default window it would be cut, and cost every client its cache.
        return not (self.forced or self.forms.window) and all(form.rewrites for form in self._tried)

    def ask_for(self, window: WindowRequest) -> None:
        self.forms.window = window
        if self.forms.translates:
            self.forced |= VIA_CHAT

    def count_as_sent(self, form: Fitted) -> None:
        """For a first form that was sent before the request was read."""
        if not self._tried:
            self._tried.append(form)

    def next_form(self, *more: Remedy) -> Fitted | None:
        """`more` is kept only if it makes a new form."""
        form = self.forms.form(self._plan(*more))
        if any((form.api, form.body) == (sent.api, sent.body) for sent in self._tried):
            return None
        self.found += more
        self._tried.append(form)
        return form

    def original(self) -> Fitted | None:
        self.known, self.found, self.calibrated = [], [], AS_IT_CAME
        return self.next_form()

    def last_as_chat(self) -> Object:
        return self.forms.rewritten(self._plan())[0]

    def leave_route(self, error: ServerError) -> None:
        """Messages and Responses are rewritten only as Chat. Ollama's route is left if missing."""
        if self._tried[-1].api is ApiName.CHAT or self.forms.window:
            return
        if error.cause is Cause.UNKNOWN_ROUTE:
            self.found.append(Remedy(VIA_CHAT | HARMLESS, EVERY_REQUEST))
        elif self.forms.translates:
            scope = self.traits.alike()
            if named := next(iter(self.by_words(error)), None):
                scope &= named.scope or EVERY_REQUEST
            is_guess = error.cause is Cause.OTHER and not named
            kept_for = None if is_about_one_value(error) else scope
            self.found.append(Remedy(VIA_CHAT | HARMLESS, kept_for, is_guess))

    def explained_form(self, by_probes: list[Remedy], by_words: list[Remedy]) -> Fitted | None:
        """With what the probes explain, and the first thing that the error's words do."""
        for remedy in by_words:
            # A remedy that changes nothing must not get the credit for the others.
            if self._changes_anything(remedy, by_probes) and (
                form := self.next_form(*by_probes, remedy)
            ):
                return form
        is_explained = by_probes or self._tried[-1].api is not self.forms.route(self.plan)
        return self.next_form(*by_probes) if is_explained else None

    def guessed_form(
        self, error: ServerError, earlier: list[Remedy], *, probed: bool, is_last: bool
    ) -> Fitted | None:
        """`earlier` are guesses that have worked before, and so come first."""
        for remedy in earlier:
            if remedy not in self.found and (form := self.next_form(remedy)):
                return form
        cures = list(guesses(error, probed=probed))
        for cure in [cures[0] | LAST_RESORT] if is_last else [AS_IT_CAME, *cures]:
            if form := self._with_guess(cure | HARMLESS, error):
                return form
        return None

    def _with_guess(self, cure: FitPlan, error: ServerError) -> Fitted | None:
        """A request has one guess, which grows, since it is not known which part of it helps."""
        before = self.found
        earlier = [remedy for remedy in before if remedy.is_guess]
        cure |= _cures(earlier)
        is_kept = not is_about_one_value(error) and all(remedy.scope for remedy in earlier)
        scope = scope_of_guess(cure, self.traits) if is_kept else None
        self.found = [remedy for remedy in before if not remedy.is_guess]
        if (form := self.next_form(Remedy(cure, scope, is_guess=True))) is None:
            self.found = before
        return form

    def by_words(self, error: ServerError) -> list[Remedy]:
        added_format = self._tried[-1].held_to_schema
        remedies = explained(error, self.last_as_chat(), self.traits, added_format=added_format)
        return [replace(remedy, cure=remedy.cure | HARMLESS) for remedy in remedies]

    def _changes_anything(self, remedy: Remedy, others: list[Remedy]) -> bool:
        without = self._plan(*others) | HARMLESS
        return self.forms.rewritten(without | remedy.cure)[0] != self.forms.rewritten(without)[0]

    def _plan(self, *more: Remedy) -> FitPlan:
        return self._with_route(self.forced | _cures([*self.remedies, *more]) | self.calibrated)

    def _with_route(self, plan: FitPlan) -> FitPlan:
        """What was found on the Chat route says nothing of a request that stays on its own."""
        return AS_IT_CAME if self.forms.translates and Rewrite.VIA_CHAT not in plan else plan


def _cures(remedies: Iterable[Remedy]) -> FitPlan:
    return reduce(or_, (remedy.cure for remedy in remedies), AS_IT_CAME)
