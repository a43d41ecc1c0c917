"""What the proxy has learnt about each model. It holds no text from any conversation."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

# Counted from the first lesson and not from the last use, as the model behind a name can change.
LIFETIME = 30 * 60
MOST_MODELS = 64
_LONGEST_NAME = 256


@dataclass(eq=False)
class ModelNotes:
    server: str
    model: str
    expires: float
    ends_streams: bool = False
    detours: dict[str, int] = field(default_factory=dict)

    @property
    def rewrites(self) -> list[str]:
        """The names of the rewrites that requests to this model have needed."""
        return []


class Models:
    """One for each proxy, used on the loop's thread only."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._notes: dict[tuple[str, str], ModelNotes] = {}  # the least recently used is first

    def known(self, server: str, model: str) -> ModelNotes:
        key = (server, model[:_LONGEST_NAME])
        now = self.clock()
        notes = self._notes.pop(key, None)
        if notes is None or notes.expires <= now:
            notes = ModelNotes(*key, expires=now + LIFETIME)
        self._notes[key] = notes
        if len(self._notes) > MOST_MODELS:
            del self._notes[next(iter(self._notes))]
        return notes

    def listed(self) -> list[ModelNotes]:
        now = self.clock()
        return [notes for notes in self._notes.values() if notes.expires > now]
