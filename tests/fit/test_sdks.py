"""The official SDKs, on a server that has only Chat Completions."""

import json

import pytest

from tests.fit.clients import CLIENTS, WORDS, Reply, anthropic_client
from tests.fit.strict import refuses_tools
from tests.fit.talk import call, user

CALLS = [("weather", {"city": "Paris"}), ("weather", {"city": "Bonn"})]
every_client = pytest.mark.parametrize("client", CLIENTS)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def received_all(server):
    assert all(word in server.prompt for word in WORDS)
    return len(server.prompt.split())


@every_client
@both_ways
def test_a_chat_only_server(server, proxy, client, stream):
    calls = [call(f"id{place}", json.dumps(each[1])) for place, each in enumerate(CALLS)]
    server.message = {"content": "Let me look.", "reasoning_content": "Hm so", "tool_calls": calls}
    reply = client(proxy(), stream)
    assert reply == Reply("Let me look.", CALLS, received_all(server), "Hm so")


@every_client
@both_ways
def test_a_server_without_tools(server, proxy, client, stream):
    written = (json.dumps({"name": name, "arguments": arguments}) for name, arguments in CALLS)
    blocks = "".join(f"\n<tool_call>\n{each}\n</tool_call>" for each in written)
    server.template, server.message, port = refuses_tools, {"content": blocks}, proxy()
    reply = client(port, stream)
    assert (reply.text.strip(), reply.calls) == ("", CALLS)
    assert reply.prompt_tokens == received_all(server)

    server.message = {"content": "It rains."}
    server.upstream.requests.clear()
    assert client(port, stream) == Reply("It rains.", [], reply.prompt_tokens)
    assert len(server.upstream.requests) == 1


@pytest.mark.parametrize("settings", [{}, {"via_chat": True}])
def test_counting_tokens(server, proxy, settings):
    with anthropic_client(proxy(**settings)) as client:
        request = {"model": "m", "system": "Be brief", "messages": [user("One two three")]}
        counted = client.messages.count_tokens(**request).input_tokens
        assert counted == client.messages.create(**request, max_tokens=9).usage.input_tokens
