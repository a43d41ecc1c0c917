"""Real agents on a small window, on a silent server, and after a turn that had to be retried."""

import json
import re
import select
from contextlib import contextmanager

import pytest

from tests.agents.backends import BACKENDS, CONTEXT, LENIENT, forward
from tests.agents.scripts import copy_the_poem, is_done, json_call, script
from tests.agents.workspace import COMMANDS
from tests.support.servers import MODEL, llama_server, ollama_server
from tests.support.upstream import HOST, Upstream
from tests.support.wire import DONE, Chat
from toolmend.launch.agents.definition import ModelAccess

pytestmark = [pytest.mark.agents, pytest.mark.parametrize("agent", COMMANDS)]
AGENTS_LIMIT, SILENCE = 4, 9  # seconds
ASKS_FOR_SUMMARY = re.compile(r"summar(?:y|ize|ise)", re.IGNORECASE)


def the_task(agent, workspace):
    return script(copy_the_poem(agent, workspace.project), json_call)


def is_a_turn(received):
    """Neither a probe nor a side request."""
    return b"Copy the poem." in received.body and bool(received.json.get("tools"))


@contextmanager
def in_front_of_llama(agent, workspace, answer):
    with (
        llama_server(the_task(agent, workspace), LENIENT, context=CONTEXT) as server,
        Upstream() as front,
    ):
        front.scripts = [lambda exchange: answer(exchange, server.port)]
        yield front


def test_an_ollama_that_nobody_has_configured(workspace, agent):
    with ollama_server() as server:
        server.create(MODEL, the_task(agent, workspace), BACKENDS["leak-ollama"].template)
        outcome = workspace.through_toolmend(agent, server.url)
    assert is_done(workspace.project, outcome), str(outcome)
    assert "before=4096" in outcome.log and "cut the context" not in outcome.log, str(outcome)


@pytest.mark.parametrize("fit", ["off", "always"])
def test_a_server_that_is_silent_for_longer_than_the_agent_waits(
    workspace, proxy, monkeypatch, agent, fit
):
    hung_up = []

    def silent_once(exchange, port):
        if is_a_turn(exchange.received) and not hung_up:
            if agent == "codex":  # it starts its timer at the head
                exchange.begin()
                exchange.head = lambda *headers, **status: vars(exchange).pop("head")
            hung_up.append(bool(select.select([exchange.connection], [], [], SILENCE)[0]))
        forward(exchange, port)

    monkeypatch.setattr(ModelAccess, "silence_ms", AGENTS_LIMIT * 1000)
    with in_front_of_llama(agent, workspace, silent_once) as front:
        port = proxy(upstream=front.url, fit=fit, keep_alive=0.5)
        outcome = workspace.directly(agent, f"http://{HOST}:{port}", MODEL, CONTEXT)
    assert hung_up == [fit == "off"], str(outcome)
    assert fit == "off" or is_done(workspace.project, outcome), str(outcome)


@pytest.mark.parametrize(("counted", "compacts"), [(52_000, False), (104_000, True)])
def test_a_retry_at_half_of_the_window(workspace, agent, counted, compacts):
    """The second case shows that an agent which is told the sum of two attempts does compact."""
    turns = []

    def empty_once(exchange, port):
        if not is_a_turn(exchange.received):
            return forward(exchange, port)
        turns.append(exchange.received)
        if len(turns) == 1:
            usage = {"prompt_tokens": counted, "completion_tokens": 1}
            ending = Chat.chunk({}, "stop"), Chat.chunk({}, choices=[], usage=usage)
            return exchange.begin(Chat.chunk({"role": "assistant"}), *ending, DONE, b"")
        if len(turns) == 2:
            events = exchange.events
            count = b'"prompt_tokens":%d' % counted
            exchange.events = lambda *data: events(
                *(re.sub(rb'"prompt_tokens":\d+', count, d) for d in data)
            )
        forward(exchange, port)
        vars(exchange).pop("events", None)
        return None

    with in_front_of_llama(agent, workspace, empty_once) as front:
        options = ("--via-chat", "--context", "100000")
        outcome = workspace.through_toolmend(agent, front.url, *options)
    later = front.requests[front.requests.index(turns[1]) + 1 :]
    last_messages = [
        json.dumps(sent.json["messages"][-1]) for sent in later if sent.target == Chat.path
    ]
    assert "outcome=recovered" in outcome.log, str(outcome)
    assert any(map(ASKS_FOR_SUMMARY.search, last_messages)) == compacts, str(outcome)
    assert compacts or is_done(workspace.project, outcome), str(outcome)
