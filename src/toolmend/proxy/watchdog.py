"""One timer per request, for the upstream's silence and for keep-alives.

Resetting a timer at every event would cost a tenth of all the work. The relay only notes the time,
and the timer looks at it when it fires.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from types import TracebackType


class Silence(Exception):
    """The upstream sent nothing for too long."""


class Watchdog:
    """A context that raises Silence when `waiting_since` grows older than the limit."""

    def __init__(self, limit: float) -> None:
        self.waiting_since: float | None = monotonic()  # None while the wait is not the upstream's
        self._limit = limit
        self._task = asyncio.current_task()
        self._expired = False
        self._tick: Callable[[], float] | None = None
        self._timer = asyncio.get_running_loop().call_later(limit, self._check)

    def __enter__(self) -> "Watchdog":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._timer.cancel()
        self._tick = None
        if kind is asyncio.CancelledError and self.take_expiry():
            raise Silence

    def take_expiry(self) -> bool:
        """Whether a cancellation that was just caught came from here alone."""
        expired, self._expired = self._expired, False
        return expired and self._task is not None and self._task.uncancel() == 0

    def also_call(self, tick: Callable[[], float]) -> None:
        """Call `tick` now, and again after as many seconds as it returns."""
        self._tick = tick
        self._timer.cancel()
        self._check()

    def _check(self) -> None:
        waited = 0 if self.waiting_since is None else monotonic() - self.waiting_since
        if waited >= self._limit and self._task is not None:
            self._expired = True
            self._task.cancel()
            return
        delay = min(self._limit - waited, self._tick() if self._tick else self._limit)
        self._timer = asyncio.get_running_loop().call_later(max(delay, 0.002), self._check)
