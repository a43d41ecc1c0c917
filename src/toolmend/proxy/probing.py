"""Sends calibration's probes to a server, each of them once."""

from collections.abc import Awaitable, Callable

from toolmend.fit.bodies import digest
from toolmend.fit.calibration.arrival import TokenCount, Uncounted
from toolmend.fit.calibration.counting import one_token_body, read_count
from toolmend.fit.remedies import is_refusal
from toolmend.proxy.models import ProbeCounts
from toolmend.wire.causes import Cause, ServerError
from toolmend.wire.jsonio import Object

# Posts a body to an API's route and gives the whole reply. A failure to connect is status 502.
SendProbe = Callable[[str, bytes], Awaitable[tuple[int, bytes]]]

# A probe that was the cause of one of these must not be sent with every request.
_MAY_BE_THE_PROBE = (Cause.CRASHED, Cause.CONTEXT_OVERFLOW)


class ProbingStopped(Exception):
    """The server is in no state to answer, which says nothing about the model."""


class Prober:
    def __init__(self, known: ProbeCounts, send: SendProbe, request: Object) -> None:
        self._known, self._send, self._request = known, send, request

    async def count(self, api: str, probe: Object) -> TokenCount:
        """Raises ProbingStopped."""
        key, counts = digest([api, probe]), self._known.counts
        if key not in counts:
            async with self._known.lock:
                if key not in counts:
                    self._known.add(key, await self._measured(api, probe))
        return counts[key]

    async def _measured(self, api: str, probe: Object) -> TokenCount:
        answer = await self._ask(api, probe)
        if not isinstance(answer, ServerError):
            return answer or Uncounted.UNKNOWN
        if is_refusal(answer):
            return Uncounted.REFUSED
        if answer.cause is Cause.PARSER_FAILED:
            return Uncounted.UNKNOWN
        if answer.cause in _MAY_BE_THE_PROBE and self._known.counts:
            self._known.add(digest([api, probe]), Uncounted.UNKNOWN)
        raise ProbingStopped

    async def _ask(self, api: str, probe: Object) -> int | ServerError | None:
        for silenced in (False, True):
            body = one_token_body(api, probe, self._request, silenced=silenced)
            answer = read_count(api, *await self._send(api, body))
            if not isinstance(answer, ServerError):
                return answer
            if answer.cause is not Cause.PARSER_FAILED:
                return None if silenced and is_refusal(answer) else answer
        return answer
