"""Decides which probes a request needs, and when they may be sent.

A model is probed before a conversation's first turn, for all that later turns may use. So no probe
comes between two turns, where it could empty the server's cache of the prompt.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from toolmend.fit.calibration.arrival import (
    Arrival,
    Calibration,
    TemplateFinding,
    padded,
    simplest_probe,
    size_of_word,
)
from toolmend.fit.calibration.native_probes import OWN_PROBES
from toolmend.fit.calibration.probes import (
    COMBINABLE,
    OF_EVERY_AGENT,
    OF_LATER_CALLS,
    OF_LATER_TURNS,
    PROBES,
    SETTING,
    all_at_once,
    probed_before,
)
from toolmend.fit.features import Feature
from toolmend.fit.rewrites.table import AS_IT_CAME, VIA_CHAT, FitPlan
from toolmend.fit.traits import RequestTraits
from toolmend.turn.knowledge import MOST_FINDINGS, FindingKey, ModelNotes, remember
from toolmend.turn.probing import Prober, ProbingStopped
from toolmend.turn.steps import Steps
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.codec import ApiName

_IS_LOST = (Arrival.IN_PART, Arrival.REFUSED)
# Features of a tool's schema. A server's own Messages or Responses route passes schemas on as they
# are, so the Chat route's probes speak for it.
_OF_SCHEMAS = (
    PROBES.keys() - COMBINABLE - OF_LATER_TURNS - OF_LATER_CALLS - {Feature.ASSISTANT_FIRST}
)


@dataclass
class Calibrated:
    """What the probes say of one request."""

    plan: FitPlan = AS_IT_CAME
    refused: frozenset[Feature] = frozenset()  # those of its features that the server refuses
    is_complete: bool = False  # all of its features have been probed
    stopped: ProbingStopped | None = None


class Calibrator:
    """For one request. Its generators raise ModelChanged."""

    def __init__(
        self, prober: Prober, notes: ModelNotes, traits: RequestTraits, now: float
    ) -> None:
        self._prober = prober
        self._template = prober.template
        self._traits = traits
        self._setting = traits.features & SETTING
        self._now = now
        # The server holds this conversation's prompt in its cache.
        self._is_running = not traits.is_first_turn and traits.conversation in notes.conversations
        self._used: list[TemplateFinding] = []
        if not self._template.meters:  # so all that it will hold is new
            self._template.trust.renew(now)

    def calibrate(
        self, api: ApiName, base: FitPlan, own_api: ApiName | None = None
    ) -> Steps[Calibrated]:
        """What it takes, beyond `base`, for all of the request to reach the prompt on this route.

        With `own_api`, the plan is empty if that API's own route does as well as the translation.
        """
        result = Calibrated()
        try:
            yield from self._gather(result, api, base)
            if own_api and result.is_complete:
                needs_translation = yield from self._needs_translation(own_api)
                result.plan = result.plan | VIA_CHAT if needs_translation else AS_IT_CAME
            yield from self._test_if_due(api)
            if result.is_complete and not self._is_running:
                yield from self._findings(api, base, self._foreseen())
        except ProbingStopped as stopped:
            result.stopped = stopped.with_traceback(None)
        return result

    def verify(self, api: ApiName, plan: FitPlan) -> Steps[None]:
        """A form was refused that the findings say is fine. One probe tells if they still hold."""
        if calibration := (yield from self._calibration(api)):
            write = calibration.writing(all_at_once(self._traits.features), plan)
            yield from self._prober.verify(api, padded(write, {})[0])

    def _gather(self, result: Calibrated, api: ApiName, base: FitPlan) -> Steps[None]:
        features = self._traits.features
        # Its cure may change the start of the prompt, which must not wait for the second turn.
        soon = {Feature.CALLS} if Feature.TOOLS in features else set()
        for feature in PROBES:
            if feature in features or feature in soon:
                if (finding := (yield from self._finding(api, base, feature))) is None:
                    return
                self._used.append(finding)
                result.plan |= finding.cure
                if finding.arrival is Arrival.REFUSED and feature in features:
                    result.refused |= {feature}
        result.is_complete = True

    def _foreseen(self) -> frozenset[Feature]:
        has_calls = not self._traits.features.isdisjoint((Feature.TOOLS, Feature.CALLS))
        return OF_LATER_TURNS | OF_LATER_CALLS if has_calls else OF_LATER_TURNS

    def _findings(
        self, api: ApiName, base: FitPlan, features: Iterable[Feature]
    ) -> Steps[list[TemplateFinding]]:
        found = []
        for feature in sorted(features):
            if finding := (yield from self._finding(api, base, feature)):
                found.append(finding)
        return found

    def _finding(
        self, api: ApiName, base: FitPlan, feature: Feature
    ) -> Steps[TemplateFinding | None]:
        key = (api, self._setting, base, feature)
        if finding := self._template.findings.get(key):
            return finding
        for earlier in (yield from self._findings(api, base, probed_before(feature))):
            base |= earlier.cure
        return (yield from self._find(key, lambda on: on.cure(PROBES[feature], base)))

    def _find(
        self, key: FindingKey, probe: Callable[[Calibration], Steps[TemplateFinding]]
    ) -> Steps[TemplateFinding | None]:
        if (calibration := (yield from self._calibration(key[0]))) is None:
            return None
        finding = yield from probe(calibration)
        remember(self._template.findings, key, finding, MOST_FINDINGS)
        return finding

    def _calibration(self, api: ApiName) -> Steps[Calibration | None]:
        measure = self._prober.measure
        if (yield from self._prober.meter(api)) and (
            word := (yield from size_of_word(api, measure))
        ):
            return Calibration(api, measure, word, self._setting)
        return None

    def _needs_translation(self, api: ApiName) -> Steps[bool]:
        """A first turn with tools is judged by the turns that will follow.

        Translating only those would change the whole prompt in mid-conversation.
        """
        features = self._traits.features
        if Feature.TOOLS in features:
            features |= OF_EVERY_AGENT
        # Both routes have the same template, and only the Chat form can be rewritten for it.
        on_chat = yield from self._findings(ApiName.CHAT, VIA_CHAT, features & PROBES.keys())
        if any(finding.cure for finding in on_chat):
            return True
        for feature in sorted(features - COMBINABLE - _OF_SCHEMAS):
            if (probe := _own_probe(api, feature)) and (
                yield from self._loses(api, feature, probe)
            ):
                return True
        # One probe with all that may come clears a good route. Only a faulty one needs a second.
        for wanted in (features | self._foreseen(), features):
            together = wanted & COMBINABLE
            if not (yield from self._loses(api, together, partial(_examine_together, together))):
                return False
        return True

    def _loses(
        self,
        api: ApiName,
        subject: Feature | frozenset[Feature],
        probe: Callable[[Calibration], Steps[TemplateFinding]],
    ) -> Steps[bool]:
        key = (api, self._setting, AS_IT_CAME, subject)
        route_key = (api, frozenset[Feature](), AS_IT_CAME, frozenset[Feature]())
        findings = self._template.findings
        if (finding := findings.get(route_key) or findings.get(key)) is None:
            if self._is_running and (meter := self._template.meters.get(api)) and meter.runs_model:
                return True  # no probe may be sent now, and Chat is known to work
            try:
                finding = yield from self._find(key, probe)
            except ProbingStopped as stopped:
                if not _is_missing_route(stopped):
                    raise
                finding = TemplateFinding(Arrival.REFUSED, VIA_CHAT, api, simplest_probe(api))
                findings[route_key] = finding
        if finding is None or finding.arrival not in _IS_LOST:
            return False
        self._used.append(replace(finding, cure=VIA_CHAT))
        return True

    def _test_if_due(self, api: ApiName) -> Steps[None]:
        """Repeats the probe of the opening, and in turn one of those that a cure rests on."""
        template, prober, trust = self._template, self._prober, self._template.trust
        if not trust.is_due(self._now, is_first_turn=self._traits.is_first_turn):
            return
        if self._is_running and prober.runs_model(api) and not trust.is_doubted:
            return
        if not self._used:  # no probe showed anything, which may be different now
            template.meters.clear()
            template.sizes.clear()
        cured = [
            finding
            for finding in self._used[1:]
            if finding.cure and (prober.runs_model(api) or not self._is_costly(finding))
        ]
        turn = template.tests % len(cured) if cured else 0
        for finding in self._used[:1] + cured[turn : turn + 1]:
            yield from self._test(finding)
        template.tests += 1
        trust.renew(self._now)

    def _is_costly(self, finding: TemplateFinding) -> bool:
        return finding.arrival is not Arrival.REFUSED and self._prober.runs_model(finding.api)

    def _test(self, finding: TemplateFinding) -> Steps[None]:
        if finding.api in self._template.meters:
            yield from self._prober.verify(finding.api, finding.witness)
        else:
            yield from self._prober.verify_missing_route(finding.api)


def _own_probe(
    api: ApiName, feature: Feature
) -> Callable[[Calibration], Steps[TemplateFinding]] | None:
    if write := OWN_PROBES[api].get(feature):
        return lambda on: on.examine(write)
    if feature is Feature.IMAGE_RESULT:
        return Calibration.result_image
    if feature in PROBES:
        return lambda on: on.examine(on.writing(PROBES[feature]))
    return None


def _examine_together(features: frozenset[Feature], on: Calibration) -> Steps[TemplateFinding]:
    return on.examine(on.writing(all_at_once(features)))


def _is_missing_route(stopped: ProbingStopped) -> bool:
    return isinstance(stopped.why, ServerError) and stopped.why.cause is Cause.UNKNOWN_ROUTE
