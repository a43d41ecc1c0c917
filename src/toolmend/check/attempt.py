"""Runs a probe once, in each of its modes, and keeps only what is safe to save."""

from dataclasses import dataclass, field

from toolmend.check.http.client import SYNTHETIC_HEADER
from toolmend.check.judging.diagnosis import likely_cure
from toolmend.check.judging.finding import BY_SEVERITY, FAILED, PASS, Blame, Finding, server_fault
from toolmend.check.judging.strict_json import Json
from toolmend.check.probes.counting import drops_tools
from toolmend.check.probes.kit import Probe
from toolmend.check.trace import safe_line, trace_of
from toolmend.check.trial import Trial, TrialSetup

MODE_NAMES = {False: "whole", True: "streamed"}

# What follows when a model is not shown the tools.
_NO_CALL_CODES = ("no-attempt", "choice-ignored", "empty-reply", "reasoning-only", "token-limit")


@dataclass
class ProbeAttempt:
    status: str = PASS
    reason: str = ""
    code: str | None = None
    blame: Blame | None = None
    family: str | None = None
    # The proxy options that are meant for its failures: empty for the defaults, None for none.
    cure: frozenset[str] | None = None
    cure_is_shown: bool = False  # each failing reply passes once it is repaired
    smallest_request: Json | None = None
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


def attempt_probe(probe: Probe, setup: TrialSetup, seed: str) -> ProbeAttempt:
    trial, redactor = Trial(setup, seed), setup.redactor
    attempt = ProbeAttempt()
    findings: list[Finding] = []
    for streamed in probe.modes:
        found = trial.run(probe.run, streamed=streamed)
        attempt.modes[MODE_NAMES[streamed]] = min(found, key=_rank).status if found else PASS
        findings += found
    if findings:
        _explain(attempt, _with_tools_control(findings, trial), trial)
    attempt.smallest_request = trial.smallest_request
    attempt.warnings = list(dict.fromkeys(trial.warnings))
    for evidence in trial.evidence:
        reply, response = evidence.reply, evidence.response
        attempt.traces.append(trace_of(evidence, redactor, list(setup.client.connection.headers)))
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


def _with_tools_control(findings: list[Finding], trial: Trial) -> list[Finding]:
    """Where no call came at all, token counts show whether the model was shown the tools."""
    no_call_came = not any(evidence.reply.calls for evidence in trial.evidence)
    unexplained = min(findings, key=_rank).code in _NO_CALL_CODES
    if not (no_call_came and unexplained):
        return findings
    probed = len(trial.evidence)
    if not drops_tools(trial):
        del trial.evidence[probed:]  # a control that shows nothing is no evidence
        return findings
    reason = "the model is never shown the tools: words added to one add no tokens to the prompt"
    return [server_fault("tools-dropped", reason)]


def _explain(attempt: ProbeAttempt, findings: list[Finding], trial: Trial) -> None:
    redactor = trial.setup.redactor
    worst = min(findings, key=_rank)
    alike = [finding for finding in findings if finding.code == worst.code]
    requests = trial.evidence
    where = [f"{worst.family} format"] if worst.family else []
    # Say where it happened, unless it happened everywhere.
    labels = dict.fromkeys(finding.label for finding in alike if finding.label)
    if labels and len(labels) < len({evidence.label for evidence in requests}):
        where.append(", ".join(labels))
    modes = {finding.streamed for finding in alike}
    if worst.label and len(modes) < len({evidence.reply.streamed for evidence in requests}):
        where.append(MODE_NAMES[worst.streamed])
    reason = safe_line(worst.reason, redactor)
    attempt.reason = f"{reason} [{'; '.join(where)}]" if where else reason
    attempt.status, attempt.code, attempt.blame = worst.status, worst.code, worst.blame
    attempt.family = worst.family
    attempt.details = redactor.data(worst.details)
    if worst.refused_by:
        attempt.details["refused_by"] = worst.refused_by
    failures = [finding for finding in findings if finding.status in FAILED]
    likely = [likely_cure(finding, trial.target.dialect) for finding in failures]
    if cures := [cure for cure in likely if cure is not None]:
        attempt.cure = frozenset(flag for cure in cures for flag in cure)
        attempt.cure_is_shown = all(finding.cure is not None for finding in failures)
