"""What the proxy has learnt about each model. It holds no text from any conversation."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from toolmend.fit.calibration.arrival import TokenCount
from toolmend.fit.rewrites.table import FitPlan
from toolmend.fit.shapes import RequestShape

# Counted from the first request and not from the last, as the model behind a name can change.
LIFETIME = 30 * 60
MOST_MODELS = 64
MOST_SHAPES = 256  # for each model
MOST_PROBES = 2048
_LONGEST_NAME = 256


@dataclass(frozen=True)
class Lesson:
    """The form that a server took for one shape of request."""

    plan: FitPlan
    rewrites: tuple[str, ...]  # those of the plan that changed something
    certain: bool = True  # if not, the error may have been a passing one


@dataclass(eq=False)
class ProbeCounts:
    """What each probe came to, by its digest. The lock is held while one is sent."""

    counts: dict[bytes, TokenCount] = field(default_factory=dict)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def add(self, digest: bytes, count: TokenCount) -> None:
        self.counts[digest] = count
        _drop_oldest(self.counts, MOST_PROBES)


@dataclass(eq=False)
class ModelNotes:
    server: str
    model: str
    expires: float
    ends_streams: bool = False
    detours: dict[str, int] = field(default_factory=dict)
    lessons: dict[bytes, Lesson] = field(default_factory=dict)  # by the digest of a shape
    probes: ProbeCounts = field(default_factory=ProbeCounts)
    next_shortfall_check: float = 0
    _doubted: bool = False

    def recall(self, shape: RequestShape) -> Lesson | None:
        lesson = self.lessons.get(shape.these_tools) or self.lessons.get(shape.any_tools)
        return lesson if lesson and lesson.certain else None

    def learn(self, key: bytes, lesson: Lesson) -> None:
        self.lessons[key] = lesson
        _drop_oldest(self.lessons, MOST_SHAPES)

    def doubt(self) -> None:
        """A remembered form lost text. Only once, as a small context would do so at every turn."""
        if not self._doubted:
            self._doubted = True
            self.forget()

    def forget(self) -> None:
        """The name now stands for another model, or may do so soon."""
        self.ends_streams = False
        self.detours.clear()
        self.lessons.clear()
        self.probes = ProbeCounts()

    @property
    def rewrites(self) -> list[str]:
        """The names of the rewrites that requests to this model have needed."""
        return sorted({name for lesson in self.lessons.values() for name in lesson.rewrites})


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
        _drop_oldest(self._notes, MOST_MODELS)
        return notes

    def listed(self) -> list[ModelNotes]:
        now = self.clock()
        return [notes for notes in self._notes.values() if notes.expires > now]


def _drop_oldest(entries: dict[Any, Any], most: int) -> None:
    if len(entries) > most:
        del entries[next(iter(entries))]
