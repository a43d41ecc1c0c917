"""A log that nobody reads."""

import fcntl
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.process import TOOLMEND
from tests.support.samples import LEAK, OBAN
from tests.support.upstream import HOST, PATIENCE, ask, eventually, free_port, is_listening, says
from tests.support.wire import Chat

LINES = 6000  # more than the pipe and the queue hold
FLOOD = f"""
import os, sys
from toolmend.proxy.telemetry import logs
from toolmend.proxy.telemetry.metrics import Metrics
os.set_blocking(2, sys.argv[1] == "True")
logs.configure("text")
for number in range({LINES}):
    logs.log("repair", number=number)
print(Metrics().render().decode().replace("\\n", " "), flush=True)
input()
"""


@contextmanager
def piped(*argv):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(argv, text=True, **pipes) as process:
        fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, os.sysconf("SC_PAGE_SIZE"))
        try:
            yield process
        finally:
            process.kill()


def test_the_proxy_goes_on_repairing_and_can_stop(upstream):
    upstream.scripts, port = [says(LEAK)], free_port()
    address = ["--host", HOST, "--port", str(port), "--upstream", upstream.url]
    with piped(*TOOLMEND, "proxy", *address) as process:
        eventually(lambda: is_listening(port))
        for _ in range(100):  # twice what the pipe holds
            assert Chat.read_whole(ask(port).read()).calls == [OBAN]
        process.terminate()
        assert process.wait(PATIENCE) == 0


@pytest.mark.parametrize("blocking", [True, False])
def test_every_line_is_written_in_order_or_counted(blocking):
    with piped(sys.executable, "-c", FLOOD, str(blocking)) as process:
        counted = re.search(r"dropped_log_lines_total (\d+)", process.stdout.readline())
        _, log = process.communicate("\n", PATIENCE)
    numbers = [int(number) for number in re.findall(r"repair number=(\d+)\n", log)]
    told = sum(map(int, re.findall(r"warning dropped lines=(\d+)\n", log)))
    assert numbers == list(range(len(numbers)))
    assert 0 < told == int(counted[1]) == LINES - len(numbers)
