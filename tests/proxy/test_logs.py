"""The ids in the log, refused keys, and a log that nobody reads."""

import fcntl
import http.client
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.pages import Page, password, refusing_tools, turns_of
from tests.support.process import TOOLMEND, proxy_process
from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.upstream import HOST, PATIENCE, ask, eventually, free_port, is_listening, says
from tests.support.wire import Chat, encode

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


def test_each_line_of_a_turn_has_its_id_and_no_other_line_has_one(upstream, tmp_path):
    options = ["--log-format", "json", "--capture", str(tmp_path), "--capture-limit", "1"]
    # Far more words than the server says it has read, which brings a caution.
    request = REQUEST | {"messages": [{"role": "user", "content": "word " * 500}]}
    with proxy_process(upstream.url, *options) as process:

        def events():
            lines = [json.loads(line) for line in process.log().splitlines()]
            return [(line["event"], line.get("turn")) for line in lines]

        connection = http.client.HTTPConnection(HOST, process.port, timeout=PATIENCE)
        for script, path in (
            (refusing_tools(says(LEAK)), Chat.path),
            (lambda exchange: exchange.hang_up(), Chat.path),
            (lambda exchange: exchange.hang_up(), "/no-turn"),
        ):
            upstream.scripts = [script]
            connection.request("POST", path, encode(request))
            connection.getresponse().read()
        connection.close()
        broken, fitted = (turn["id"] for turn in turns_of(process.port))
        of_the_first = ("server-error", "repair", "fit", "caution", "capture-dropped")
        wanted = {(event, fitted) for event in of_the_first}
        wanted |= {("listening", None), ("upstream-error", broken), ("upstream-error", None)}
        eventually(lambda: len(events()) >= len(wanted))
        assert set(events()) == wanted


def test_a_refused_key_is_logged_without_the_key(proxy, caplog):
    port = proxy(client_key="the-right-key")
    assert ask(port).status == ask(port, headers={"x-api-key": "the-wrong-key"}).status == 401
    Page(port)  # as a browser does before it asks for the password
    Page(port, headers=password("the-wrong-key"))
    Page(port, headers=password("the-right-key"))
    assert [(record.msg, record.fields) for record in caplog.records] == [
        ("key-refused", {"cause": cause, "client": HOST}) for cause in ("missing", "wrong", "wrong")
    ]
