"""Finds the form of one request that one server takes."""

from collections.abc import Awaitable, Callable
from typing import Any

from toolmend.fit.fitted import NO_AMENDMENTS, Amendments, Fitted
from toolmend.proxy.models import Models
from toolmend.proxy.settings import Settings
from toolmend.wire.causes import ServerError

# Posts a body to an API's route and gives the whole reply. A failure to connect is status 502.
SendProbe = Callable[[str, bytes], Awaitable[tuple[int, bytes]]]
# Calls a function with arguments, on a thread if the weight in bytes that comes first is large.
Compute = Callable[..., Awaitable[Any]]


class Fitting:
    def __init__(
        self,
        settings: Settings,
        models: Models,
        server: str,
        request: Fitted,
        model: str,
        send_probe: SendProbe,
        compute: Compute,
        amendments: Amendments = NO_AMENDMENTS,
    ) -> None:
        self._request = request

    async def first(self) -> Fitted:
        return self._request

    async def after_refusal(self, error: ServerError) -> Fitted | None:
        return None

    async def accepted(self, prompt_tokens: int | None) -> str | None:
        return None

    async def count_tokens(self) -> int | None:
        return None
