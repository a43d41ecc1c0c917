"""How long a client has been kept waiting, which decides when it gets a keep-alive."""

from time import monotonic

_SILENT_PERIODS = 3  # of `--keep-alive`, within which a server's error still has its own status


class Pacing:
    def __init__(self, period: float) -> None:
        self.keep_alives = 0
        self.held_for = 0.0  # seconds in which the proxy held back what had arrived
        self._period = period
        self._output_at = self._written_at = monotonic()  # without keep-alives, and with them
        self._held_since: float | None = None

    def note_output(self) -> None:
        self._output_at = self._written_at = monotonic()

    def note_keep_alive(self) -> None:
        self.keep_alives += 1
        self._written_at = monotonic()

    def note_holding(self, is_holding: bool) -> None:
        if is_holding:
            self._held_since = self._held_since or monotonic()
        elif self._held_since:
            self.held_for += monotonic() - self._held_since
            self._held_since = None

    def is_quiet(self, now: float) -> bool:
        return now - self._written_at >= self._period

    def is_long_silence(self, now: float) -> bool:
        return now - self._output_at >= _SILENT_PERIODS * self._period
