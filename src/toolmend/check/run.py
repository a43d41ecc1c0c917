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
from typing import NamedTuple

from toolmend.check.attempt import ProbeAttempt, attempt_probe
from toolmend.check.http.client import WorkerClient
from toolmend.check.judging.diagnosis import USUAL_FLAGS
from toolmend.check.judging.finding import BY_SEVERITY, PASS
from toolmend.check.judging.strict_json import Json
from toolmend.check.judging.verdict import reach_verdict
from toolmend.check.probes.kit import Probe
from toolmend.check.reports.advice import depends_on_server
from toolmend.check.results import SCHEMA_VERSION, blame_one_mode_faults, gate_is_met, summarise
from toolmend.check.survey import Survey
from toolmend.check.trace import safe_line, safe_url
from toolmend.check.trial import Target, TrialSetup
from toolmend.redact import Redactor

DIRECT, PROXY = "direct", "proxy"


class CheckProgress(NamedTuple):
    # Told of each attempt: with None as it starts, and with its status as it ends.
    attempt: Callable[[Probe, str | None], None]
    step: Callable[[str], None]  # told how a long probe is getting on


@dataclass(frozen=True)
class CheckPlan:
    probes: Sequence[Probe]
    repeat: int = 1
    concurrency: int = 1
    min_pass_rate: float = 1.0
    synthetic: bool = False
    client: str | None = None


class CheckRun:
    """Collects attempts as they end, so that an interrupted run can still be reported."""

    def __init__(
        self, client: WorkerClient, target: Target, plan: CheckPlan, redactor: Redactor
    ) -> None:
        self.target = target
        self.plan = plan
        self.interrupted = False
        self.attempts: dict[str, dict[Probe, list[ProbeAttempt]]] = {}
        self._client = client
        self._redactor = redactor
        self._survey = Survey(client, target.base_url, target.model)
        self._proxy_flags: list[str] | None = None  # of the proxy that the probes went through
        self._seed = secrets.token_hex(16)
        self._started = datetime.now(UTC)
        self._clock = time.monotonic()

    @property
    def upstream(self) -> str:
        """The root URL that a proxy needs."""
        return self.target.base_url.removesuffix("/v1")

    def probe_directly(self, progress: CheckProgress) -> None:
        self._probe(DIRECT, self.target, progress)
        if any(depends_on_server(run.code) for run in self._all(DIRECT)):
            self._survey.identify()

    def probe_through(self, proxy_root: str, flags: list[str], progress: CheckProgress) -> None:
        """Sends the same requests again, through a proxy whose upstream is `self.upstream`."""
        base_url = proxy_root + self.target.base_url.removeprefix(self.upstream)
        self._proxy_flags = flags
        self._probe(PROXY, replace(self.target, base_url=base_url, is_proxy=True), progress)

    def _probe(self, route: str, target: Target, progress: CheckProgress) -> None:
        finished: dict[tuple[Probe, int], ProbeAttempt] = {}
        jobs = [(probe, n) for probe in self.plan.probes for n in range(self.plan.repeat)]

        setup = TrialSetup(self._client, target, self._redactor, self._survey, progress.step)

        def work(probe: Probe, number: int) -> None:
            progress.attempt(probe, None)
            seed = f"{self._seed} {probe.pair or probe.id} {number}"
            attempt = attempt_probe(probe, setup, seed)
            finished[probe, number] = attempt
            progress.attempt(probe, attempt.status)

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

    def is_curable(self) -> bool:
        """Whether some direct failure is one for the proxy."""
        return any(run.cure is not None for run in self._all(DIRECT))

    def proxy_flags(self) -> list[str]:
        """The options to recommend, since an agent also meets faults that no probe has shown.

        A cured failure can uncover another, so those through the proxy count as well.
        """
        runs = [*self._all(DIRECT), *self._all(PROXY)]
        called_for = {flag for run in runs for flag in run.cure or ()}
        more = {*called_for, *(self._proxy_flags or ())}.difference(USUAL_FLAGS)
        return [*USUAL_FLAGS, *sorted(more)]

    def smallest_request(self) -> Json | None:
        return next(
            (run.smallest_request for run in self._all(DIRECT) if run.smallest_request), None
        )

    def _all(self, route: str) -> list[ProbeAttempt]:
        return [run for runs in self.attempts.get(route, {}).values() for run in runs]

    def _is_synthetic(self) -> bool:
        return self.plan.synthetic or any(run.synthetic for run in self._all(DIRECT))

    def _proxy_command(self) -> str | None:
        if not self.is_curable():
            return None
        flags = " ".join(self._proxy_flags or self.proxy_flags()).split()
        ca_file = self._client.connection.ca_file
        upstream = safe_url(self.upstream, self._redactor)
        words = ["toolmend", "proxy", "--upstream", upstream, "--host", "127.0.0.1", *flags]
        return shlex.join([*words, *(["--ca-file", ca_file] if ca_file else [])])

    def results(self, route: str = DIRECT) -> Json:
        """The content of results.json. For PROXY, the proxied half as a run of its own."""
        plan, target, server = self.plan, self.target, self._survey.kind
        after = self.attempts.get(PROXY, {}) if route == DIRECT else {}
        probes = []
        for probe, attempts in self.attempts.get(route, {}).items():
            entry = {"id": probe.id, **summarise(attempts, plan.min_pass_rate, server)}
            entry["description"] = probe.description
            if probe in after:
                entry["with_proxy"] = summarise(after[probe], plan.min_pass_rate, server)
                if entry["repairable"] is not None:
                    # What the live proxy did outweighs what a recorded reply promised.
                    passes = entry["with_proxy"]["status"] == PASS
                    entry["repairable"] = passes and self.is_curable()
            probes.append(entry)
        proxied = [probe["with_proxy"] for probe in probes if "with_proxy" in probe]
        gates = [gate_is_met(entries) for entries in (probes, proxied) if entries]
        cures_nothing = proxied and not any(probe["repairable"] for probe in probes)
        command = self._proxy_command() if route == DIRECT and not cures_nothing else None
        return {
            "schema_version": SCHEMA_VERSION,
            "verdict": reach_verdict(probes, command, interrupted=self.interrupted),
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
            "server_kind": self._survey.kind and self._survey.kind.value,
            "settings": {
                "api": target.dialect.name,
                "client": plan.client,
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
            "proxy_command": command,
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
