"""What is known of each model. It holds no text from any conversation.

Nothing here expires, or a running conversation would change its form. A fact is put to the test
from time to time instead, and only contrary evidence retires it.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from toolmend.fit.calibration.arrival import PromptSize, TemplateFinding
from toolmend.fit.calibration.meters import Meter
from toolmend.fit.features import Feature
from toolmend.fit.remedies import Remedy
from toolmend.fit.rewrites.table import FitPlan
from toolmend.turn.record import LONGEST_NAME, Detour, ModelKey
from toolmend.turn.server.notes import ServerNotes
from toolmend.turn.trust import Trust
from toolmend.wire.codec import ApiName

MOST_MODELS = 64
# These are for each model.
MOST_FACTS = 256
MOST_FINDINGS = 1024
MOST_PROBES = 4096
MOST_CONVERSATIONS = 256

SIGHTINGS_TO_RELY_ON = 2  # for a guess or a detour


@dataclass
class Fact:
    """That a remedy or a detour is needed."""

    trust: Trust
    sightings: int = 0  # with no success in between
    conversation: bytes | None = None  # if all of them were in the same one


# The route, the features that every probe has, the rewrites that it has in any case, and what it
# is about.
FindingKey = tuple[ApiName, frozenset[Feature], FitPlan, Feature | frozenset[Feature]]


@dataclass(eq=False)
class TemplateNotes:
    """What probes have shown. It is replaced as a whole when one shows that the model changed."""

    trust: Trust
    meters: dict[ApiName, Meter | None] = field(default_factory=dict)  # None if none works
    missing_meters: set[Meter] = field(default_factory=set)
    sizes: dict[bytes, PromptSize] = field(default_factory=dict)  # by the digest of the probe
    findings: dict[FindingKey, TemplateFinding] = field(default_factory=dict)
    crashes: dict[bytes, None] = field(default_factory=dict)  # probes that met one, by digest
    refusals: dict[str, int] = field(default_factory=dict)  # of the simplest probe, by API
    measured_at: float = 0
    tests: int = 0  # so far


@dataclass(eq=False)
class ModelNotes:
    key: ModelKey
    template: TemplateNotes
    used_at: float
    facts: dict[Remedy, Fact] = field(default_factory=dict)
    detours: dict[Detour, Fact] = field(default_factory=dict)
    conversations: dict[bytes, None] = field(default_factory=dict)  # digests of answered ones
    # Of those with a refusal that the findings do not explain, though they were tested for it.
    unexplained: dict[bytes, None] = field(default_factory=dict)
    rewrites: set[str] = field(default_factory=set)  # all that its requests have needed
    signature: bytes = b""  # of its last reply
    ends_streams: bool = False
    has_lost_text: bool = False
    next_check_for_lost_text: float = 0

    @property
    def is_blank(self) -> bool:
        return not (self.template.findings or self.facts or self.detours or self.ends_streams)

    @property
    def is_ollama(self) -> bool:
        return Meter.RENDER_ONLY in self.template.meters.values() or b"fp_ollama" in self.signature

    def doubt(self) -> None:
        """The name may stand for another model now."""
        self.ends_streams = False
        for fact in (*self.facts.values(), *self.detours.values()):
            fact.trust.is_doubted = True
        self.template.trust.is_doubted = True

    def start_over(self, now: float) -> None:
        """The name does stand for another model now."""
        self.template = TemplateNotes(Trust(now))
        self.ends_streams = self.has_lost_text = False
        self.facts.clear()
        self.detours.clear()
        self.rewrites.clear()


class Knowledge:
    """One for each proxy. It is used on the loop's thread only."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._notes: dict[ModelKey, ModelNotes] = {}
        self._servers: dict[str, ServerNotes] = {}

    def of(self, address: str, model: str) -> ModelNotes:
        key, now = (address[:LONGEST_NAME], model[:LONGEST_NAME]), self.clock()
        notes = self._notes.get(key) or ModelNotes(key, TemplateNotes(Trust(now)), now)
        notes.used_at = now
        if key not in self._notes and len(self._notes) == MOST_MODELS:
            # A client's mistyped names must not push out what is known of real models.
            blank = (old for old, each in self._notes.items() if each.is_blank)
            self._notes.pop(next(blank, key), None)
        remember(self._notes, key, notes, MOST_MODELS)
        return notes

    def of_server(self, root: str) -> ServerNotes:
        notes = self._servers.get(key := root[:LONGEST_NAME]) or ServerNotes()
        remember(self._servers, key, notes, MOST_MODELS)
        return notes

    def listed(self) -> list[ModelNotes]:
        """The least recently used comes first."""
        return list(self._notes.values())


def remember(entries: dict[Any, Any], key: object, value: object, most: int) -> None:
    """Past the bound, the entry that was set longest ago is dropped."""
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > most:
        del entries[next(iter(entries))]
