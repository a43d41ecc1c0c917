"""How much memory the proxy keeps after many large requests at once have ended. Linux only."""

import asyncio

from benchmarks import streams
from benchmarks.payloads import request_for
from benchmarks.peers import Client, Mock
from benchmarks.processes import raise_file_limit, toolmend_before
from toolmend.proxy.server import run_loop

REQUESTS, SIZE = 500, 1_000_000
TARGET_MIB, WITHIN_S, LONGEST_S = 150, 5, 120


async def measure(*, clients_leave: bool) -> None:
    mock, body = Mock(), request_for("chat", stream=True, size=SIZE)
    script = streams.CHAT.script(streams.prose(3, 0))
    mock.opening = script.opening + script.deltas
    async with toolmend_before(mock) as proxy, asyncio.timeout(LONGEST_S):
        rest = proxy.rss_mib()
        clients = [Client(proxy.port, "") for _ in range(REQUESTS)]
        posts = [asyncio.create_task(client.post(body)) for client in clients]
        while not all(client.received for client in clients):
            await asyncio.sleep(0.05)
        peak = proxy.rss_mib()
        if clients_leave:
            for client, post in zip(clients, posts, strict=True):
                post.cancel()
                client.close()
        else:
            for writer in mock.streams:
                mock.send(writer, b"".join(script.ending))
                mock.send(writer, b"")
            assert set(await asyncio.gather(*posts)) == {script.body}
        await asyncio.sleep(WITHIN_S)
        after = proxy.rss_mib()
        for client in clients:
            client.close()
    print(
        f"{REQUESTS} requests of 1 MB, {'abandoned' if clients_leave else 'answered'}: "
        f"{rest:.0f} MiB at rest, {peak:.0f} with all open, {after:.0f} after {WITHIN_S} s "
        f"{'met' if after - rest <= TARGET_MIB else 'MISSED'}"
    )


if __name__ == "__main__":
    raise_file_limit()
    run_loop(measure(clients_leave=False))
    run_loop(measure(clients_leave=True))
