"""The repair work that goes with one request."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from multidict import CIMultiDictProxy

from toolmend.apis.api import Api
from toolmend.apis.findings import Finding
from toolmend.apis.stream import ReplyStream
from toolmend.proxy.headers import offered_keys
from toolmend.proxy.recovery import Recovery
from toolmend.proxy.reporter import Reporter
from toolmend.repair.options import Options
from toolmend.repair.request import Request

P = ParamSpec("P")
T = TypeVar("T")

# Work on more bytes than this goes to a thread, where it cannot stall the other streams.
_HEAVY = 24 * 1024


async def compute(weight: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    if weight < _HEAVY:
        return work(*args, **kwargs)
    return await asyncio.to_thread(work, *args, **kwargs)


@dataclass(slots=True)
class Job:
    api: Api
    request: Request
    options: Options
    reporter: Reporter
    client_headers: CIMultiDictProxy[str]
    watch_only: bool  # report what is found, but send the server's bytes at once
    recovery: Recovery | None = None

    def open_stream(self) -> ReplyStream:
        return self.api.stream(self.request, self.options, record=bool(self.reporter.capture))

    def report_stream(self, stream: ReplyStream) -> None:
        self._report(stream.findings)
        for fault in stream.faults:
            self.reporter.fault(self.api.name, fault)
        stream.findings, stream.faults = [], []

    async def repair_whole(self, body: bytes) -> bytes:
        record = bool(self.reporter.capture)
        try:
            repaired, findings = await compute(
                len(body), self.api.repair_body, body, self.request, self.options, record=record
            )
        except Exception as error:
            self.reporter.fault(self.api.name, error)
            return body
        self._report(findings)
        if self.recovery and len(body) <= self.options.max_held:
            return await self.recovery.run_whole(repaired, findings)
        return repaired

    def _report(self, findings: list[Finding]) -> None:
        for finding in findings:
            keys = offered_keys(self.client_headers)
            self.reporter.finding(self.api.name, self.request, finding, keys)
