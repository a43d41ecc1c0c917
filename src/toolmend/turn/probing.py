"""Measures calibration's probes on a server, each of them once, and keeps only real evidence."""

from collections.abc import Callable
from functools import partial

from toolmend.fit.bodies import digest
from toolmend.fit.calibration.arrival import Arrival, PromptSize, padded, simplest_probe
from toolmend.fit.calibration.meters import (
    METERS,
    OWN_PATHS,
    Meter,
    probe_body,
    read_reply,
    size_in,
)
from toolmend.fit.calibration.probes import PROBES, Script
from toolmend.fit.features import Feature
from toolmend.fit.remedies import is_refusal
from toolmend.turn.destination import Destination
from toolmend.turn.knowledge import MOST_PROBES, remember
from toolmend.turn.steps import Lost, ProbeReply, SendProbe, Steps, work
from toolmend.wire.causes import GATEWAY_STATUSES, Cause, ServerError
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import Object

# Seconds that a probe may take once the client's request has met an error. A server can hang after
# its own failure, and the client is waiting to hear of it.
_PATIENCE_AFTER_FAILURE, _PATIENCE_AFTER_REFUSAL = 10, 60
# If one of these meets the same probe twice, that probe is the cause.
_MAY_BE_THE_PROBE = (Cause.CRASHED, Cause.CONTEXT_OVERFLOW)
_QUICKEST_RESTART = 2  # seconds


class ProbingStopped(Exception):
    """The server gives no evidence now: it is in trouble, or refuses whatever this client sends."""

    def __init__(self, api: ApiName, why: ServerError | Lost) -> None:
        self.api, self.why = api, why

    @property
    def is_refusal(self) -> bool:
        return isinstance(self.why, ServerError) and is_refusal(self.why)


class ModelChanged(Exception):
    """A probe has come to something else than it did before."""


class Prober:
    """For one turn. Its generators raise ProbingStopped and ModelChanged."""

    def __init__(self, to: Destination, request: Object, clock: Callable[[], float]) -> None:
        self.template = template = to.notes.template
        self.request = request  # the client's, which says how the model is loaded
        self.repeats = 0  # requests for what was known already
        # Whether what was known has been seen to hold in this turn.
        self.is_verified = not template.sizes
        self._to, self._route = to, to.route
        self._clock = clock
        self._patience: float | None = None

    def anew(self) -> "Prober":
        """For the model that has taken the old one's place. It is not suspected in its turn."""
        prober = Prober(self._to, self.request, self._clock)
        prober._patience, prober.is_verified = self._patience, True
        return prober

    def be_brief(self, error: ServerError) -> None:
        is_failure = error.status == 200 or error.status >= 500
        self._patience = _PATIENCE_AFTER_FAILURE if is_failure else _PATIENCE_AFTER_REFUSAL

    def runs_model(self, api: ApiName) -> bool:
        """Whether probes on this API do, or may."""
        meter = self.template.meters.get(api)
        return meter is None or meter.runs_model

    def meter(self, api: ApiName) -> Steps[Meter | None]:
        """The first that gives the size of the simplest probe."""
        template, probe = self.template, simplest_probe(api)
        if api in template.meters:
            return template.meters[api]
        for meter in METERS[api]:
            # Another turn may have got further in the meantime.
            if api in template.meters or not self._may_have(meter):
                continue
            answer = yield from self._try_meter(meter, api)
            if isinstance(answer, int) and answer and (yield from self._sees_tools(meter, answer)):
                remember(template.sizes, _key(api, probe), answer, MOST_PROBES)
                template.meters[api] = meter
                return meter
        return template.meters.setdefault(api, None)

    def check_health(self, api: ApiName) -> Steps[None]:
        """Raises ProbingStopped if the simplest probe fails now."""
        if api not in self.template.meters:
            yield from self.meter(api)
        elif self.runs_model(api):
            self.repeats += 1
            yield from self._measured(api, simplest_probe(api))

    def measure(self, api: ApiName, probe: Object) -> Steps[PromptSize]:
        key, sizes = _key(api, probe), self.template.sizes
        is_recent = self._clock() - self.template.measured_at < _QUICKEST_RESTART
        if key not in sizes and not (self.is_verified or is_recent):
            # Sizes from two models must never be compared.
            yield from self.verify(api, simplest_probe(api))
        if (size := sizes.get(key)) is None:
            size = yield from self._measured(api, probe)
            remember(sizes, key, size, MOST_PROBES)
        return size

    def verify(self, api: ApiName, probe: Object) -> Steps[None]:
        """Measure it again. One that is new must at least be accepted."""
        key, sizes = _key(api, probe), self.template.sizes
        before = sizes.get(key)
        self.repeats += 1
        size = yield from self._measured(api, probe, expects_refusal=before is Arrival.REFUSED)
        remember(sizes, key, size, MOST_PROBES)
        has_changed = size is Arrival.REFUSED if before is None else size != before
        if has_changed and Arrival.UNKNOWN not in (size, before):
            raise ModelChanged
        self.is_verified = True

    def verify_missing_route(self, api: ApiName) -> Steps[None]:
        self.repeats += 1
        if isinstance((yield from self.ask(api, simplest_probe(api))), int):
            raise ModelChanged

    def ask(
        self, api: ApiName, probe: Object, size: int = 0, meter: Meter | None = None
    ) -> Steps[int | ServerError]:
        """By default with the API's meter. Nothing is kept. A reply that has no size gives 0."""
        meter = meter or self.template.meters.get(api) or Meter.ONE_TOKEN
        answer = yield from self._ask(meter, api, probe, size)
        if isinstance(answer, Lost):
            raise ProbingStopped(api, answer)
        return answer

    def post(self, path: str, body: bytes) -> Steps[Object | ServerError]:
        reply = yield from self._post(self._route.beside(path), body)
        if isinstance(reply, Lost):
            raise ProbingStopped(ApiName.CHAT, reply)
        return reply

    def _may_have(self, meter: Meter) -> bool:
        renders = self.template.meters.get(ApiName.CHAT) in (Meter.APPLY_TEMPLATE, Meter.TOKENIZE)
        if meter is Meter.COUNT_TOKENS and not renders:  # a gateway gives an estimate of its own
            return False
        return meter not in self.template.missing_meters

    def _try_meter(self, meter: Meter, api: ApiName) -> Steps[int | None]:
        answer = yield from self._ask(meter, api, simplest_probe(api))
        if not meter.runs_model and _is_failure(answer):
            answer = yield from self._ask(meter, api, simplest_probe(api))
        if isinstance(answer, int):
            if not (answer or meter.runs_model):
                self.template.missing_meters.add(meter)
            return answer
        if isinstance(answer, Lost):
            if meter not in OWN_PATHS or answer.kind != "broken":
                raise ProbingStopped(api, answer)
        elif meter in OWN_PATHS:
            if answer.cause is Cause.UNKNOWN_ROUTE:
                self.template.missing_meters.add(meter)
        # The other meters add a field, and that may be all that was refused.
        elif answer.cause is not Cause.PARSER_FAILED and (
            meter is Meter.ONE_TOKEN
            or answer.cause is Cause.UNKNOWN_ROUTE
            or not is_refusal(answer)
        ):
            raise ProbingStopped(api, answer)
        return None

    def _sees_tools(self, meter: Meter, simplest_size: int) -> Steps[bool]:
        """Old releases of vLLM leave the tools out on /tokenize, but not on their Chat route."""
        if meter is not Meter.TOKENIZE:
            return True
        opening = PROBES[Feature.OPENING]
        tools = padded(lambda pad: Script({Feature.TOOLS}, pad).request(opening), {})[0]["tools"]
        probe = simplest_probe(ApiName.CHAT) | {"tools": tools}
        size = yield from self._ask(meter, ApiName.CHAT, probe)
        return isinstance(size, int) and size > simplest_size

    def _measured(
        self, api: ApiName, probe: Object, *, expects_refusal: bool = False
    ) -> Steps[PromptSize]:
        answer = yield from self.ask(api, probe)
        if isinstance(answer, ServerError) and is_refusal(answer):
            if answer.cause is Cause.UNKNOWN_ROUTE or probe == simplest_probe(api):
                raise ProbingStopped(api, answer)
            if answer.cause is Cause.OTHER and not expects_refusal:
                # Unknown words count only if they come again, with a success in between.
                self.repeats += 2
                yield from self._measured(api, simplest_probe(api))
                answer = yield from self.ask(api, probe)
        if isinstance(answer, int):
            return answer or Arrival.UNKNOWN
        if is_refusal(answer):
            return Arrival.REFUSED
        if answer.cause is Cause.PARSER_FAILED or self._is_to_blame(_key(api, probe), answer):
            return Arrival.UNKNOWN
        raise ProbingStopped(api, answer)

    def _is_to_blame(self, key: bytes, error: ServerError) -> bool:
        """A probe that crashes the server must not be sent with every request."""
        crashes = self.template.crashes
        if error.cause not in _MAY_BE_THE_PROBE or error.status in GATEWAY_STATUSES:
            return False
        has_crashed_before = key in crashes
        remember(crashes, key, None, MOST_PROBES)
        return has_crashed_before and key not in self.template.sizes

    def _ask(
        self, meter: Meter, api: ApiName, probe: Object, size: int = 0
    ) -> Steps[int | ServerError | Lost]:
        path = OWN_PATHS.get(meter)
        url = self._route.beside(path) if path else self._route.url(api)
        write = partial(probe_body, meter, api, probe, self.request)
        reply = yield from self._post(url, (yield from work(size, write)))
        if isinstance(reply, ServerError) and reply.cause is Cause.PARSER_FAILED:
            reply = yield from self._post(url, (yield from work(size, write, silenced=True)))
            if isinstance(reply, ServerError) and is_refusal(reply):
                return 0  # it may not take so many stop strings, which says nothing of the probe
        if not isinstance(reply, dict):
            return reply
        self.template.measured_at = self._clock()
        return size_in(meter, api, reply)

    def _post(self, url: str, body: bytes) -> Steps[Object | ServerError | Lost]:
        while True:
            reply = yield from self._post_once(url, body)
            if not (self._to.loading and (yield from self._to.loading.wait_out(reply))):
                return reply

    def _post_once(self, url: str, body: bytes) -> Steps[Object | ServerError | Lost]:
        reply: ProbeReply | Lost = yield SendProbe(
            url, body, self._route.is_escalation, self._patience
        )
        if isinstance(reply, Lost):
            return reply
        return (yield from work(len(reply.body), read_reply, reply.status, reply.body))


def _key(api: ApiName, probe: Object) -> bytes:
    return digest([api, probe])


def _is_failure(answer: int | ServerError | Lost) -> bool:
    """Whether it may pass. A meter that is given up is not tried again."""
    if isinstance(answer, Lost):
        return answer.kind == "broken"
    return isinstance(answer, ServerError) and answer.status in (429, 500, 502, 503, 504)
