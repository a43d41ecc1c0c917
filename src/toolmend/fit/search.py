"""The forms of one request that have been tried, and the choice of the next."""

from toolmend.fit.features import Feature
from toolmend.fit.fitted import Fitted
from toolmend.fit.forms import RequestForms
from toolmend.fit.remedies import (
    HARMLESS,
    LAST_RESORT,
    MOST_RESENDS,
    first_remedy,
    may_be_passing,
    remedies,
)
from toolmend.fit.rewrites.table import AS_IT_CAME, VIA_CHAT, FitPlan, Rewrite
from toolmend.fit.shapes import shape_of
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.codec import ApiName

_TOOL_FEATURES = {Feature.TOOLS, Feature.CALLS, Feature.RESULT_WITHOUT_CALL}
# Causes whose remedy holds for every request of a shape, whatever its tools are.
_GENERAL_CAUSES = (Cause.NO_TOOL_SUPPORT, Cause.TOOL_CHOICE_REFUSED)
_STRONG_REWRITES = {Rewrite.BASIC_SCHEMAS, Rewrite.PROMPT_TOOLS, Rewrite.HISTORY_AS_TEXT}


class FormSearch:
    def __init__(self, forms: RequestForms, forced: FitPlan) -> None:
        """`forced` is what options or recovery ask for, whatever the server would take."""
        self.forms = forms
        self.shape = shape_of(forms, forced)
        if Rewrite.VIA_CHAT not in forced and self.shape.features.isdisjoint(_TOOL_FEATURES):
            forced = AS_IT_CAME
        self.forced = forced | VIA_CHAT if forced and forms.translates else forced
        self.plan = AS_IT_CAME  # of the last form
        self._tried: list[Fitted] = []
        # How far the last form may be trusted for other requests.
        self.suits_only_these_tools = False
        self.suits_only_this_request = False
        self.may_be_luck = False

    def untried(self, plan: FitPlan) -> Fitted | None:
        """The form under `plan`, which now counts as sent, unless it was sent before."""
        form = self.forms.form(plan)
        if any((form.api, form.body) == (sent.api, sent.body) for sent in self._tried):
            return None
        self.plan = plan
        self._tried.append(form)
        return form

    def basis(self, error: ServerError) -> FitPlan:
        """What every further form is built on."""
        leaves_api = self.forms.translates or error.cause is Cause.UNKNOWN_ROUTE
        return self.plan | VIA_CHAT if leaves_api and self.forms.api != ApiName.CHAT else self.plan

    def remedies_left(self, error: ServerError) -> int:
        if error.cause is Cause.UNKNOWN_ROUTE and self._tried[-1].api == ApiName.CHAT:
            return 0
        return MOST_RESENDS + 1 - len(self._tried) - self._owes_original

    def remedied(self, error: ServerError, plan: FitPlan, *, probed: bool) -> Fitted | None:
        """The next form after `error`. `plan` is the basis, with what calibration added."""
        chat, is_last = self.forms.chat, self.remedies_left(error) == 1
        cures = plan.rewrites - self.plan.rewrites
        plan |= HARMLESS
        if not is_last and (form := self.untried(plan | first_remedy(error, chat))):
            self.may_be_luck |= may_be_passing(error) and cures.isdisjoint(form.rewrites)
            return form
        held = self._tried[-1].held_to_schema
        steps = remedies(error, chat, probed=probed, held=held)
        for step in [next(steps) | LAST_RESORT] if is_last else steps:
            if form := self.untried(plan | step):
                self._weigh(error, (step.rewrites - plan.rewrites).intersection(form.rewrites))
                return form
        return None

    def original(self) -> Fitted | None:
        """If nothing helps, the client must get what it would have got without fitting."""
        if not self._owes_original:
            return None
        self.suits_only_these_tools = True
        return self.untried(AS_IT_CAME)

    @property
    def _owes_original(self) -> bool:
        return all(form.rewrites for form in self._tried) and not self.forced

    def _weigh(self, error: ServerError, added: frozenset[Rewrite]) -> None:
        self.may_be_luck |= may_be_passing(error)
        if added & _STRONG_REWRITES and error.cause not in _GENERAL_CAUSES:
            self.suits_only_these_tools = True
        # Remembered, these would cost every later request its images, or its own API.
        one_image = Rewrite.IMAGES in added and error.cause is not Cause.CONTENT_REFUSED
        if one_image or Rewrite.SURROGATES in added:
            self.suits_only_this_request = True
