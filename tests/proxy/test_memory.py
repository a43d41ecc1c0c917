import platform
import subprocess
import sys

import pytest

MIB_KEPT = """
import asyncio, resource, threading
from toolmend.proxy import memory

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

async def one_round():
    memory._TRIM_INTERVAL = 0
    trimming = asyncio.create_task(memory.keep_trimming())
    for _ in range(3):
        await asyncio.sleep(0)

memory.tune_memory()
before = resident()
{work}
asyncio.run(one_round())
print(resident() - before)
"""
FREES_BELOW_A_BLOCK = """
blocks = [b"x" * 1_000_000 for _ in range(100)]
del blocks[:-1]
"""
FREES_ON_THREADS = """
def work():
    blocks = [b"x" * 1_000_000 for _ in range(3)]
    together.wait(30)

together = threading.Barrier(16)
threads = [threading.Thread(target=work) for _ in range(16)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators need no trimming")
@pytest.mark.parametrize("work", [FREES_BELOW_A_BLOCK, FREES_ON_THREADS], ids=["below", "threads"])
def test_freed_blocks_go_back_to_the_system(work):
    assert int(subprocess.check_output([sys.executable, "-c", MIB_KEPT.format(work=work)])) < 10
