"""One timer for all requests, which looks for silent upstreams and for keep-alives that are due.

Resetting a timer at every event would cost a tenth of all the work, so a relay only notes the time.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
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
    """A context for one request at a time, which ends a wait for a silent upstream."""

    def __init__(self, patrol: Patrol) -> None:
        self.waiting_since: float | None = None  # None while the client is the one to wait for
        self.on_silence: Callable[[UpstreamFailed], None] | None = None  # set during a wait
        self.on_round: Callable[[float], None] | None = None
        self._patrol = patrol

    def __enter__(self) -> "Watchdog":
        self._patrol.watchdogs.add(self)
        self._patrol.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._patrol.watchdogs.discard(self)
        self.on_round = None

    @asynccontextmanager
    async def time_limit(self) -> AsyncIterator[None]:
        """For a wait with no response to end, such as connecting. Raises UpstreamFailed."""
        try:
            async with asyncio.timeout(self._patrol.limit) as timeout:
                yield
        except TimeoutError:
            if timeout.expired():
                raise self._silence() from None
            raise

    def check(self, now: float) -> None:
        since = self.waiting_since
        if self.on_silence and since is not None and now - since >= self._patrol.limit:
            self.on_silence(self._silence())
        elif self.on_round:
            self.on_round(now)

    def _silence(self) -> UpstreamFailed:
        text = f"it sent nothing for {self._patrol.limit:g} s (see --timeout)"
        return UpstreamFailed("timeout", text)
