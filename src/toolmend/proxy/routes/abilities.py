"""What a server does with stored state and with search, which no reply of the model's would show.

It is asked only when a request depends on it, and never in a way that runs the model.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from multidict import CIMultiDict

from toolmend.proxy.driver import follow
from toolmend.proxy.outgoing import OutgoingHeaders
from toolmend.proxy.services import Services
from toolmend.servers.questions import Question
from toolmend.turn.knowledge import MOST_MODELS, remember
from toolmend.turn.policy import Route
from toolmend.turn.server.inquiry import Inquiry

T = TypeVar("T")

FRESH_FOR = 600  # seconds


@dataclass(frozen=True, slots=True)
class _Answer:
    value: Any
    given_at: float


class ServerAbilities:
    def __init__(self, services: Services, clock: Callable[[], float] = time.monotonic) -> None:
        self._services, self._clock = services, clock
        self._answers: dict[int, _Answer] = {}

    async def ask(
        self, route: Route, headers: CIMultiDict[str], topic: str, question: Question[T]
    ) -> T:
        """The question makes GET requests only. A recent answer on the same topic stands for it."""
        key = hash((route.address, topic))  # of a fixed size, whatever the client calls its model
        if (known := self._answers.get(key)) and self._clock() - known.given_at < FRESH_FOR:
            recalled: T = known.value
            return recalled
        outgoing = OutgoingHeaders(self._services.settings, route.api.name, headers)
        inquiry = Inquiry(route)
        value = await follow(inquiry.ask(question), None, self._services.probes, outgoing)
        if not inquiry.has_failed:
            remember(self._answers, key, _Answer(value, self._clock()), MOST_MODELS)
        return value
