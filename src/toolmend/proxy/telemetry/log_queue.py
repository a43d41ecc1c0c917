"""Writes log lines to a pipe or a terminal without ever making the proxy wait for its reader."""

import logging
import os
import select
import threading
from collections import deque
from collections.abc import Callable

from prometheus_client import Counter

DROPPED_LINES = Counter(
    "toolmend_dropped_log_lines", "Log lines that nobody read in time.", registry=None
)
_MOST_WAITING = 4096
_LAST_WAIT = 1  # seconds, at exit


class QueuedHandler(logging.Handler):
    """`notice` gives the record that stands in for a number of dropped lines.

    Its thread writes to the descriptor itself. Stuck inside `sys.stderr`, it would hold a lock that
    the interpreter needs in order to exit.
    """

    def __init__(self, descriptor: int, notice: Callable[[int], logging.LogRecord]) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._notice = notice
        self._waiting: deque[str] = deque()  # the first is being written
        self._dropped = 0  # since the last notice
        self._changed = threading.Condition()
        threading.Thread(target=self._write_forever, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        with self._changed:
            if self._dropped or len(self._waiting) >= _MOST_WAITING:
                self._dropped += 1
                DROPPED_LINES.inc()
            else:
                self._waiting.append(self.format(record))
                self._changed.notify_all()

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, _LAST_WAIT)

    def _write_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
            try:
                self._write(f"{self._waiting[0]}\n".encode(errors="replace"))
            except OSError:  # the reader has gone
                DROPPED_LINES.inc()
            with self._changed:
                self._waiting.popleft()
                if self._dropped and len(self._waiting) < _MOST_WAITING // 2:
                    self._waiting.append(self.format(self._notice(self._dropped)))
                    self._dropped = 0
                self._changed.notify_all()

    def _write(self, line: bytes) -> None:
        while line:
            try:
                line = line[os.write(self._descriptor, line) :]
            except BlockingIOError:  # Node.js leaves the pipes that it shares non-blocking
                select.select([], [self._descriptor], [])
