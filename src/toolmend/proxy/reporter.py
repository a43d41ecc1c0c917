"""Where everything worth knowing goes: the log, the metrics and the capture folder."""

import logging

from toolmend.apis.findings import Finding
from toolmend.proxy.capture import Capture
from toolmend.proxy.logs import log, log_fault
from toolmend.proxy.metrics import Metrics
from toolmend.proxy.settings import Settings
from toolmend.repair.request import Request

_MOST_NAMES = 8


class Reporter:
    def __init__(self, settings: Settings) -> None:
        self.metrics = Metrics()
        self.capture = None
        if settings.capture:
            self.capture = Capture(settings.capture, settings.capture_limit, settings.options)
        self._observing = settings.observe
        keys = (settings.client_key, settings.upstream_key, settings.escalate_key)
        self._keys = [key for key in keys if key]

    def finding(self, api: str, request: Request, finding: Finding, client_keys: list[str]) -> None:
        verdict = finding.verdict
        if verdict.repaired:
            self.metrics.repairs.labels(api, verdict.family).inc()
            names = dict.fromkeys(c.name for c in verdict.calls if c.name in request.tools.names)
            log(
                "would-repair" if self._observing else "repair",
                api=api,
                family=verdict.family,
                calls=len(verdict.calls) or None,
                tools=",".join(list(names)[:_MOST_NAMES]) or None,
                mended=",".join(verdict.mends) or None,
            )
        else:
            self.metrics.near_misses.labels(api, str(verdict.rule)).inc()
            log(
                "near-miss",
                api=api,
                family=verdict.family,
                rule=verdict.rule,
                option=verdict.option,
            )
        if self.capture:
            self.capture.save(api, request, finding, self._keys + client_keys)

    def fault(self, api: str, error: Exception) -> None:
        self.metrics.faults.inc()
        log_fault("repair-fault", error, api=api)

    def upstream_error(self, kind: str, cause: str) -> None:
        self.metrics.upstream_errors.labels(kind).inc()
        log("upstream-error", logging.WARNING, kind=kind, cause=cause)
