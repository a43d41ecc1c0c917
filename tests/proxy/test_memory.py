import platform
import subprocess
import sys

import pytest

FREES_BELOW_A_BLOCK = """
import asyncio, resource
from toolmend.proxy import memory

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

async def one_round():
    memory._TRIM_INTERVAL = 0
    trimming = asyncio.create_task(memory.keep_trimming())
    for _ in range(3):
        await asyncio.sleep(0)

memory.tune_memory()
blocks = [b"x" * 1_000_000 for _ in range(100)]
del blocks[:-1]
before = resident()
asyncio.run(one_round())
print(before - resident())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators need no trimming")
def test_freed_blocks_go_back_to_the_system():
    assert int(subprocess.check_output([sys.executable, "-c", FREES_BELOW_A_BLOCK])) > 80
