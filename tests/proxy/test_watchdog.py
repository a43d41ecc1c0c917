import asyncio

import pytest
from multidict import CIMultiDict

from toolmend.proxy.transport.failures import UpstreamFailed
from toolmend.proxy.transport.response import UpstreamResponse
from toolmend.proxy.transport.watchdog import Patrol, Watchdog


def new_response(watchdog, release=lambda: None):
    return UpstreamResponse(asyncio.Transport(), watchdog, release)


async def wait_for_head(interrupt):
    with Watchdog(Patrol(limit=60, keep_alive=60)) as watchdog:
        asyncio.get_running_loop().call_soon(interrupt, watchdog, asyncio.current_task())
        await new_response(watchdog).read_head()


def test_silence_becomes_a_timeout_and_cancels_no_task():
    def interrupt(watchdog, task):
        watchdog.check(watchdog.waiting_since + 61)
        cancellations.append(task.cancelling())

    cancellations = []
    with pytest.raises(UpstreamFailed) as failure:
        asyncio.run(wait_for_head(interrupt))
    assert (failure.value.kind, cancellations) == ("timeout", [0])


@pytest.mark.parametrize("waited", [59, 61])
def test_a_client_that_leaves_is_not_taken_for_silence(waited):
    def interrupt(watchdog, task):
        watchdog.check(watchdog.waiting_since + waited)
        task.cancel()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(wait_for_head(interrupt))


def test_time_between_reads_is_not_the_upstreams_silence():
    async def read_slowly():
        loop = asyncio.get_running_loop()
        with Watchdog(Patrol(limit=60, keep_alive=60)) as watchdog:
            response = new_response(watchdog)
            loop.call_soon(response.begin, 200, "OK", CIMultiDict())
            await response.read_head()
            watchdog.check(watchdog.waiting_since + 61)
            loop.call_soon(response.add, b"more")
            return await response.read()

    assert asyncio.run(read_slowly()) == b"more"


@pytest.mark.parametrize(
    ("limit", "own_limit", "raised"), [(0.01, 60, UpstreamFailed), (60, 0.01, TimeoutError)]
)
def test_only_its_own_time_limit_is_silence(limit, own_limit, raised):
    async def wait():
        async with Watchdog(Patrol(limit, 60)).time_limit(), asyncio.timeout(own_limit):
            await asyncio.Event().wait()

    with pytest.raises(raised):
        asyncio.run(wait())


def test_a_connection_is_released_once():
    releases = []
    response = new_response(Watchdog(Patrol(60, 60)), lambda: releases.append(1))
    response.release()
    response.release()
    assert releases == [1]
