"""Where everything worth knowing goes: the log, the metrics and the capture folder."""

import logging
import time
from collections import deque
from dataclasses import dataclass

from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry.capture import Capture
from toolmend.proxy.telemetry.logs import log, log_fault
from toolmend.proxy.telemetry.metrics import Metrics
from toolmend.repair.request import Request
from toolmend.reply.failures import FailureCause
from toolmend.reply.handling import Observation
from toolmend.wire.causes import ServerError

_MOST_NAMES = 8
_MOST_RECENT = 50


@dataclass(frozen=True, slots=True)
class Logged:
    time: float  # since the epoch
    event: str
    fields: dict[str, object]


class Reporter:
    """Used on the loop's thread only."""

    def __init__(self, settings: Settings) -> None:
        self.metrics = Metrics()
        self.recent: deque[Logged] = deque(maxlen=_MOST_RECENT)
        self.capture = None
        if settings.capture:
            options = settings.repair_options
            self.capture = Capture(settings.capture, settings.capture_limit, options)
        self._settings = settings

    def observation(
        self, api: str, request: Request, observation: Observation, client_keys: list[str]
    ) -> None:
        verdict = observation.verdict
        if verdict.repaired:
            self.metrics.repairs.labels(api, verdict.family).inc()
            names = dict.fromkeys(c.name for c in verdict.calls if c.name in request.tools.names)
            self._log(
                "would-repair" if self._settings.observe else "repair",
                api=api,
                family=verdict.family,
                calls=len(verdict.calls) or None,
                tools=",".join(list(names)[:_MOST_NAMES]) or None,
                mended=",".join(verdict.mends) or None,
            )
        else:
            self.metrics.near_misses.labels(api, str(verdict.rule)).inc()
            fields = {"family": verdict.family, "rule": verdict.rule, "option": verdict.option}
            self._log("near-miss", api=api, **fields)
        if self.capture:
            self.capture.save(api, request, observation, self._settings.keys + client_keys)

    def fit(self, api: str, rewrites: tuple[str, ...]) -> None:
        for rewrite in rewrites:
            self.metrics.fits.labels(api, rewrite).inc()
        self._log("fit", api=api, rewrites=",".join(rewrites))

    def not_fitted(self, api: str, reason: str) -> None:
        self._warn("not-fitted", api=api, reason=reason)

    def failed_attempt(self, api: str, cause: FailureCause) -> None:
        self.metrics.failed_attempts.labels(api, cause).inc()
        option = None if self._settings.recovers else "--retries"
        self._warn("failed-attempt", api=api, cause=cause, option=option)

    def retry(self, number: int, cause: FailureCause) -> None:
        self.metrics.retries.inc()
        self._log("retry", number=number, cause=cause)

    def escalation(self, cause: FailureCause) -> None:
        self.metrics.escalations.inc()
        self._log("escalation", cause=cause)

    def recovery(self, *, worked: bool) -> None:
        outcome = "recovered" if worked else "failed"
        self.metrics.recoveries.labels(outcome).inc()
        self._log("recovery", outcome=outcome)

    def server_error(self, api: str, error: ServerError) -> None:
        """The server's own words can quote the conversation, so only their cause is told."""
        self.metrics.server_errors.labels(api, error.status, error.cause).inc()
        self._warn("server-error", api=api, status=error.status, cause=error.cause)

    def unread(self, api: str, cause: str) -> None:
        self.metrics.unread.labels(api, cause).inc()
        self._warn("unread", api=api, cause=cause)

    def caution(self, text: str) -> None:
        self._warn("caution", text=text)

    def fault(self, api: str, error: Exception) -> None:
        self.metrics.faults.inc()
        log_fault("repair-fault", error, api=api)

    def upstream_error(self, kind: str, cause: str) -> None:
        self.metrics.upstream_errors.labels(kind).inc()
        self._warn("upstream-error", kind=kind, cause=cause)

    def _warn(self, event: str, **fields: object) -> None:
        self._remember(event, fields)
        log(event, logging.WARNING, **fields)

    def _log(self, event: str, **fields: object) -> None:
        self._remember(event, fields)
        log(event, logging.INFO, **fields)

    def _remember(self, event: str, fields: dict[str, object]) -> None:
        given = {key: value for key, value in fields.items() if value is not None}
        self.recent.append(Logged(time.time(), event, given))
