"""Runs a probe once, in each of its modes, and keeps only what is safe to save."""

from dataclasses import dataclass, field

from toolmend.check.advice import advice_for
from toolmend.check.client import SYNTHETIC_HEADER, WorkerClient
from toolmend.check.finding import BY_SEVERITY, FAILED, PASS, Blame, Finding
from toolmend.check.probes.kit import Probe
from toolmend.check.trace import safe_line, trace_of
from toolmend.check.trial import Json, Target, Trial
from toolmend.redact import Redactor

MODE_NAMES = {False: "whole", True: "streamed"}


@dataclass
class ProbeAttempt:
    status: str = PASS
    reason: str = ""
    code: str | None = None
    blame: Blame | None = None
    advice: str | None = None
    family: str | None = None
    cure: tuple[str, ...] | None = None
    details: Json = field(default_factory=dict)
    modes: dict[str, str] = field(default_factory=dict)  # the status in each mode
    warnings: list[str] = field(default_factory=list)
    first_token_times: list[float] = field(default_factory=list)
    gaps: list[float] = field(default_factory=list)
    prompt_tokens: list[int] = field(default_factory=list)
    completion_tokens: list[int] = field(default_factory=list)
    seconds: float = 0.0
    synthetic: bool = False
    server: str = ""
    traces: list[Json] = field(default_factory=list)


def attempt_probe(
    probe: Probe, client: WorkerClient, target: Target, redactor: Redactor, seed: str
) -> ProbeAttempt:
    trial = Trial(client, target, redactor, seed)
    attempt = ProbeAttempt()
    findings: list[Finding] = []
    for streamed in probe.modes:
        found = trial.run(probe.run, streamed=streamed)
        attempt.modes[MODE_NAMES[streamed]] = min(found, key=_rank).status if found else PASS
        findings += found
    if findings:
        _explain(attempt, findings, trial, redactor)
    attempt.warnings = list(dict.fromkeys(trial.warnings))
    for exchange in trial.exchanges:
        reply, response = exchange.reply, exchange.response
        attempt.traces.append(trace_of(exchange, redactor, list(client.connection.headers)))
        attempt.seconds += response.seconds
        attempt.synthetic |= bool(response.header(SYNTHETIC_HEADER))
        server = f"{response.header('server')} {reply.server_build}".strip()
        attempt.server = max(attempt.server, safe_line(server, redactor), key=len)
        if reply.first_token_s is not None and reply.longest_gap_s is not None:
            attempt.first_token_times.append(reply.first_token_s)
            attempt.gaps.append(reply.longest_gap_s)
        if reply.prompt_tokens is not None:
            attempt.prompt_tokens.append(reply.prompt_tokens)
        if reply.completion_tokens is not None:
            attempt.completion_tokens.append(reply.completion_tokens)
    return attempt


def _rank(finding: Finding) -> tuple[bool, bool, int]:
    """Failures first, and of those the server's, since that is what can be fixed."""
    return (
        finding.status not in FAILED,
        finding.blame != Blame.SERVER,
        BY_SEVERITY.index(finding.status),
    )


def _explain(
    attempt: ProbeAttempt, findings: list[Finding], trial: Trial, redactor: Redactor
) -> None:
    worst = min(findings, key=_rank)
    alike = [finding for finding in findings if finding.code == worst.code]
    exchanges = trial.exchanges
    where = [f"{worst.family} format"] if worst.family else []
    # Say where it happened, unless it happened everywhere.
    labels = dict.fromkeys(finding.label for finding in alike if finding.label)
    if labels and len(labels) < len({exchange.label for exchange in exchanges}):
        where.append(", ".join(labels))
    modes = {finding.streamed for finding in alike}
    if worst.label and len(modes) < len({exchange.reply.streamed for exchange in exchanges}):
        where.append(MODE_NAMES[worst.streamed])
    reason = safe_line(worst.reason, redactor)
    attempt.reason = f"{reason} [{'; '.join(where)}]" if where else reason
    attempt.status, attempt.code, attempt.blame = worst.status, worst.code, worst.blame
    attempt.advice, attempt.family = advice_for(worst), worst.family
    attempt.details = redactor.data(worst.details)
    if worst.refused_by:
        attempt.details["refused_by"] = worst.refused_by
    cures = [finding.cure for finding in findings if finding.status in FAILED]
    if cures and None not in cures:
        attempt.cure = tuple(sorted({flag for cure in cures for flag in cure or ()}))
