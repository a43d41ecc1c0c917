"""Puts saved runs side by side, and finds what got worse."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from toolmend.check.judging.finding import FAILED, PASS
from toolmend.check.results import SCHEMA_VERSION, wilson_interval

NOT_RUN = "not run"


@dataclass(frozen=True)
class SavedOutcome:
    status: str
    reason: str
    passed: int
    failed: int

    def __str__(self) -> str:
        decided = self.passed + self.failed
        return f"{self.status} {self.passed}/{decided}" if decided > 1 else self.status


@dataclass(frozen=True)
class SavedRun:
    name: str
    model: str
    synthetic: bool
    api: str  # with the client, if the run had one
    outcomes: dict[str, SavedOutcome]


def load_run(path: Path) -> SavedRun:
    """Reads a run's directory or its results.json. Raises ValueError with the cause."""
    file = path / "results.json" if path.is_dir() else path
    try:
        results = json.loads(file.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is not JSON; give a run's directory or results.json") from error
    if not isinstance(results, dict) or not isinstance(results.get("probes"), list):
        raise ValueError(f"{file} is not the results.json of a run")
    if results.get("schema_version") != SCHEMA_VERSION:
        raise ValueError(
            f"{file} has schema_version {results.get('schema_version')}, "
            f"and this release reads {SCHEMA_VERSION}"
        )
    outcomes = {}
    for probe in results["probes"]:
        if not isinstance(probe, dict) or not all(
            isinstance(probe.get(key), str) for key in ("id", "status")
        ):
            raise ValueError(f"{file} is not the results.json of a run: a probe lacks id or status")
        outcomes[probe["id"]] = _outcome(probe)
    folder = file.absolute().parent.name
    name = folder if file.name == "results.json" and folder else file.name
    model, synthetic = str(results.get("model", "")), results.get("synthetic") is True
    return SavedRun(name, model, synthetic, _api(results.get("settings")), outcomes)


def _api(settings: Any) -> str:
    """A run that names no API is from before there was a choice."""
    given = settings if isinstance(settings, dict) else {}
    client = f" ({given['client']})" if given.get("client") else ""
    return f"{given.get('api', 'chat')}{client}"


def _outcome(probe: dict[str, Any]) -> SavedOutcome:
    status = probe["status"]
    passed, failed = probe.get("passed"), probe.get("failed")
    if not (type(passed) is int and type(failed) is int and passed >= 0 and failed >= 0):
        passed, failed = int(status == PASS), int(status in FAILED)
    return SavedOutcome(status, str(probe.get("reason", "")), passed, failed)


def regressed(first: SavedOutcome, last: SavedOutcome) -> bool:
    """A pass became a failure, or the pass rate fell below the first run's 95% interval."""
    if first.status == PASS and last.status in FAILED:
        return True
    if not (first.passed and last.failed):
        return False
    lowest, _ = wilson_interval(first.passed, first.passed + first.failed)
    return last.passed / (last.passed + last.failed) < lowest


@dataclass(frozen=True)
class Comparison:
    header: list[str]
    rows: list[list[str]]
    regressions: dict[str, str]  # the last run's reason, by probe id
    shared: int  # how many probes both the first and the last run have
    has_counts: bool


def compare_runs(runs: Sequence[SavedRun]) -> Comparison:
    first, last = runs[0].outcomes, runs[-1].outcomes
    nothing_passes = all(outcome.status != PASS for outcome in last.values())
    models = [run.model + (" (synthetic)" if run.synthetic else "") for run in runs]
    rows = [["(model)", *models, ""]]
    if any(run.api != "chat" for run in runs):
        rows.append(["(api)", *(run.api for run in runs), ""])
    regressions = {}
    for probe in dict.fromkeys(probe for run in runs for probe in run.outcomes):
        change = ""
        if probe in first and probe in last:
            before, after = first[probe], last[probe]
            if regressed(before, after) or (before.status == PASS and nothing_passes):
                change, regressions[probe] = "regressed", after.reason
            elif before.status != PASS and after.status == PASS:
                change = "fixed"
            elif before.status == PASS and after.status != PASS:
                change = "no longer decided"
        rows.append([probe, *(str(run.outcomes.get(probe, NOT_RUN)) for run in runs), change])
    header = ["Probe", *(run.name for run in runs), "Change"]
    has_counts = any(o.passed + o.failed > 1 for run in runs for o in run.outcomes.values())
    return Comparison(header, rows, regressions, len(first.keys() & last.keys()), has_counts)
