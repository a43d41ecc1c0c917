"""Keep a turn from the bytes that its client is sent, before the client has the last of them."""

import asyncio
import logging

from toolmend.proxy.compute import Workload, compute
from toolmend.proxy.responses.resolving import Resolution, finished_turn
from toolmend.proxy.responses.store import Owner, TurnStore
from toolmend.proxy.services import Services
from toolmend.proxy.telemetry.logs import log
from toolmend.wire.codec import ApiName
from toolmend.wire.jsonio import Object
from toolmend.wire.responses.sent import ResponseReader
from toolmend.wire.responses.to_chat import PREVIOUS

_SWEEP_INTERVAL = 60  # seconds
_TOO_LARGE = "a Responses conversation is over --store-limit, so it cannot be continued by id"
_MAYBE_IGNORED = (
    "the server's reply does not repeat the `previous_response_id` that it was left to resolve, "
    "so it may have answered without the earlier turns"
)


class Sweeper:
    """Drops old turns also while no request comes."""

    def __init__(self, store: TurnStore) -> None:
        self._store = store
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        if self._timer is None and len(self._store):
            self._timer = asyncio.get_running_loop().call_later(_SWEEP_INTERVAL, self._sweep)

    def _sweep(self) -> None:
        self._timer = None
        self._store.drop_idle()
        self.start()


class TurnKeeper:
    """Listens to one reply. A fault here never costs the client that reply."""

    def __init__(
        self,
        services: Services,
        store: TurnStore,
        owner: Owner,
        resolution: Resolution,
        *,
        wants_keeping: bool,
    ) -> None:
        self.was_resolved = False  # the server was sent the conversation, and not the ids
        self._reporter, self._store = services.reporter, store
        self._owner, self._resolution = owner, resolution
        self._wants_keeping = wants_keeping
        settings = services.settings
        self._reader = ResponseReader(max(settings.store_limit, settings.options.max_held))

    def listen(self, data: bytes) -> None:
        try:
            if response := self._reader.feed(data):
                self._finished(response)
        except Exception as error:
            self._reporter.fault(ApiName.RESPONSES, error)

    async def close(self) -> None:
        """Call it once the exchange is over. A whole reply goes out only after that."""
        try:
            size = self._reader.body_size
            if size and (response := await compute(Workload(json=size), self._reader.whole)):
                self._finished(response)
            elif self._reader.is_too_large and self._wants_keeping:
                log("caution", logging.WARNING, text=_TOO_LARGE)
        except Exception as error:
            self._reporter.fault(ApiName.RESPONSES, error)

    def _finished(self, response: Object) -> None:
        resolution = self._resolution
        if resolution.unknown_previous and response.get(PREVIOUS) != resolution.unknown_previous:
            log("caution", logging.WARNING, text=_MAYBE_IGNORED)
        turn, output = finished_turn(response, self._reader, was_resolved=self.was_resolved)
        # After an unknown id, only the server has the whole conversation.
        if not (self._wants_keeping and turn.id) or resolution.unknown:
            self._store.disown(self._owner, turn)
        elif not self._store.keep(self._owner, turn, resolution.items + output):
            log("caution", logging.WARNING, text=_TOO_LARGE)
