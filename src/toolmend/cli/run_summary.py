"""The line that `toolmend run` ends with, counted from the events that the proxy logs."""

import logging
from collections import Counter
from collections.abc import Iterable

_MOST_NAMES = 6


class Summary(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Counter[str] = Counter()
        self._rewrites: Counter[str] = Counter()
        self._families: Counter[str] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        event, fields = str(record.msg), getattr(record, "fields", {})
        self._counts[event] += 1
        if event == "repair":
            self._families[fields["family"]] += 1

    def line(self) -> str:
        counts = self._counts
        parts = [
            f"fitted {_count(counts['fit'], 'request')}{_names(self._rewrites)}",
            f"repaired {_count(counts['repair'], 'reply', 'replies')}{_names(self._families)}",
            f"recovered {_count(counts['recovered'], 'call')}",
        ]
        return ", ".join(parts)


def _count(number: int, one: str, many: str | None = None) -> str:
    return f"{number} {one if number == 1 else many or f'{one}s'}"


def _names(counted: Counter[str]) -> str:
    names: Iterable[str] = (name for name, _ in counted.most_common(_MOST_NAMES))
    more = ", ..." if len(counted) > _MOST_NAMES else ""
    return f" ({', '.join(names)}{more})" if counted else ""
