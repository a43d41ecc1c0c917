"""Sums a probe's attempts up as its entry in results.json."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

from toolmend.check.attempt import MODE_NAMES, ProbeAttempt
from toolmend.check.judging.finding import BY_SEVERITY, FAIL, FAILED, PASS, Blame
from toolmend.check.judging.strict_json import Json
from toolmend.check.probes.kit import Probe
from toolmend.check.reports.advice import advice_for
from toolmend.servers.kinds import ServerKind

SCHEMA_VERSION = 1
_Z_95 = 1.959964

# What a model may get wrong by itself, and a server too if it shows in only one mode.
_ONE_MODE_CODES = (
    *("wrong-value", "wrong-tool", "mistyped", "emptied", "changed-text", "invalid-value"),
    *("extra-calls", "fewer-calls", "no-attempt", "reasoning-only", "acted", "forgot"),
    *("ignored-result", "model-ignores", "maybe-truncated", "empty-reply", "maybe-swallowed"),
)


def wilson_interval(passed: int, runs: int) -> tuple[float, float]:
    """The 95% Wilson score interval, which stays honest at 0 and at all of a few runs."""
    rate, spread = passed / runs, _Z_95**2 / runs
    centre = (rate + spread / 2) / (1 + spread)
    half = _Z_95 * math.sqrt(rate * (1 - rate) / runs + spread / (4 * runs)) / (1 + spread)
    return max(0.0, centre - half), min(1.0, centre + half)


def blame_one_mode_faults(attempts: dict[Probe, list[ProbeAttempt]]) -> None:
    """A fault that shows in only one mode, on every repeat, is the server's."""
    for probe, own in attempts.items():
        paired = [
            runs
            for other, runs in attempts.items()
            if other is probe or (probe.pair and other.pair == probe.pair)
        ]
        for mode in MODE_NAMES.values():
            statuses = [run.modes[mode] for runs in paired for run in runs if mode in run.modes]
            if set(statuses) != {PASS} or any(run.status == PASS for run in own):
                continue
            for run in own:
                if run.code in _ONE_MODE_CODES and run.blame != Blame.SERVER:
                    run.status, run.blame, run.code = FAIL, Blame.SERVER, "one-mode"
                    run.reason += f"; the same request passes when {mode}"


def summarise(
    attempts: Sequence[ProbeAttempt], min_pass_rate: float, server: ServerKind | None
) -> Json:
    passed = sum(attempt.status == PASS for attempt in attempts)
    failures = [attempt for attempt in attempts if attempt.status in FAILED]
    # A run that is inconclusive or unsupported counts neither way.
    decided = passed + len(failures)
    meets_gate = not decided or passed / decided >= min_pass_rate
    typical = _typical(failures or ([] if passed else attempts))
    summary = _diagnosis(typical, server)
    if failures and not all(attempt.cure_is_shown for attempt in failures):
        summary["repairable"] = False
    if passed and meets_gate:
        summary["status"] = PASS
        if failures:
            summary["reason"] = f"{len(failures)} of {decided} runs failed: {typical.reason}"
    first_tokens = [seconds for attempt in attempts for seconds in attempt.first_token_times]
    gaps = [seconds for attempt in attempts for seconds in attempt.gaps]
    prompts = [count for attempt in attempts for count in attempt.prompt_tokens]
    completions = [count for attempt in attempts for count in attempt.completion_tokens]
    return summary | {
        "runs": len(attempts),
        "passed": passed,
        "failed": len(failures),
        "pass_rate": round(passed / decided, 4) if decided else None,
        "interval": [round(end, 4) for end in wilson_interval(passed, decided)]
        if decided
        else None,
        "meets_gate": meets_gate,
        "first_token_s": round(statistics.median(first_tokens), 3) if first_tokens else None,
        "longest_gap_s": round(max(gaps), 3) if gaps else None,
        "prompt_tokens": sum(prompts) if prompts else None,
        "completion_tokens": sum(completions) if completions else None,
        "seconds": round(sum(attempt.seconds for attempt in attempts), 3),
        "warnings": list(dict.fromkeys(text for run in attempts for text in run.warnings)),
        "attempts": [_diagnosis(attempt, server) for attempt in attempts],
    }


def _typical(attempts: Sequence[ProbeAttempt]) -> ProbeAttempt:
    """The first of the commonest outcome, or a pass if there are none."""
    counts = Counter(attempt.code for attempt in attempts)
    return min(
        attempts,
        key=lambda a: (-counts[a.code], a.blame != Blame.SERVER, BY_SEVERITY.index(a.status)),
        default=ProbeAttempt(),
    )


def _diagnosis(attempt: ProbeAttempt, server: ServerKind | None) -> Json:
    return {
        "status": attempt.status,
        "reason": attempt.reason or "as expected",
        "code": attempt.code,
        "blame": attempt.blame and attempt.blame.value,
        "advice": attempt.code and advice_for(attempt.code, attempt.family, server),
        "family": attempt.family,
        "repairable": attempt.cure_is_shown if attempt.status in FAILED else None,
        "proxy_options": None if attempt.cure is None else sorted(attempt.cure),
        **attempt.details,
    }


def gate_is_met(probes: Sequence[Json]) -> bool:
    """Every probe reaches the pass rate, and something passed."""
    return all(p["meets_gate"] for p in probes) and any(p["status"] == PASS for p in probes)
