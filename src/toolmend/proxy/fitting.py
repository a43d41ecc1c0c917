"""Finds the form of one request that one server takes, and remembers it for the next."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from toolmend.fit.calibration.arrival import Calibration
from toolmend.fit.calibration.counting import one_token_body, read_count
from toolmend.fit.fitted import (
    NO_AMENDMENTS,
    NOTHING_TO_FIT,
    TRANSLATED,
    Amendments,
    Fitted,
    Unfittable,
)
from toolmend.fit.forms import RequestForms, asking_for_usage
from toolmend.fit.lost_text import may_fall_short, shortfall
from toolmend.fit.remedies import HARMLESS, is_about_one_value, is_refusal, may_be_passing
from toolmend.fit.rewrites.table import AS_IT_CAME, VIA_CHAT, FitPlan, Rewrite
from toolmend.fit.search import FormSearch
from toolmend.fit.shapes import features_under
from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.models import Lesson, ProbeCounts
from toolmend.proxy.probing import Prober, ProbingStopped, SendProbe
from toolmend.proxy.services import Services
from toolmend.proxy.settings import Settings
from toolmend.wire.causes import NEVER_RESENT, Cause, ServerError
from toolmend.wire.chat.content import only
from toolmend.wire.codec import ApiName

T = TypeVar("T")

_ONLY_USAGE = Amendments(want_usage=True)
_MODEL_MAY_CHANGE = (Cause.LOADING, Cause.MODEL_MISSING)
_BYTES_PER_TOKEN = 4  # for an estimate, when the server gives no count
# Looking for a shortfall decodes the request. This keeps it to a small share of the time.
_BYTES_CHECKED_PER_SECOND, _SECONDS_SAVED_UP = 50_000, 2


class Fitting:
    """One for each request and server. What can't be fitted goes as it came."""

    def __init__(
        self,
        services: Services,
        settings: Settings,
        server: str,
        request: Fitted,
        model: str,
        send_probe: SendProbe,
        amendments: Amendments = NO_AMENDMENTS,
    ) -> None:
        self._mode = "off" if settings.observe else settings.fit
        self._clock, self._reporter = services.models.clock, services.reporter
        self._notes = services.models.known(server, amendments.model or model)
        self._came = self._sent = request
        self._send_probe = send_probe
        self._amendments = amendments
        self._by_options = _forced_by_options(settings, request.api)
        self._search: FormSearch | None = None
        self._calibration: Calibration | None = None  # the last one
        self._recalled_with: ProbeCounts | None = None  # set while a remembered form is out
        self._outdated = False  # a remembered form was refused
        self._learns = False
        self._gave_up = False

    async def first(self) -> Fitted:
        if not self._by_options and not self._looks_first():
            if self._amendments == NO_AMENDMENTS:
                return self._came
            if self._amendments == _ONLY_USAGE and (form := asking_for_usage(self._came)):
                self._sent = form
                return form
        form = await self._guarded(self._first())
        if not form and self._search:  # the amendments still have to be made
            form = await self._guarded(self._work(self._search.untried, AS_IT_CAME), quietly=True)
        self._sent = form or self._came
        return self._sent

    async def after_refusal(self, error: ServerError) -> Fitted | None:
        """The next form to send, if the error is one that another form could avoid."""
        if error.cause in _MODEL_MAY_CHANGE:
            self._notes.forget()
        elif error.cause is Cause.PARSER_FAILED:
            self._learn()
        if self._mode == "off" or self._gave_up or not is_refusal(error):
            return None
        form = await self._guarded(self._next(error))
        self._sent = form or self._sent
        return form

    async def accepted(self, prompt_tokens: int | None) -> str | None:
        """The last form was answered. Gives a warning if much of it did not reach the model."""
        self._learn()
        sent, notes = self._sent, self._notes
        if not prompt_tokens or not may_fall_short(sent, prompt_tokens):
            return None
        if (now := self._clock()) < notes.next_shortfall_check:
            return None
        start = max(notes.next_shortfall_check, now - _SECONDS_SAVED_UP)
        notes.next_shortfall_check = start + len(sent.body) / _BYTES_CHECKED_PER_SECOND
        warning = await self._guarded(self._work(shortfall, sent, prompt_tokens), quietly=True)
        if warning and self._recalled_with:
            notes.doubt()
        return warning

    async def count_tokens(self) -> int | None:
        """For a request to count tokens: what its Chat form comes to on this server."""
        if self._mode == "off" and not self._by_options:
            return None
        return await self._guarded(self._count_tokens())

    def _looks_first(self) -> bool:
        return self._mode == "always" or (self._mode == "refused" and bool(self._notes.lessons))

    async def _begin(self) -> FormSearch:
        forced = self._by_options | _forced_by_recovery(self._amendments)
        self._search = await self._work(
            lambda: FormSearch(RequestForms(self._came, self._amendments), forced)
        )
        return self._search

    async def _first(self) -> Fitted | None:
        search = await self._begin()
        if self._mode != "off" and (lesson := self._notes.recall(search.shape)):
            self._recalled_with = self._notes.probes
            return await self._work(search.untried, lesson.plan)
        return await self._work(search.untried, await self._opening_plan(search))

    async def _opening_plan(self, search: FormSearch) -> FitPlan:
        wanted = self._amendments
        # Recovery gives a request a new shape, which needs what the old one needed.
        recovers = wanted.prompt_tools or wanted.force_call or wanted.whole or wanted.note
        is_fitted = (self._by_options and search.forced) or (recovers and self._notes.lessons)
        if self._mode == "always" or (self._mode == "refused" and is_fitted):
            return await self._calibrated(search, search.forced)
        return search.forced

    async def _next(self, error: ServerError) -> Fitted | None:
        if (search := self._search) is None:
            search = await self._begin()
            await self._work(search.untried, AS_IT_CAME)
        may_be_outdated = self._recalled_with and not is_about_one_value(error)
        if may_be_outdated and (form := await self._start_afresh(search)):
            return form
        if search.forms.needs_stored_state:
            raise Unfittable("stored-state")
        if search.remedies_left(error) > 0 and (form := await self._remedied(search, error)):
            return form
        return await self._work(search.original)

    async def _start_afresh(self, search: FormSearch) -> Fitted | None:
        """The name may stand for another model now. Lessons are kept until that is certain."""
        if self._notes.probes is self._recalled_with:
            self._notes.probes = ProbeCounts()
        self._recalled_with, self._outdated, self._learns = None, True, True
        search.plan = await self._opening_plan(search)
        return await self._work(search.untried, search.plan)

    async def _remedied(self, search: FormSearch, error: ServerError) -> Fitted | None:
        plan = search.basis(error)
        if not self._calibration or plan != search.plan:
            plan = await self._calibrated(search, plan)
        calibration = self._calibration
        if calibration and calibration.refuses_everything and may_be_passing(error):
            self._notes.probes = ProbeCounts()
            return None
        probed = bool(calibration and calibration.counts_tokens)
        return await self._work(lambda: search.remedied(error, plan, probed=probed))

    async def _calibrated(self, search: FormSearch, plan: FitPlan) -> FitPlan:
        forms = search.forms
        prober = Prober(self._notes.probes, self._send_probe, forms.request)
        self._calibration = calibration = Calibration(forms.route(plan), prober.count)
        self._learns = True
        try:
            await calibration.begin()
            if not calibration.counts_tokens:
                return plan
            if forms.translates and not plan:
                if not await calibration.needs_translation(forms.api, search.shape.features):
                    return plan
                plan = VIA_CHAT
            return await calibration.cures(await self._work(features_under, forms, plan), plan)
        except ProbingStopped:
            self._learns = False
            return plan

    def _learn(self) -> None:
        search, notes = self._search, self._notes
        if not self._learns or search is None or search.suits_only_this_request:
            return
        self._learns = False
        if self._outdated:
            notes.lessons.clear()
            notes.detours.clear()
        if search.plan or self._mode == "always":
            shape = search.shape
            key = shape.these_tools if search.suits_only_these_tools else shape.any_tools
            certain = not search.may_be_luck or key in notes.lessons
            notes.learn(key, Lesson(search.plan, self._sent.rewrites, certain))

    async def _count_tokens(self) -> int | None:
        search = await self._begin()
        forms, plan = search.forms, search.forced | VIA_CHAT
        if self._mode != "off":
            plan = await self._calibrated(search, plan)
        chat, _ = await self._work(forms.rewritten, plan | HARMLESS)
        body = await self._work(one_token_body, ApiName.CHAT, only(chat, "messages", "tools"), chat)
        answer = read_count(ApiName.CHAT, *await self._send_probe(ApiName.CHAT, body))
        if isinstance(answer, ServerError):
            if answer.cause in NEVER_RESENT and answer.cause is not Cause.CONTEXT_OVERFLOW:
                return None
            answer = answer.prompt_tokens
        return answer or len(body) // _BYTES_PER_TOKEN

    async def _work(self, function: Callable[..., T], *args: object) -> T:
        return await compute(Workload(len(self._came.body)), function, *args)

    async def _guarded(self, work: Awaitable[T], *, quietly: bool = False) -> T | None:
        try:
            return await work
        except (Unfittable, RecursionError) as error:
            reason = str(error) if isinstance(error, Unfittable) else "too-deep"
            if not quietly and reason not in NOTHING_TO_FIT:
                self._reporter.not_fitted(self._came.api, reason)
        self._gave_up, self._learns = True, False
        return None


def _forced_by_options(settings: Settings, api: str) -> FitPlan:
    if settings.observe:
        return AS_IT_CAME
    plan = VIA_CHAT if settings.via_chat and api in TRANSLATED else AS_IT_CAME
    return plan | FitPlan.of(Rewrite.PROMPT_TOOLS) if settings.prompt_tools else plan


def _forced_by_recovery(wanted: Amendments) -> FitPlan:
    asked = {Rewrite.PROMPT_TOOLS: wanted.prompt_tools, Rewrite.CALL_SCHEMA: wanted.force_call}
    return FitPlan.of(*(rewrite for rewrite, is_asked in asked.items() if is_asked))
