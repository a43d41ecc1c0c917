"""When something that is relied on has to be tested again."""

from dataclasses import dataclass

# Uses between two tests, at first and at most. Each test that a fact passes doubles them.
FIRST_INTERVAL, LONGEST_INTERVAL = 4, 16
LONGEST_DETOUR_INTERVAL = 64  # a detour's test costs a whole reply
STALE_AFTER = 60  # seconds, after which a new conversation begins with a test


@dataclass
class Trust:
    tested_at: float
    uses: int = 0  # since then
    interval: int = FIRST_INTERVAL
    is_doubted: bool = False  # there are signs that the server has restarted

    def is_due(self, now: float, *, is_first_turn: bool) -> bool:
        is_stale = is_first_turn and now - self.tested_at > STALE_AFTER
        return self.is_doubted or is_stale or self.uses >= self.interval

    def renew(self, now: float, longest: int = LONGEST_INTERVAL) -> None:
        if self.uses >= self.interval:
            self.interval = min(2 * self.interval, longest)
        self.tested_at, self.uses, self.is_doubted = now, 0, False
