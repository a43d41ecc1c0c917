"""The line that `toolmend run` ends with, counted from the events that the proxy logs."""

import logging
from collections import Counter

# Fitting or recovery usually follows these. If not, the agent shows the failure itself.
_OFTEN_CURED = ("server-error", "failed-attempt")


class RunSummary(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._fits = self._recoveries = self._near_misses = self._warnings = 0
        self._rewrites: Counter[str] = Counter()
        self._families: Counter[str] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "fields", {})
        match record.msg:
            case "fit":
                self._fits += 1
                self._rewrites.update(fields["rewrites"].split(","))
            case "repair":
                self._families[fields["family"]] += 1
            case "recovery" if fields["outcome"] == "recovered":
                self._recoveries += 1
            case "near-miss":
                self._near_misses += 1
            case event if record.levelno >= logging.WARNING and event not in _OFTEN_CURED:
                self._warnings += 1

    def line(self) -> str:
        repairs = self._families.total()
        parts = [
            f"fitted {_count(self._fits, 'request', 'requests')}{_names(self._rewrites)}",
            f"repaired {_count(repairs, 'reply', 'replies')}{_names(self._families)}",
            f"recovered {_count(self._recoveries, 'turn', 'turns')}",
        ]
        if self._near_misses:
            parts.append(_count(self._near_misses, "near miss", "near misses"))
        if self._warnings:
            parts.append(_count(self._warnings, "warning", "warnings"))
        return ", ".join(parts)


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"


def _names(counted: Counter[str]) -> str:
    return f" ({', '.join(counted)})" if counted else ""
