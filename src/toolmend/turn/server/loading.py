"""Waits for a server that says that it is still loading its model."""

from toolmend.turn.record import TurnRecord, Waiting
from toolmend.turn.steps import Pause, Steps
from toolmend.wire.causes import Cause, ServerError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 2.0  # seconds


class LoadingWait:
    """For one turn, whose requests and probes share the one deadline."""

    def __init__(self, record: TurnRecord, seconds: float) -> None:
        self._record = record
        self._left = seconds
        self._pause = 0.0

    def wait_out(self, error: object) -> Steps[bool]:
        """Whether the error was that one, and it is now time to ask again."""
        is_loading = isinstance(error, ServerError) and error.cause is Cause.LOADING
        if not is_loading or self._left <= 0:
            return False
        if not self._pause:
            self._record.add(Waiting())
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE, self._left)
        self._left -= self._pause
        yield Pause(self._pause)
        return True
