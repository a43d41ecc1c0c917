"""Does what a planner asks for."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing
from time import monotonic
from typing import TypeVar

from toolmend.proxy.compute import UNKNOWN_WORKLOAD, Workload, compute
from toolmend.proxy.outgoing import OutgoingHeaders
from toolmend.proxy.probes import ProbeSender
from toolmend.turn.record import Probed, TurnRecord
from toolmend.turn.steps import Pause, Result, Send, SendProbe, Steps

T = TypeVar("T")


async def follow(
    plan: Steps[T],
    record: TurnRecord | None,
    probes: ProbeSender,
    headers: OutgoingHeaders,
    send: Callable[[Send], Awaitable[Result]] | None = None,
) -> T:
    """`send` is needed unless the plan has only probes."""
    with closing(plan):
        try:
            step = next(plan)
            while True:
                if isinstance(step, Send):
                    assert send
                    step = plan.send(await send(step))
                elif isinstance(step, SendProbe):
                    start = monotonic()
                    reply = await probes.send(step, headers.for_probe(step))
                    if record:
                        record.add(Probed(monotonic() - start))
                    step = plan.send(reply)
                elif isinstance(step, Pause):
                    await asyncio.sleep(step.seconds)
                    step = next(plan)
                else:
                    size = UNKNOWN_WORKLOAD if step.size is None else Workload(step.size)
                    try:
                        value = await compute(size, step.function)
                    except Exception as error:
                        step = plan.throw(error)
                    else:
                        step = plan.send(value)
        except StopIteration as end:
            outcome: T = end.value
            return outcome
