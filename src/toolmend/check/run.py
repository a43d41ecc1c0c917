"""A whole run: every probe, repeated, directly and perhaps through a proxy."""

import secrets
import shlex
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.metadata import version

from toolmend.check.attempt import ProbeAttempt, attempt_probe
from toolmend.check.client import WorkerClient
from toolmend.check.finding import BY_SEVERITY
from toolmend.check.probes.kit import Probe
from toolmend.check.results import SCHEMA_VERSION, blame_one_mode_faults, gate_is_met, summarise
from toolmend.check.trace import safe_line, safe_url
from toolmend.check.trial import Json, Target
from toolmend.redact import Redactor

DIRECT, PROXY = "direct", "proxy"

# Told of each attempt: with None as it starts, and with its status as it ends.
Progress = Callable[[Probe, str | None], None]


@dataclass(frozen=True)
class Plan:
    probes: Sequence[Probe]
    repeat: int = 1
    concurrency: int = 1
    min_pass_rate: float = 1.0
    synthetic: bool = False


class CheckRun:
    """Collects attempts as they end, so that an interrupted run can still be reported."""

    def __init__(
        self, client: WorkerClient, target: Target, plan: Plan, redactor: Redactor
    ) -> None:
        self.target = target
        self.plan = plan
        self.interrupted = False
        self.attempts: dict[str, dict[Probe, list[ProbeAttempt]]] = {}
        self._client = client
        self._redactor = redactor
        self._seed = secrets.token_hex(16)
        self._started = datetime.now(UTC)
        self._clock = time.monotonic()

    @property
    def upstream(self) -> str:
        """The root URL that a proxy needs."""
        return self.target.base_url.removesuffix("/v1")

    def probe_directly(self, progress: Progress) -> None:
        self._probe(DIRECT, self.target, progress)

    def probe_through(self, proxy_root: str, progress: Progress) -> None:
        """Sends the same requests again, through a proxy whose upstream is `self.upstream`."""
        base_url = proxy_root + self.target.base_url.removeprefix(self.upstream)
        self._probe(PROXY, replace(self.target, base_url=base_url), progress)

    def _probe(self, route: str, target: Target, progress: Progress) -> None:
        finished: dict[tuple[Probe, int], ProbeAttempt] = {}
        jobs = [(probe, n) for probe in self.plan.probes for n in range(self.plan.repeat)]

        def work(probe: Probe, number: int) -> None:
            progress(probe, None)
            seed = f"{self._seed} {probe.pair or probe.id} {number}"
            attempt = attempt_probe(probe, self._client, target, self._redactor, seed)
            finished[probe, number] = attempt
            progress(probe, attempt.status)

        pool = ThreadPoolExecutor(self.plan.concurrency)
        try:
            for future in as_completed([pool.submit(work, *job) for job in jobs]):
                future.result()
        except BaseException:
            self.interrupted = True
            self._client.close()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
            by_probe = self.attempts[route] = {}
            for job in jobs:
                if job in finished:
                    by_probe.setdefault(job[0], []).append(finished[job])
            blame_one_mode_faults(by_probe)

    def cure(self) -> list[str] | None:
        """The proxy options that the repairable failures need. None if there are none."""
        cures = [run.cure for run in self._all(DIRECT) if run.cure is not None]
        return sorted({flag for cure in cures for flag in cure}) if cures else None

    def _all(self, route: str) -> list[ProbeAttempt]:
        return [run for runs in self.attempts.get(route, {}).values() for run in runs]

    def _is_synthetic(self) -> bool:
        return self.plan.synthetic or any(run.synthetic for run in self._all(DIRECT))

    def _proxy_command(self) -> str | None:
        flags = self.cure()
        if flags is None:
            return None
        ca_file = self._client.connection.ca_file
        words = ["toolmend", "proxy", "--upstream", safe_url(self.upstream, self._redactor), *flags]
        return shlex.join([*words, *(["--ca-file", ca_file] if ca_file else [])])

    def results(self, route: str = DIRECT) -> Json:
        """The content of results.json. For PROXY, the proxied half as a run of its own."""
        plan, target = self.plan, self.target
        after = self.attempts.get(PROXY, {}) if route == DIRECT else {}
        probes = []
        for probe, attempts in self.attempts.get(route, {}).items():
            entry = {"id": probe.id, **summarise(attempts, plan.min_pass_rate)}
            entry["description"] = probe.description
            if probe in after:
                entry["with_proxy"] = summarise(after[probe], plan.min_pass_rate)
            probes.append(entry)
        proxied = [probe["with_proxy"] for probe in probes if "with_proxy" in probe]
        gates = [gate_is_met(entries) for entries in (probes, proxied) if entries]
        return {
            "schema_version": SCHEMA_VERSION,
            "synthetic": self._is_synthetic(),
            "ok": bool(gates) and all(gates) and not self.interrupted,
            "interrupted": self.interrupted,
            "toolmend_version": version("toolmend"),
            "started": self._started.isoformat(timespec="seconds"),
            "seconds": round(time.monotonic() - self._clock, 1),
            "base_url": safe_url(target.base_url, self._redactor),
            "route": route,
            "model": safe_line(target.model, self._redactor),
            "server": max((run.server for run in self._all(route)), key=len, default=""),
            "settings": {
                "force": target.force,
                "repeat": plan.repeat,
                "concurrency": plan.concurrency,
                "min_pass_rate": plan.min_pass_rate,
                "timeout": self._client.connection.timeout,
                "extra_body": self._redactor.data(target.extra_body),
                "own_tools": len(target.own_tools),
            },
            "summary": _count(probes),
            "summary_with_proxy": _count(proxied) if proxied else None,
            "proxy_command": self._proxy_command() if route == DIRECT else None,
            "probes": probes,
        }

    def trace(self, route: str = DIRECT) -> Json:
        """The content of trace.json, for the same routes as `results`."""
        routes = [DIRECT, PROXY] if route == DIRECT else [PROXY]
        probes = [
            {
                "id": probe.id,
                "requests": [
                    {"route": via, "run": number, **entry}
                    for via in routes
                    for number, run in enumerate(self.attempts.get(via, {}).get(probe, []), 1)
                    for entry in run.traces
                ],
            }
            for probe in self.attempts.get(route, {})
        ]
        return {
            "schema_version": SCHEMA_VERSION,
            "synthetic": self._is_synthetic(),
            "probes": probes,
        }


def _count(probes: Sequence[Json]) -> dict[str, int]:
    counts = Counter(probe["status"] for probe in probes)
    return {status: counts[status] for status in reversed(BY_SEVERITY)}
