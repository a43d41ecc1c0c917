"""Finds the form of one request that one server takes, and remembers it for the next."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from toolmend.fit.calibration import Calibration
from toolmend.fit.draft import Draft, with_usage
from toolmend.fit.fitted import (
    CHAT,
    NO_AMENDMENTS,
    NOTHING_TO_FIT,
    TRANSLATED,
    Amendments,
    Fitted,
    Unfittable,
)
from toolmend.fit.remedies import is_refusal
from toolmend.fit.rewrites import AS_IT_CAME, Plan, Rewrite
from toolmend.fit.search import FormSearch
from toolmend.fit.shortfall import may_fall_short, shortfall
from toolmend.proxy.logs import log, log_fault
from toolmend.proxy.models import Lesson, ModelNotes, Models, ProbeCounts
from toolmend.proxy.probing import Prober, ProbingStopped, SendProbe
from toolmend.proxy.settings import Settings
from toolmend.wire.causes import Cause, ServerError

T = TypeVar("T")
# Calls a function with arguments, on a thread if the weight in bytes that comes first is large.
Compute = Callable[..., Awaitable[Any]]

_ONLY_USAGE = Amendments(want_usage=True)
_MODEL_MAY_CHANGE = (Cause.LOADING, Cause.MODEL_MISSING)
_BYTES_PER_TOKEN = 4  # for an estimate, when the server gives no count
# Looking for a shortfall decodes the request. This keeps it to a small share of the time.
_BYTES_CHECKED_PER_SECOND = 1_000_000


class Fitting:
    """One for each request and server. No method raises: what can't be fitted goes as it came."""

    def __init__(
        self,
        settings: Settings,
        models: Models,
        server: str,
        request: Fitted,
        model: str,
        send_probe: SendProbe,
        compute: Compute,
        amendments: Amendments = NO_AMENDMENTS,
    ) -> None:
        self._settings, self._clock = settings, models.clock
        self._mode = "off" if settings.observe else settings.fit
        self._notes: ModelNotes = models.known(server, amendments.model or model)
        self._came = self._sent = request
        self._send_probe, self._compute = send_probe, compute
        self._amendments = amendments
        self._search: FormSearch | None = None
        self._recalled_from: ProbeCounts | None = None  # the probes behind a remembered form
        self._outdated = False  # a remembered form was refused
        self._calibrated = False
        self._learns = False
        self._gave_up = False

    async def first(self) -> Fitted:
        if not self._is_forced() and (self._mode == "off" or not self._looks_first()):
            if self._amendments == NO_AMENDMENTS:
                return self._came
            if self._amendments == _ONLY_USAGE and (form := with_usage(self._came)):
                self._sent = form
                return form
        self._sent = await self._guarded(self._first()) or self._came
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
        notes.next_shortfall_check = now + len(sent.body) // 1000 * 1000 / _BYTES_CHECKED_PER_SECOND
        return await self._guarded(self._work(shortfall, sent, prompt_tokens), quietly=True)

    async def count_tokens(self) -> int | None:
        """For a request to count tokens: what its Chat form comes to on this server."""
        if self._mode == "off" and not self._is_forced():
            return None
        return await self._guarded(self._count_tokens())

    def _looks_first(self) -> bool:
        return self._mode == "always" or bool(self._notes.lessons)

    def _is_forced(self) -> bool:
        return bool(self._forced())

    def _forced(self) -> Plan:
        settings, wanted = self._settings, self._amendments
        rewrites = []
        if not settings.observe:
            if settings.via_chat and self._came.api in TRANSLATED:
                rewrites.append(Rewrite.VIA_CHAT)
            if settings.prompt_tools or wanted.prompt_tools:
                rewrites.append(Rewrite.PROMPT_TOOLS)
            if wanted.force_call:
                rewrites.append(Rewrite.CALL_SCHEMA)
        return Plan.of(*rewrites) if rewrites else AS_IT_CAME

    async def _first(self) -> Fitted:
        search = await self._begin()
        if self._mode == "off":
            return await self._work(search.start, search.forced)
        if lesson := await self._recall(search.draft):
            self._recalled_from = self._notes.probes
            return await self._work(search.start, lesson.plan)
        plan = search.forced
        if self._calibrates_first(search):
            plan = await self._calibrate(search, plan)
        return await self._work(search.start, plan)

    def _calibrates_first(self, search: FormSearch) -> bool:
        if self._mode == "always":
            return True
        if self._settings.via_chat or self._settings.prompt_tools:
            return bool(search.forced)
        # Recovery gives the request a new shape, and what the old one needed still holds.
        wanted = self._amendments
        recovers = wanted.prompt_tools or wanted.force_call or wanted.whole or bool(wanted.note)
        return recovers and bool(self._notes.lessons)

    async def _next(self, error: ServerError) -> Fitted | None:
        if (search := self._search) is None:
            search = await self._begin()
            await self._work(search.start, AS_IT_CAME)
        if self._recalled_from:
            if self._notes.probes is self._recalled_from:
                self._notes.probes = ProbeCounts()
            self._recalled_from, self._outdated, self._learns = None, True, True
            plan = search.forced
            if self._calibrates_first(search):
                plan = await self._calibrate(search, plan)
            if form := await self._work(search.restart, plan):
                return form
        if not await self._work(search.can_go_on, error):
            return None
        if not self._calibrated or not search.is_rewritten:
            search.adopt(await self._calibrate(search, search.plan_after_refusal))
        return await self._work(search.after, error)

    async def _begin(self) -> FormSearch:
        draft = await self._work(Draft, self._came, self._amendments)
        self._search = await self._work(FormSearch, draft, self._forced())
        return self._search

    async def _recall(self, draft: Draft) -> Lesson | None:
        lessons = self._notes.lessons
        if not lessons:
            return None
        narrow, wide = await self._work(lambda: (draft.shape_and_tools, draft.shape))
        lesson = lessons.get(narrow) or lessons.get(wide)
        return lesson if lesson and lesson.certain else None

    async def _calibrate(self, search: FormSearch, plan: Plan) -> Plan:
        draft = search.draft
        prober = Prober(self._notes.probes, self._send_probe, draft.request)
        calibration = Calibration(draft.api, prober.count)
        self._calibrated = self._learns = True
        await self._work(lambda: draft.shape_and_tools)
        try:
            if not await calibration.is_possible():
                return plan
            search.probed = True
            if draft.translates and not plan:
                if not await calibration.needs_translation(draft.features):
                    return plan
                plan = Plan.of(Rewrite.VIA_CHAT)
            return await calibration.cures(await self._work(draft.features_under, plan), plan)
        except ProbingStopped:
            self._learns = False
            return plan

    def _learn(self) -> None:
        search, notes = self._search, self._notes
        if not self._learns or search is None or not search.is_repeatable:
            return
        self._learns = False
        if self._outdated:
            notes.lessons.clear()
        if self._mode == "refused" and not search.plan:
            return
        shape = search.draft.shape_and_tools if search.suits_only_its_tools else search.draft.shape
        certain = not search.may_be_luck or shape in notes.lessons
        notes.learn(shape, Lesson(search.plan, self._sent.rewrites, certain))

    async def _count_tokens(self) -> int | None:
        search = await self._begin()
        draft, plan = search.draft, search.forced | Plan.of(Rewrite.VIA_CHAT)
        if self._mode != "off":
            plan = await self._calibrate(search, plan)
        probe = await self._work(draft.countable, plan)
        answer = await Prober(self._notes.probes, self._send_probe, draft.request).ask(CHAT, probe)
        if isinstance(answer, ServerError) and not (answer.prompt_tokens or is_refusal(answer)):
            return None
        counted = answer.prompt_tokens if isinstance(answer, ServerError) else answer
        return counted or len(self._came.body) // _BYTES_PER_TOKEN

    async def _work(self, function: Callable[..., T], *args: object) -> T:
        result: T = await self._compute(len(self._came.body), function, *args)
        return result

    async def _guarded(self, work: Awaitable[T], *, quietly: bool = False) -> T | None:
        try:
            return await work
        except (Unfittable, RecursionError) as error:
            reason = str(error) if isinstance(error, Unfittable) else "too-deep"
            if not quietly and reason not in NOTHING_TO_FIT:
                log("not-fitted", logging.WARNING, api=self._came.api, reason=reason)
        except Exception as error:  # a fault of ours must not cost the client its reply
            log_fault("fault", error, api=self._came.api)
        self._gave_up, self._learns = True, False
        return None
