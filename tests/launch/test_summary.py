"""The last line of `toolmend run`, against the events that a real proxy logs."""

import json
import logging

from tests.support.samples import LEAK
from tests.support.upstream import ask, says
from tests.support.wire import Chat, encode
from toolmend.launch.summary import RunSummary
from toolmend.proxy.telemetry.logs import logger


def test_it_counts_what_the_proxy_did(upstream, proxy, caplog, monkeypatch):
    def has_no_tools(exchange):
        if b'"tools"' in exchange.received.body:
            exchange.whole(b'{"error": "m does not support tools"}', status="400 Bad Request")
        else:
            exchange.whole(encode(json.loads(Chat.whole(LEAK)) | {"usage": None}))

    summary = RunSummary()
    caplog.set_level(logging.INFO, logger.name)
    monkeypatch.setattr(logger, "handlers", [summary])
    undeclared = says(LEAK.replace("tide", "ebb"))
    for scripts, settings in (
        ([has_no_tools], {}),
        ([undeclared, says(LEAK)], {"retries": 1}),
        ([undeclared], {"retries": 1}),
        ([lambda exchange: exchange.hang_up()], {}),
    ):
        upstream.scripts = scripts
        ask(proxy(**settings)).read()
    fitted, rest = summary.line().split("), ", 1)
    assert fitted.startswith("fitted 1 request (") and "prompt-tools" in fitted
    assert rest == "repaired 2 replies (xml-function), recovered 1 turn, 3 near misses, 1 warning"
