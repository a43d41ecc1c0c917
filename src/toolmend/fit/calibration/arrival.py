"""Finds out, from token counts alone, what reaches a model's prompt and which rewrites help.

A probe is sent twice, the second time with padding in each text. If the count grows by all of the
padding, every text arrived. Comparing with and without a text would not do: role markers count
though the text is dropped, and a default system prompt replaces a missing one.
"""

from collections.abc import Awaitable, Callable, Set
from enum import Enum, auto
from itertools import count

from toolmend.fit.calibration.native_probes import OWN_PROBES, Pad
from toolmend.fit.calibration.probes import GENERAL_CURES, PROBES, FeatureProbe, Script
from toolmend.fit.features import Feature
from toolmend.fit.rewrites.table import AS_IT_CAME, FitPlan, Rewrite
from toolmend.wire.chat.content import said
from toolmend.wire.jsonio import Object
from toolmend.wire.registry import APIS

_WORD = " the"
_MEASURED_WORDS = 96
# Each text gets one word more than the last, so that one shown twice cannot hide one that is lost.
_FEWEST_WORDS = 4
_TOLERATED_WORDS = 2
# A first turn with tools is judged by the turns that will follow. Translating only those would
# change the whole prompt in mid-conversation.
_OF_EVERY_AGENT = {
    Feature.CALLS,
    Feature.PARALLEL_CALLS,
    Feature.LEAD,
    Feature.LEAD_AND_REASONING,
    Feature.USER_AFTER_RESULT,
}


class Uncounted(Enum):
    REFUSED = auto()
    UNKNOWN = auto()


class _Arrival(Enum):
    WHOLE = auto()
    IN_PART = auto()
    REFUSED = auto()
    UNKNOWN = auto()


TokenCount = int | Uncounted
# Gives the prompt tokens of a request in an API. It is asked the same things again and again.
CountTokens = Callable[[str, Object], Awaitable[TokenCount]]
_Write = Callable[[Pad], Object]


class Calibration:
    def __init__(self, api: str, count_tokens: CountTokens) -> None:
        """`api` is the one that rewritten requests go out on: Chat, or Ollama's."""
        self._api = api
        self._count = count_tokens
        self._tokens_per_word = 0.0
        self.counts_tokens = False
        self.refuses_everything = False

    async def begin(self) -> None:
        """Sends the simplest probe. Unless the server `counts_tokens`, no other may follow."""
        counts: list[int] = []
        # The last is there for servers that leave what they have cached out of the count.
        for words in (0, _MEASURED_WORDS, _MEASURED_WORDS // 2):
            request = {"messages": [said("user", "Say" + _WORD * (1 + words))]}
            if isinstance(tokens := await self._count(self._api, request), Uncounted):
                self.refuses_everything = tokens is Uncounted.REFUSED
                return
            counts.append(tokens)
        plain, full, half = counts
        self._tokens_per_word = (full - plain) / _MEASURED_WORDS
        if full > plain:
            error = self._words(half - plain) - _MEASURED_WORDS / 2
            self.counts_tokens = abs(error) < _TOLERATED_WORDS

    async def needs_translation(self, api: str, features: Set[Feature]) -> bool:
        """Whether the server's own Messages or Responses route refuses or drops any of these."""
        if Feature.TOOLS in features:
            features = features | _OF_EVERY_AGENT
        writes = [write for each, write in OWN_PROBES[api].items() if each in features]
        writes += [_writing(api, features, PROBES[each]) for each in PROBES if each in features]
        for write in writes:
            if await self._arrival(api, write) in (_Arrival.IN_PART, _Arrival.REFUSED):
                return True
        return Feature.IMAGE_RESULT in features and await self._drops_result_image(api, features)

    async def _drops_result_image(self, api: str, features: Set[Feature]) -> bool:
        """An image takes more tokens than the note that could stand in its place."""
        counts = []
        for plan in (AS_IT_CAME, FitPlan.of(Rewrite.IMAGES)):
            write = _writing(api, features, PROBES[Feature.IMAGE_RESULT], plan)
            counts.append(await self._count(api, _padded(write, {})[0]))
        image, note = counts
        return isinstance(image, int) and isinstance(note, int) and image < note

    async def cures(self, features: Set[Feature], plan: FitPlan) -> FitPlan:
        """`plan`, and what else it takes for all of these features to reach the prompt."""
        for feature, probe in PROBES.items():
            if feature in features:
                plan = await self._cured(features, probe, plan)
        return plan

    async def _cured(self, features: Set[Feature], probe: FeatureProbe, plan: FitPlan) -> FitPlan:
        own = probe.cures[0] if probe.cures else AS_IT_CAME
        accepted = None
        for cure in (AS_IT_CAME, *probe.cures, *(own | cure for cure in GENERAL_CURES)):
            arrival = await self._arrival(
                self._api, _writing(self._api, features, probe, plan | cure)
            )
            if arrival in (_Arrival.WHOLE, _Arrival.UNKNOWN):
                return plan | cure
            if arrival is _Arrival.IN_PART and accepted is None:
                accepted = cure
        return plan | (accepted or AS_IT_CAME)

    async def _arrival(self, api: str, write: _Write) -> _Arrival:
        plain_request, texts = _padded(write, {})
        if isinstance(plain := await self._count(api, plain_request), Uncounted):
            return _Arrival[plain.name]
        widths = {place: _FEWEST_WORDS + place for place in range(texts)}
        if isinstance(padded := await self._count(api, _padded(write, widths)[0]), Uncounted):
            return _Arrival[padded.name]
        surplus = self._words(padded - plain) - sum(widths.values())
        if surplus < _TOLERATED_WORDS:
            return _Arrival.WHOLE if surplus > -_TOLERATED_WORDS else _Arrival.IN_PART
        # Something is shown more than once, so each text has to be counted by itself.
        for place in widths:
            alone = await self._count(api, _padded(write, {place: _FEWEST_WORDS})[0])
            if isinstance(alone, int) and self._words(alone - plain) < _TOLERATED_WORDS:
                return _Arrival.IN_PART
        return _Arrival.WHOLE

    def _words(self, tokens: int) -> float:
        return tokens / self._tokens_per_word


def _writing(
    api: str, features: Set[Feature], probe: FeatureProbe, plan: FitPlan = AS_IT_CAME
) -> _Write:
    return lambda pad: APIS[api].from_chat(plan.apply(Script(features, pad).request(probe))[0])


def _padded(write: _Write, widths: dict[int, int]) -> tuple[Object, int]:
    """Gives the request and the number of its texts. Each ends alike, however it is padded."""
    places = count()

    def pad(text: str) -> str:
        # Numbered, as some templates find the last of the user's messages by its text.
        place = next(places)
        return f"{text} {place}" + _WORD * (1 + widths.get(place, 0))

    return write(pad), next(places)
