"""Finds out, from a prompt's size alone, what reaches the model and which rewrites help.

A probe is measured twice, the second time with padding in each text. If the size grows by all of
the padding, every text arrived. Comparing with and without a text would not do: role markers count
though the text is dropped, and a default system prompt replaces a missing one.

Everything here is a generator, which passes on whatever its `measure` yields.
"""

from collections.abc import Callable, Generator, Set
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from typing import Any, TypeVar

from toolmend.fit.calibration.probes import GENERAL_CURES, PROBES, FeatureProbe, Pad, Script
from toolmend.fit.features import Feature
from toolmend.fit.rewrites.table import AS_IT_CAME, FitPlan, Rewrite
from toolmend.wire.chat.content import said
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import Object
from toolmend.wire.registry import APIS

T = TypeVar("T")

_WORD = " the"
_MEASURED_WORDS = 96
# Each text gets one word more than the last, so that one shown twice cannot hide one that is lost.
_FEWEST_WORDS = 4
_TOLERATED_WORDS = 2


class Arrival(Enum):
    WHOLE = auto()
    IN_PART = auto()
    REFUSED = auto()
    UNKNOWN = auto()


PromptSize = int | Arrival  # a probe with no size is REFUSED or UNKNOWN
Measuring = Generator[Any, Any, T]
Measure = Callable[[ApiName, Object], Measuring[PromptSize]]
WriteProbe = Callable[[Pad], Object]


@dataclass(frozen=True)
class TemplateFinding:
    """What a model's template does with one feature."""

    arrival: Arrival  # without the cure
    cure: FitPlan
    # The probe that showed it. If that comes to another size one day, the model has changed.
    api: ApiName
    witness: Object


def simplest_probe(api: ApiName, words: int = 0) -> Object:
    return APIS[api].from_chat({"messages": [said("user", "Say" + _WORD * (1 + words))]})


def size_of_word(api: ApiName, measure: Measure) -> Measuring[float | None]:
    """What one word of padding adds, or None if this server's sizes show nothing."""
    sizes: list[int] = []
    # The last is there for servers that leave what they have cached out of the count.
    for words in (0, _MEASURED_WORDS, _MEASURED_WORDS // 2):
        if isinstance(size := (yield from measure(api, simplest_probe(api, words))), Arrival):
            return None
        sizes.append(size)
    plain, full, half = sizes
    if full <= plain:
        return None
    word = (full - plain) / _MEASURED_WORDS
    return word if abs((half - plain) / word - _MEASURED_WORDS / 2) < _TOLERATED_WORDS else None


class Calibration:
    """On one of a server's routes. `setting` has the features that every probe is written with."""

    def __init__(self, api: ApiName, measure: Measure, word: float, setting: Set[Feature]) -> None:
        self.api = api
        self._measure = measure
        self._word = word
        self._setting = setting

    def cure(self, probe: FeatureProbe, base: FitPlan) -> Measuring[TemplateFinding]:
        """The gentlest rewrites that, added to `base`, bring all of the probe to the model."""
        found = yield from self.examine(self.writing(probe, base))
        if found.arrival in (Arrival.WHOLE, Arrival.UNKNOWN):
            return found
        best = AS_IT_CAME if found.arrival is Arrival.IN_PART else None
        own = probe.cures[0] if probe.cures else AS_IT_CAME
        for cure in (*probe.cures, *(own | cure for cure in GENERAL_CURES)):
            arrival = (yield from self.examine(self.writing(probe, base | cure))).arrival
            if arrival in (Arrival.WHOLE, Arrival.UNKNOWN):
                best = cure
                break
            if arrival is Arrival.IN_PART and best is None:
                best = cure
        return TemplateFinding(found.arrival, best or AS_IT_CAME, self.api, found.witness)

    def examine(self, write: WriteProbe) -> Measuring[TemplateFinding]:
        probe, texts = padded(write, {})
        if isinstance(plain := (yield from self._measure(self.api, probe)), Arrival):
            return TemplateFinding(plain, AS_IT_CAME, self.api, probe)
        widths = {place: _FEWEST_WORDS + place for place in range(texts)}
        probe, _ = padded(write, widths)
        if not isinstance(size := (yield from self._measure(self.api, probe)), Arrival):
            size = yield from self._arrival(write, widths, plain, size)
        return TemplateFinding(size, AS_IT_CAME, self.api, probe)

    def result_image(self) -> Measuring[TemplateFinding]:
        """An image has no text to pad, but it takes more room than the note in its place."""
        probe = PROBES[Feature.IMAGE_RESULT]
        found = yield from self.examine(self.writing(probe))
        if found.arrival is not Arrival.WHOLE:
            return found
        sizes = []
        for plan in (AS_IT_CAME, FitPlan.of(Rewrite.IMAGES)):
            written, _ = padded(self.writing(probe, plan), {})
            sizes.append((yield from self._measure(self.api, written)))
        image, note = sizes
        is_dropped = isinstance(image, int) and isinstance(note, int) and image < note
        arrival = Arrival.IN_PART if is_dropped else Arrival.WHOLE
        return TemplateFinding(arrival, AS_IT_CAME, self.api, found.witness)

    def writing(self, probe: FeatureProbe, plan: FitPlan = AS_IT_CAME) -> WriteProbe:
        from_chat = APIS[self.api].from_chat
        return lambda pad: from_chat(plan.apply(Script(self._setting, pad).request(probe))[0])

    def _arrival(
        self, write: WriteProbe, widths: dict[int, int], plain: int, size: int
    ) -> Measuring[Arrival]:
        surplus = (size - plain) / self._word - sum(widths.values())
        if surplus < _TOLERATED_WORDS:
            return Arrival.WHOLE if surplus > -_TOLERATED_WORDS else Arrival.IN_PART
        # Something is shown more than once, so each text has to be measured by itself.
        for place in widths:
            alone = yield from self._measure(self.api, padded(write, {place: _FEWEST_WORDS})[0])
            if isinstance(alone, int) and (alone - plain) / self._word < _TOLERATED_WORDS:
                return Arrival.IN_PART
        return Arrival.WHOLE


def padded(write: WriteProbe, widths: dict[int, int]) -> tuple[Object, int]:
    """Gives the request and the number of its texts. Each ends alike, however it is padded."""
    places = count()

    def pad(text: str) -> str:
        # Numbered, as some templates find the last of the user's messages by its text.
        place = next(places)
        return f"{text} {place}" + _WORD * (1 + widths.get(place, 0))

    return write(pad), next(places)
