"""Many mixed requests through a real proxy, with faults at both ends. Linux only.

    python -m tests.stress.soak [REQUESTS]

Each request's number decides its behaviour and is part of its reply, so a reply that is damaged, or
that reaches another client, is caught.
"""

import asyncio
import json
import os
import random
import sys
from collections import Counter
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.support.process import proxy_process
from tests.support.render import RENDER
from tests.support.samples import REQUEST, cut
from tests.support.upstream import HOST
from tests.support.wire import WIRES
from toolmend.proxy.server import run_loop

KINDS = {"plain": 45, "leak": 45, "abort": 4, "reset": 4, "stall": 0.3, "slow": 0.3, "other": 2}
CLIENTS, LONGEST_RUN, SILENCE = 40, 1800, 3
ALLOWED_GROWTH_MIB = 10


class Plan:
    def __init__(self, number):
        rng = random.Random(number)
        (self.kind,) = rng.choices(list(KINDS), list(KINDS.values()))
        self.wire = rng.choice(WIRES)
        self.stream = self.kind not in ("plain", "leak") or rng.random() < 0.5
        self.calls = [("tide", {"port": f"port {number}"})]
        text = RENDER[rng.choice(list(RENDER))](self.calls)
        if self.kind in ("plain", "slow"):
            text = f"Answer {number}: a < b. " * (40_000 if self.kind == "slow" else 3)
        self.writes = (
            self.wire.stream(cut(text, max(len(text) // 8, 1)))
            if self.stream
            else [self.wire.whole(text)]
        )
        if self.kind in ("abort", "reset", "stall"):
            self.writes = self.writes[:6]


async def serve(request):
    plan = Plan(json.loads(await request.read())["user"])
    if not plan.stream:
        return web.Response(body=plan.writes[0], content_type="application/json")
    reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await reply.prepare(request)
    for write in plan.writes:
        await reply.write(write)
    if plan.kind == "reset":
        await asyncio.sleep(0.05)
        request.transport.abort()
    elif plan.kind in ("abort", "stall"):
        await asyncio.sleep(LONGEST_RUN)
    return reply


async def ask(session, url, number):
    plan, got, broken = Plan(number), b"", False
    body = plan.wire.request(REQUEST) | {"user": number, "stream": plan.stream}
    async with session.post(
        url + ("/other" if plan.kind == "other" else plan.wire.path), json=body
    ) as reply:
        assert reply.status == 200, (number, reply.status)
        if plan.kind == "abort":
            reply.close()
            return plan.kind
        try:
            while chunk := await reply.content.readany():
                got += chunk
                await asyncio.sleep(0.05 if plan.kind == "slow" else 0)
        except aiohttp.ClientPayloadError:
            broken = True
    sent = b"".join(plan.writes)
    assert broken == (plan.kind in ("reset", "stall")), number
    if plan.kind == "leak":
        read = plan.wire.read_stream if plan.stream else plan.wire.read_whole
        assert read(got).calls == plan.calls, number
    else:
        # aiohttp's client drops what it has buffered when the connection breaks.
        assert sent.startswith(got) if broken else got == sent, number
    return plan.kind


async def run_batch(url, numbers, counts):
    async def client(session):
        for number in numbers:
            counts[await ask(session, url, number)] += 1

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(CLIENTS)))


def footprint(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20, len(os.listdir(f"/proc/{pid}/fd"))


async def soak(total):
    loop, counts, marks = asyncio.get_running_loop(), Counter(), []
    server = await loop.create_server(
        web.Server(serve, handler_cancellation=True), HOST, 0, backlog=512
    )
    upstream = f"http://{HOST}:{server.sockets[0].getsockname()[1]}"
    with proxy_process(upstream, "--timeout", str(SILENCE)) as proxy:
        for start in range(0, total, step := total // 5):
            await run_batch(f"http://{HOST}:{proxy.port}", iter(range(start, start + step)), counts)
            await asyncio.sleep(5)  # pooled connections expire
            marks.append(footprint(proxy.pid))
            print(
                f"{start + step} requests: {marks[-1][0]:.1f} MiB, {marks[-1][1]} descriptors",
                flush=True,
            )
        errors = [line for line in proxy.log().splitlines() if " error " in line]
    server.close()
    print(dict(counts))
    assert not errors, errors[:3]
    assert marks[-1][0] - marks[0][0] < ALLOWED_GROWTH_MIB and marks[-1][1] <= marks[0][1]
    print("No reply was damaged or crossed, and memory and descriptors are flat.")


if __name__ == "__main__":
    run_loop(asyncio.wait_for(soak(int(sys.argv[1]) if sys.argv[1:] else 100_000), LONGEST_RUN))
