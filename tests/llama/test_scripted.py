"""The real servers, with scripted models that leak a call."""

import json

import openai
import pytest

from tests.support.process import proxy_process
from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.servers import MODEL, llama_server, ollama_server
from tests.support.upstream import HOST

pytestmark = pytest.mark.servers
WITHOUT_OPENER = LEAK.replace("<tool_call>\n", "")


def reply_of(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    return client.chat.completions.create(**REQUEST | {"model": MODEL}).choices[0].message


def check_that_the_proxy_cures(server):
    direct = reply_of(server.url)
    assert (direct.content, direct.tool_calls) == (WITHOUT_OPENER, None)
    with proxy_process(server.url) as proxy:
        (call,) = reply_of(f"http://{HOST}:{proxy.port}").tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == OBAN


def test_llama_server():
    with llama_server(WITHOUT_OPENER) as server:
        check_that_the_proxy_cures(server)


def test_ollama():
    with ollama_server() as server:
        server.create(MODEL, WITHOUT_OPENER)
        check_that_the_proxy_cures(server)
