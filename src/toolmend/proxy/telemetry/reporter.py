"""Turns each entry of a turn's record into a log line and metrics. So too for other requests."""

import logging
import time
from collections import deque
from typing import NamedTuple

from toolmend.proxy.settings import Settings
from toolmend.proxy.telemetry.capture import Capture
from toolmend.proxy.telemetry.logs import current_turn, log
from toolmend.proxy.telemetry.metrics import Metrics
from toolmend.proxy.telemetry.tracing import Traces
from toolmend.proxy.telemetry.turn_list import TurnList
from toolmend.turn.record import (
    Began,
    Chosen,
    Concluded,
    Dropped,
    Ended,
    Entry,
    Erred,
    Escalated,
    Failed,
    Mapped,
    NearMiss,
    NotFitted,
    OwnFault,
    Repaired,
    Retried,
    Sent,
    Taken,
    TextLost,
    TurnRecord,
    Unread,
    UsageEstimated,
    Waiting,
    WindowSet,
    fault_of,
)
from toolmend.wire.causes import ServerError

_MOST_OUTSIDE_TURNS = 20


class UpstreamState(NamedTuple):
    is_up: bool
    words: str
    asked_at: float  # by the monotonic clock


class Reporter:
    """Used on the loop's thread only."""

    def __init__(self, settings: Settings) -> None:
        self.metrics = Metrics()
        self.turns = TurnList()
        # The latest entries of other requests, each with its time since the epoch.
        self.outside_turns: deque[tuple[float, Entry]] = deque(maxlen=_MOST_OUTSIDE_TURNS)
        self.upstream_state: UpstreamState | None = None  # as the status page last found it
        self.traces = Traces(settings.trace, settings) if settings.trace else None
        self.capture = None
        if settings.capture:
            options = settings.repair_options
            self.capture = Capture(settings.capture, settings.capture_limit, options)
        self._settings = settings

    def close(self) -> None:
        """Waits for the files that are still to be written."""
        for writer in (self.capture, self.traces):
            if writer:
                writer.close()

    def on_entry(self, record: TurnRecord, entry: Entry) -> None:
        match entry:
            case Sent():
                if entry.number:
                    self.metrics.resends.labels(entry.reason).inc()
            case Began() | Chosen():
                pass
            case Taken():
                self._on_taken(record)
            case Ended():
                if entry.failure is None:
                    self._tell_hidden_failure(record)
            case Erred() | Dropped() if record.is_recovering:
                self._on_setback(record, entry)
            case Dropped():
                pass  # the router tells of it as it answers the client
            case _:
                self._tell(record.api, entry, record.id)

    # These are for what no turn's record holds.

    def server_error(self, api: str, error: ServerError) -> None:
        self._tell_unrecorded(api, Erred.of(error))

    def unread(self, api: str, cause: str) -> None:
        self._tell_unrecorded(api, Unread(cause))

    def fault(self, api: str, error: Exception) -> None:
        self._tell_unrecorded(api, fault_of(error))

    def upstream_error(self, kind: str, cause: str) -> None:
        self._tell_unrecorded("", Dropped(kind, cause))

    def _tell_unrecorded(self, api: str, entry: Entry) -> None:
        if current_turn.get() is None:
            self.outside_turns.append((time.time(), entry))
        self._tell(api, entry)

    def _tell_hidden_failure(self, record: TurnRecord) -> None:
        """A connection that failed before recovery, of which the client got another's reply."""
        for _, entry in record.entries:
            if isinstance(entry, Dropped):
                self._tell(record.api, entry, record.id)
            elif isinstance(entry, Retried | Escalated):
                return

    def _on_taken(self, record: TurnRecord) -> None:
        """Only a turn's first fitted form that the server takes is told."""
        fitted = [sent for sent in record.taken if sent.rewrites]
        if len(fitted) == 1 and fitted[0] is record.taken[-1]:
            rewrites = fitted[0].rewrites
            for rewrite in rewrites:
                self.metrics.fits.labels(record.api, rewrite).inc()
            log("fit", logging.INFO, record.id, api=record.api, rewrites=",".join(rewrites))

    def _on_setback(self, record: TurnRecord, entry: Erred | Dropped) -> None:
        if isinstance(entry, Dropped):
            entry = Dropped(entry.kind, f"during recovery: {entry.cause}")
        else:
            self.metrics.upstream_errors.labels("status").inc()
        self._tell(record.api, entry, record.id)

    def _tell(self, api: str, entry: Entry, turn: str | None = None) -> None:
        metrics, settings = self.metrics, self._settings

        def inform(event: str, **fields: object) -> None:
            log(event, logging.INFO, turn, **fields)

        def warn(event: str, **fields: object) -> None:
            log(event, logging.WARNING, turn, **fields)

        match entry:
            case Repaired(family, calls, tools, mends):
                metrics.repairs.labels(api, family).inc()
                inform(
                    "would-repair" if settings.observe else "repair",
                    api=api,
                    family=family,
                    calls=calls or None,
                    tools=",".join(tools) or None,
                    mended=",".join(mends) or None,
                )
            case NearMiss(family, rule, option):
                metrics.near_misses.labels(api, rule).inc()
                inform("near-miss", api=api, family=family, rule=rule, option=option)
            case NotFitted(reason):
                warn("not-fitted", api=api, reason=reason)
            case Failed(cause):
                metrics.failed_attempts.labels(api, cause).inc()
                option = None if settings.recovers else "--retries"
                warn("failed-attempt", api=api, cause=cause, option=option)
            case Retried(number, cause):
                metrics.retries.inc()
                inform("retry", number=number, cause=cause)
            case Escalated(cause):
                metrics.escalations.inc()
                inform("escalation", cause=cause)
            case Concluded(is_recovered, total):
                outcome = "recovered" if is_recovered else "failed"
                metrics.recoveries.labels(outcome).inc()
                tokens = {"prompt": total.prompt, "completion": total.completion} if total else {}
                for kind, count in tokens.items():
                    metrics.recovery_tokens.labels(kind).inc(count)
                inform("recovery", outcome=outcome, **{f"{k}_tokens": n for k, n in tokens.items()})
            case Erred(status, cause):
                metrics.server_errors.labels(api, status, cause).inc()
                warn("server-error", api=api, status=status, cause=cause)
            case Dropped(kind, cause):
                metrics.upstream_errors.labels(kind).inc()
                warn("upstream-error", kind=kind, cause=cause)
            case Unread(cause):
                metrics.unread.labels(api, cause).inc()
                warn("unread", api=api, cause=cause)
            case TextLost(_, caution):
                warn("caution", text=caution)
            case Waiting():
                inform("loading", api=api)
            case Mapped(kind, given, used, is_new=True):
                inform("mapped", kind=kind, given=given, used=used)
            case WindowSet(before, after):
                inform("window", tokens=after, before=before)
            case UsageEstimated(usage):
                inform("usage-estimated", api=api, prompt_tokens=usage.prompt)
            case OwnFault(kind, places):
                metrics.faults.inc()
                log("repair-fault", logging.ERROR, turn, api=api, error=kind, at=places)
