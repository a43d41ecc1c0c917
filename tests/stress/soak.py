"""Many mixed requests through real proxies, with faults at both ends. Linux only.

    python -m tests.stress.soak [REQUESTS]

Each request's number decides its behaviour and is part of its reply, so a reply that is damaged, or
that reaches another client, is caught. The upstream counts the answers that it gives to each.
Some of the requests are whole conversations: see chains.py.
"""

import asyncio
import json
import os
import random
import re
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.stress import chains, small_window
from tests.stress.strict import read_strictly
from tests.support.process import proxy_process
from tests.support.render import RENDER
from tests.support.samples import TOOLS, cut
from tests.support.upstream import HOST
from tests.support.wire import WIRES, Chat, Messages, Ollama, Responses, encode
from toolmend.check.apis import DIALECTS
from toolmend.proxy.server import run_loop

ANSWERS = {"plain": 40, "leak": 40, "retry": 8, "overflow": 2, "chain": 8}
FAULTS = {"abort": 4, "reset": 4, "stall": 0.3, "slow": 0.3, "other": 2}
# The second refuses the developer role, and the third has no route but Chat Completions.
# The fourth is reached by Ollama's API, for a larger window.
TAKES_ALL, STRICT, CHAT_ONLY, WINDOWED = MODELS = ("takes-all", "strict", "chat-only", "windowed")
TRANSLATED = CHAT_ONLY, WINDOWED
USUAL, RETRYING, FITTING = PROXIES = ("usual", "retrying", "fitting")
MALFORMED = '<tool_call>\n{"name": "tide", "arguments": {"port": }}\n</tool_call>'
CLIENTS, LONGEST_RUN, SILENCE = 40, 1800, 3
ALLOWED_GROWTH_MIB = 10
OTHER = "/other"

answers_given = Counter()  # by request, until its client has checked it


class Plan:
    def __init__(self, number):
        rng, kinds = random.Random(number), ANSWERS | FAULTS
        self.number = number
        (self.kind,) = rng.choices(list(kinds), list(kinds.values()))
        (self.model,) = rng.choices(MODELS, [4, 1, 1, 1])
        if self.kind in ("other", "chain"):
            self.model = TAKES_ALL
        elif (self.kind, self.model) == ("overflow", WINDOWED):
            self.model = CHAT_ONLY  # a larger window would be tried first, if there is one left
        wires = {TAKES_ALL: WIRES, STRICT: [Chat, Ollama], CHAT_ONLY: [Messages, Responses]}
        self.wire = rng.choice(wires.get(self.model, [Chat, Messages, Responses]))
        self.stream = self.kind in FAULTS or rng.random() < 0.5
        retries = self.kind == "retry" or rng.random() < 0.2
        self.proxy = FITTING if self.model == WINDOWED else RETRYING if retries else USUAL
        self.calls = [("tide", {"port": f"port {number}"})]
        self.text = RENDER[rng.choice(list(RENDER))](self.calls)
        if self.kind in ("plain", "slow"):
            self.text = f"Answer {number}: a < b. " * (40_000 if self.kind == "slow" else 3)
        self.overflow = f"request {number} exceeds the available context size"

    def request(self):
        filler = small_window.FILLER if self.model == WINDOWED else ""
        messages = [{"role": "user", "content": f"Request {self.number}.{filler}"}]
        if self.model == STRICT:
            messages.insert(0, {"role": "developer", "content": "Be brief."})
        # A new name now and then, so that refusals and probes go on among the remembered forms.
        model = f"{self.model}-{self.number // 500}"
        request = {"model": model, "messages": messages, "tools": TOOLS, "max_tokens": 99}
        request = DIALECTS[self.wire.name].write(request) | {"stream": self.stream}
        wants_usage = self.wire is Chat and self.stream
        return request | {"stream_options": {"include_usage": True}} if wants_usage else request

    def writes(self, wire, *, fails=False):
        text = MALFORMED if fails else self.text
        if not self.stream:
            return [wire.whole(text)]
        writes = wire.stream(cut(text, max(len(text) // 8, 1)))
        return writes[:6] if self.kind in ("abort", "reset", "stall") else writes


def error(status, message):
    return web.json_response({"error": {"message": message}}, status=status)


def answer_probe(wire, body):
    reply, count = json.loads(wire.whole("")), len(body) // 4
    usage = {"prompt_tokens": count, "input_tokens": count, "completion_tokens": 1}
    return web.json_response(reply | {"usage": usage, "prompt_eval_count": count})


async def serve(request):
    body = await request.read()
    wire = next((wire for wire in WIRES if wire.path == request.path), None)
    has_route = wire is Chat or (CHAT_ONLY.encode() not in body and (wire or request.path == OTHER))
    if request.method != "POST" or not has_route:
        return web.Response(status=404, text="404 page not found")
    if b"previous_response_id" in body or b"item_reference" in body:
        return error(400, "This server has no previous_response_id or item_reference.")
    if chains.MARK.search(body):
        return chains.answer(request, body)
    if f'"{STRICT}-'.encode() in body and b'"developer"' in body:
        return error(400, "Unexpected message role.")
    if not (named := re.search(rb"Request (\d+)\.", body)):
        return answer_probe(wire, body)
    plan = Plan(int(named[1]))
    answers_given[plan.number] += 1
    if plan.kind == "overflow":
        return error(400, plan.overflow)
    wire = wire or plan.wire
    writes = plan.writes(wire, fails=plan.kind == "retry" and answers_given[plan.number] == 1)
    if not plan.stream:
        return web.Response(body=writes[0], content_type="application/json")
    reply = web.StreamResponse(headers={"Content-Type": wire.content_type})
    await reply.prepare(request)
    for write in writes:
        await reply.write(write)
    if plan.kind == "reset":
        await asyncio.sleep(0.05)
        request.transport.abort()
    elif plan.kind in ("abort", "stall"):
        await asyncio.sleep(LONGEST_RUN)
    return reply


async def receive(reply, plan):
    """The body, and whether the connection broke."""
    got = b""
    try:
        while chunk := await reply.content.readany():
            got += chunk
            await asyncio.sleep(0.05 if plan.kind == "slow" else 0)
    except aiohttp.ClientPayloadError:
        return got, True
    return got, False


def check_reply(plan, status, got, broken):
    sent = b"".join(plan.writes(plan.wire))
    if plan.kind == "overflow":
        assert status == 400 and plan.overflow.encode() in got
    elif plan.kind in ("reset", "stall"):
        # aiohttp's client drops what it has buffered when the connection breaks.
        assert broken or (status in (502, 504) and plan.model != TAKES_ALL)
        assert sent.startswith(got) or plan.model != TAKES_ALL
    elif plan.kind in ("plain", "slow", "other") and plan.model not in TRANSLATED:
        assert (status, got, broken) == (200, sent, False)
    else:
        reply = read_strictly(plan.wire.name, got, streamed=plan.stream)
        given = read_strictly(plan.wire.name, sent, streamed=plan.stream)
        assert (status, broken, reply.problem) == (200, False, None)
        assert set(reply.breaches) <= set(given.breaches), reply.breaches
        calls = [(call.name, json.loads(call.arguments)) for call in reply.calls]
        if plan.kind in ("plain", "slow"):
            assert (reply.content, calls) == (plan.text, [])
        else:
            assert calls == plan.calls


async def ask(session, ports, plan):
    path = OTHER if plan.kind == "other" else plan.wire.path
    url = f"http://{HOST}:{ports[plan.proxy]}{path}"
    try:
        async with session.post(url, data=encode(plan.request())) as reply:
            if plan.kind == "abort":
                reply.close()
            else:
                check_reply(plan, reply.status, *await receive(reply, plan))
        assert answers_given.pop(plan.number) == 1 + (plan.kind == "retry")
    except AssertionError as failure:
        failure.add_note(f"{plan.wire.name}: {str(vars(plan))[:500]}")
        raise


async def run_batch(ports, numbers, counts, finished_chains):
    async def client(session):
        for number in numbers:
            plan = Plan(number)
            if plan.kind == "chain":
                chain = chains.Chain(session, f"http://{HOST}:{ports[plan.proxy]}", number)
                counts.update([await chain.run()])
                finished_chains[plan.proxy].append(chain)
            else:
                await ask(session, ports, plan)
                counts.update([plan.kind, plan.model, plan.wire.name])

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(CLIENTS)))


async def check_store(finished_chains):
    async with aiohttp.ClientSession() as session:
        kept = sum([await chain.bytes_still_kept(session) for chain in finished_chains])
    sent = sum(chain.size for chain in finished_chains)
    print(f"Of {sent / 2**20:.1f} MiB in chains, {kept / 2**20:.1f} MiB can still be fetched.")
    assert 0 < kept <= chains.STORE_LIMIT


def footprint(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return round(pages * os.sysconf("SC_PAGE_SIZE") / 2**20), len(os.listdir(f"/proc/{pid}/fd"))


async def listen(stack, handler):
    server = await asyncio.get_running_loop().create_server(
        web.Server(handler, handler_cancellation=True), HOST, 0, backlog=512
    )
    stack.callback(server.close)
    return f"http://{HOST}:{server.sockets[0].getsockname()[1]}"


async def start_proxies(stack):
    plain, ollama = await listen(stack, serve), await listen(stack, small_window.in_front_of(serve))
    shared = "--timeout", str(SILENCE), "--store-limit", str(chains.STORE_LIMIT)
    arguments = [plain], [plain, "--retries=1"], [ollama, "--retries=1", "--fit=always"]
    return {
        name: stack.enter_context(proxy_process(*own, *shared))
        for name, own in zip(PROXIES, arguments, strict=True)
    }


async def soak(total):
    counts, marks, finished_chains = Counter(), [], {USUAL: [], RETRYING: []}
    with ExitStack() as stack:
        proxies = await start_proxies(stack)
        ports = {name: proxy.port for name, proxy in proxies.items()}
        for start in range(0, total, step := total // 5):
            await run_batch(ports, iter(range(start, start + step)), counts, finished_chains)
            await asyncio.sleep(5)  # pooled connections expire
            marks.append([footprint(proxy.pid) for proxy in proxies.values()])
            print(f"{start + step} requests: MiB and descriptors {marks[-1]}", flush=True)
        for of_one_proxy in finished_chains.values():
            await check_store(of_one_proxy)
        lines = [line for proxy in proxies.values() for line in proxy.log().splitlines()]
        events = Counter(" ".join(line.split()[1:3]) for line in lines)
    print(dict(counts), dict(events), sep="\n")
    assert not answers_given, "a request was sent again after its client had the reply"
    assert not any(event.startswith("error") for event in events)
    for (first_mib, first_files), (last_mib, last_files) in zip(marks[0], marks[-1], strict=True):
        assert last_mib - first_mib < ALLOWED_GROWTH_MIB and last_files <= first_files
    print("No reply was lost, doubled, damaged or crossed, and memory and descriptors are flat.")


if __name__ == "__main__":
    run_loop(asyncio.wait_for(soak(int(sys.argv[1]) if sys.argv[1:] else 100_000), LONGEST_RUN))
