"""What a server does with stored state and with search, which no reply of the model's would show.

It is asked only when a request depends on it, and never in a way that runs the model.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from multidict import CIMultiDict

from toolmend.proxy.outgoing import OutgoingHeaders
from toolmend.proxy.services import Services
from toolmend.servers.questions import PageRequest, Question, ask_async
from toolmend.turn.knowledge import MOST_MODELS, remember
from toolmend.turn.policy import Route
from toolmend.turn.steps import ProbeReply, SendProbe
from toolmend.wire.jsonio import Unreadable, loads

T = TypeVar("T")

FRESH_FOR = 600  # seconds
_PATIENCE = 5  # seconds for each page
# Any other status may be this client's own, such as 401, or may pass, such as 503.
_LASTING_STATUSES = (200, 400, 404, 405, 501)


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
        has_failed = False

        async def fetch(page: PageRequest) -> Any:
            nonlocal has_failed
            if has_failed:  # so that a silent server costs one wait
                return None
            probe = SendProbe(route.beside(page.path), None, patience=_PATIENCE)
            reply = await self._services.probes.send(probe, outgoing.for_probe(probe))
            has_failed = not (isinstance(reply, ProbeReply) and reply.status in _LASTING_STATUSES)
            return _page_in(reply) if isinstance(reply, ProbeReply) else None

        value = await ask_async(question, fetch)
        if not has_failed:
            remember(self._answers, key, _Answer(value, self._clock()), MOST_MODELS)
        return value


def _page_in(reply: ProbeReply) -> Any:
    try:
        return loads(reply.body) if reply.status == 200 else None
    except Unreadable:
        return None
