"""Sends the proxy's own requests. Turns that need the same one at the same time share it."""

import asyncio
from dataclasses import dataclass, field

from multidict import CIMultiDict

from toolmend.proxy.headers import API_KEY
from toolmend.proxy.transport.failures import UpstreamFailed
from toolmend.proxy.transport.pool import ConnectionPool
from toolmend.turn.steps import Lost, ProbeReply, SendProbe

_LONGEST_REPLY = 64 * 1024 * 1024  # a whole conversation, rendered or as tokens
_CREDENTIALS = ("Authorization", API_KEY, "Cookie")


@dataclass
class _Underway:
    task: asyncio.Task[ProbeReply | Lost]
    waiting: int = 0
    joined: set[object] = field(default_factory=set)  # the turns' own tasks


class ProbeSender:
    """A probe's wait for a silent server is shared too, so no turn waits for a row of timeouts."""

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._underway: dict[object, _Underway] = {}

    async def send(self, probe: SendProbe, headers: CIMultiDict[str]) -> ProbeReply | Lost:
        # One client's wrong key must not fail another's probe.
        key = (probe.url, probe.body, *map(headers.get, _CREDENTIALS))
        # A turn that asks a second time wants a second answer.
        if (shared := self._underway.get(key)) is None or asyncio.current_task() in shared.joined:
            task = asyncio.create_task(self._send(probe, headers))
            shared = self._underway[key] = _Underway(task)
        shared.waiting += 1
        shared.joined.add(asyncio.current_task())
        try:
            async with asyncio.timeout(probe.patience):
                return await asyncio.shield(shared.task)
        except TimeoutError:
            return Lost("timeout", f"it did not answer a probe within {probe.patience} s")
        finally:
            shared.waiting -= 1
            if not shared.waiting:
                shared.task.cancel()
                if self._underway.get(key) is shared:
                    del self._underway[key]

    async def _send(self, probe: SendProbe, headers: CIMultiDict[str]) -> ProbeReply | Lost:
        method = "GET" if probe.body is None else "POST"
        try:
            with self._pool.watchdog() as watchdog:
                response = await self._pool.send(method, probe.url, headers, probe.body, watchdog)
                try:
                    return ProbeReply(response.status, await response.read_up_to(_LONGEST_REPLY))
                finally:
                    response.release()
        except UpstreamFailed as failure:
            return Lost(failure.kind, failure.cause)
