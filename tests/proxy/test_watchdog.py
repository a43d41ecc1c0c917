import asyncio

import pytest

from toolmend.proxy.transport.failures import UpstreamFailed
from toolmend.proxy.transport.watchdog import Patrol, Watchdog


async def wait_for_ever(interrupt):
    with Watchdog(Patrol(limit=60, keep_alive=60)) as watchdog, watchdog.waiting():
        asyncio.get_running_loop().call_soon(interrupt, watchdog, asyncio.current_task())
        await asyncio.Event().wait()


def test_silence_becomes_a_timeout():
    with pytest.raises(UpstreamFailed) as failure:
        asyncio.run(wait_for_ever(lambda dog, _: dog.check(dog.waiting_since + 61)))
    assert failure.value.kind == "timeout"


@pytest.mark.parametrize("waited", [59, 61])
def test_a_client_that_leaves_is_not_taken_for_silence(waited):
    def interrupt(watchdog, task):
        watchdog.check(watchdog.waiting_since + waited)
        task.cancel()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(wait_for_ever(interrupt))
