"""One timer for all requests, which looks for silent upstreams and for keep-alives that are due.

Resetting a timer at every event would cost a tenth of all the work, so a relay only notes the time.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from types import TracebackType

from toolmend.proxy.transport.failures import UpstreamFailed

_LONGEST_ROUND = 0.25
_ROUNDS_PER_LIMIT = 10


class Patrol:
    def __init__(self, limit: float, keep_alive: float) -> None:
        self.limit = limit
        self.watchdogs: set[Watchdog] = set()
        self._period = min(_LONGEST_ROUND, min(limit, keep_alive) / _ROUNDS_PER_LIMIT)
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._period, self._make_round)

    def _make_round(self) -> None:
        self._timer = None
        if self.watchdogs:
            self.start()
        now = monotonic()
        for watchdog in self.watchdogs:
            watchdog.check(now)


class Watchdog:
    """A context that cancels its task when `waiting_since` grows older than the limit."""

    def __init__(self, patrol: Patrol) -> None:
        self.waiting_since: float | None = None  # None while the wait is not the upstream's
        self.on_round: Callable[[float], None] | None = None
        self._patrol = patrol
        self._task = asyncio.current_task()
        self._expired = False

    def __enter__(self) -> "Watchdog":
        self._patrol.watchdogs.add(self)
        self._patrol.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._patrol.watchdogs.discard(self)
        self.on_round = None

    @property
    def silence(self) -> UpstreamFailed:
        text = f"it sent nothing for {self._patrol.limit:g} s (see --timeout)"
        return UpstreamFailed("timeout", text)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Raises UpstreamFailed if the upstream is silent for too long."""
        self.waiting_since = monotonic()
        try:
            yield
        except asyncio.CancelledError:
            if self.take_expiry():
                raise self.silence from None
            raise
        finally:
            self.waiting_since = None

    def take_expiry(self) -> bool:
        """Whether a cancellation that was just caught came from here alone."""
        expired, self._expired = self._expired, False
        return expired and self._task is not None and self._task.uncancel() == 0

    def check(self, now: float) -> None:
        since = self.waiting_since
        if since is not None and now - since >= self._patrol.limit and self._task is not None:
            self.waiting_since, self._expired = None, True
            self._task.cancel()
        elif self.on_round:
            self.on_round(now)
