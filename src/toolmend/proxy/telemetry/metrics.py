"""Prometheus metrics. Every label value comes from a fixed list in our own code."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from toolmend.proxy.telemetry.log_queue import DROPPED_LINES
from toolmend.wire.registry import APIS

OTHER = "other"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_HELD_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"toolmend_{name}", text, labels, registry=registry)

        requests = counter("requests", "Requests for the upstream.", "api")
        self.requests = {api: requests.labels(api) for api in (*APIS, OTHER)}
        self.repairs = counter("repairs", "Repaired messages.", "api", "family")
        self.near_misses = counter("near_misses", "Call markup left alone.", "api", "rule")
        self.retries = counter("retries", "Retries after a reply without a usable call or answer.")
        self.resends = counter("resends", "Attempts after a turn's first, of any kind.", "reason")
        self.escalations = counter("escalations", "Requests sent to the stronger model.")
        self.recoveries = counter("recoveries", "Failed attempts, by how they ended.", "outcome")
        self.recovery_tokens = counter(
            "recovery_tokens", "Tokens of all attempts, in turns that needed recovery.", "kind"
        )
        self.upstream_errors = counter("upstream_errors", "Upstream failures.", "kind")
        self.server_errors = counter(
            "server_errors", "Errors that the server sent.", "api", "status", "cause"
        )
        self.failed_attempts = counter(
            "failed_attempts", "Replies without a usable call or answer.", "api", "cause"
        )
        self.fits = counter("fits", "Rewrites made to requests.", "api", "rewrite")
        self.unread = counter("unread", "Requests and replies that passed unread.", "api", "cause")
        self.faults = counter("faults", "Errors inside the repair code.")
        registry.register(DROPPED_LINES)
        self.open_streams = Gauge(
            "toolmend_open_streams", "Event streams being relayed.", registry=registry
        )
        self.held = Histogram(
            "toolmend_held_seconds",
            "Time for which a stream's events waited, for streams in which any did.",
            buckets=_HELD_BUCKETS,
            registry=registry,
        )

    def render(self) -> bytes:
        return generate_latest(self._registry)
