"""The forms of one request that have been tried, and the choice of the next."""

from toolmend.fit.draft import Draft
from toolmend.fit.fitted import Fitted, Unfittable
from toolmend.fit.remedies import HARMLESS, LAST_RESORT, MOST_RESENDS, first_remedy, remedies
from toolmend.fit.rewrites import AS_IT_CAME, Plan, Rewrite
from toolmend.wire.causes import Cause, ServerError

_VIA_CHAT = Plan.of(Rewrite.VIA_CHAT)
# Causes whose remedy holds for every request of a shape, whatever its tools are.
_GENERAL_CAUSES = (Cause.NO_TOOL_SUPPORT, Cause.TOOL_CHOICE_REFUSED)
_FOR_ODD_TOOLS = {Rewrite.BASIC_SCHEMAS, Rewrite.PROMPT_TOOLS, Rewrite.HISTORY_AS_TEXT}


class FormSearch:
    def __init__(self, draft: Draft, forced: Plan) -> None:
        """`forced` is what options or recovery ask for, whatever the server takes."""
        self.draft = draft
        if forced and not draft.form(forced).rewrites[draft.translates :]:
            forced = forced if Rewrite.VIA_CHAT in forced else AS_IT_CAME
        self.forced = forced | _VIA_CHAT if forced and draft.translates else forced
        self.plan = AS_IT_CAME
        self.probed = False
        # What the forms so far say about remembering the last one.
        self.suits_only_its_tools = False
        self.may_be_luck = False
        self.is_repeatable = True
        self._form: Fitted | None = None
        self._adopted = AS_IT_CAME
        self._tried: set[tuple[str, int]] = set()
        self._tried_as_it_came = False

    @property
    def is_rewritten(self) -> bool:
        """Whether the last form went through the Chat form."""
        return bool(self.plan) or not self.draft.translates

    @property
    def plan_after_refusal(self) -> Plan:
        return self.plan | _VIA_CHAT if self.draft.translates else self.plan

    def start(self, plan: Plan) -> Fitted:
        form = self.draft.form(plan)
        self._take(plan, form)
        return form

    def restart(self, plan: Plan) -> Fitted | None:
        """Leaves a remembered plan. Gives nothing if the new one has been refused too."""
        form = self._untried(plan)
        self.plan = plan
        return form

    def adopt(self, cures: Plan) -> None:
        """These go with the next form."""
        self._adopted = cures

    def can_go_on(self, error: ServerError) -> bool:
        if self.draft.needs_stored_state:
            raise Unfittable("stored-state")
        # Every form that is left would go to the same route.
        no_route = error.cause is Cause.UNKNOWN_ROUTE and self.is_rewritten
        return self._resends_left > 0 and not (no_route and not self._owes_original)

    def after(self, error: ServerError) -> Fitted | None:
        no_route = error.cause is Cause.UNKNOWN_ROUTE and self.is_rewritten
        left = 0 if no_route else self._resends_left - self._owes_original
        form = self._remedied(error, is_last=left == 1) if left > 0 else None
        if form is None and self._owes_original:
            self.suits_only_its_tools = True
            return self._untried(AS_IT_CAME)
        return form

    @property
    def _resends_left(self) -> int:
        return MOST_RESENDS + 1 - len(self._tried)

    @property
    def _owes_original(self) -> bool:
        """If nothing helps, the client must get what it would have got without fitting."""
        return not self._tried_as_it_came and not self.forced

    def _remedied(self, error: ServerError, *, is_last: bool) -> Fitted | None:
        chat, earlier = self.draft.chat, self.plan
        plan = earlier | self._adopted | HARMLESS
        if not is_last and (form := self._untried(plan | first_remedy(error, chat))):
            # Only a probe's verdict explains an error that gives no cause.
            self.may_be_luck |= _may_pass(error) and not self._has_cures(form)
            return form
        held = bool(self._form and self._form.held_to_schema)
        steps = remedies(error, chat, probed=self.probed, held=held)
        for step in [LAST_RESORT | next(steps)] if is_last else steps:
            if form := self._untried(plan | step):
                self._weigh(error, {Rewrite(n) for n in form.rewrites if n in step} - plan.rewrites)
                return form
        return None

    def _has_cures(self, form: Fitted) -> bool:
        return any(name in self._adopted for name in form.rewrites)

    def _weigh(self, error: ServerError, added: set[Rewrite]) -> None:
        self.may_be_luck |= _may_pass(error)
        if added & _FOR_ODD_TOOLS and error.cause not in _GENERAL_CAUSES:
            self.suits_only_its_tools = True
        # One bad image or character says nothing about the next request's.
        one_image = Rewrite.IMAGES in added and error.cause is not Cause.CONTENT_REFUSED
        if one_image or Rewrite.SURROGATES in added:
            self.is_repeatable = False

    def _untried(self, plan: Plan) -> Fitted | None:
        form = self.draft.form(plan)
        if (form.api, hash(form.body)) in self._tried:
            return None
        self._take(plan, form)
        return form

    def _take(self, plan: Plan, form: Fitted) -> None:
        self.plan, self._form = plan, form
        self._tried.add((form.api, hash(form.body)))
        self._tried_as_it_came |= not form.rewrites


def _may_pass(error: ServerError) -> bool:
    return error.cause is Cause.OTHER and error.status in (200, 500)
