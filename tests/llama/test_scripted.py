"""The real servers, with scripted models."""

import json
import subprocess
import sys

import openai
import pytest

from tests.support.process import TOOLMEND, proxy_process
from tests.support.samples import LEAK, OBAN, REQUEST
from tests.support.servers import MODEL, PATIENCE, llama_server, ollama_server
from tests.support.upstream import HOST
from toolmend.launch.errors import LaunchError
from toolmend.launch.model_server import ModelServer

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


def asking(server):
    return ModelServer(HOST, server.port, "none", server.url)


def test_the_context_of_one_llama_server_slot():
    with llama_server("", None, "-np", "2", context=4096) as server:
        assert asking(server).only_model() == MODEL
        assert asking(server).context(MODEL, PATIENCE) == 2048
        assert asking(server).context("any-name", PATIENCE) == 2048


def test_the_context_that_ollama_loads():
    with ollama_server(OLLAMA_CONTEXT_LENGTH="3072") as server:
        server.create("plain", "")
        server.create("roomy", "", "PARAMETER num_ctx 5120")
        assert asking(server).context("plain", PATIENCE) == 3072
        assert asking(server).context("roomy:latest", PATIENCE) == 5120
        with pytest.raises(LaunchError, match=r"cannot load absent: .*not found.*plain:latest"):
            asking(server).context("absent", PATIENCE)


def test_run_points_the_official_sdks_at_ollama(tmp_path):
    program = """
import anthropic, ollama, openai, os
ask = {"model": os.environ["OPENAI_MODEL"], "messages": [{"role": "user", "content": "Hi."}]}
print(openai.OpenAI().chat.completions.create(**ask).choices[0].message.content)
print(anthropic.Anthropic().messages.create(**ask, max_tokens=50).content[0].text)
print(ollama.chat(**ask).message.content)
"""
    with ollama_server(OLLAMA_CONTEXT_LENGTH="4096") as server:
        server.create(MODEL, "Good morning.")
        command = [*TOOLMEND, "run", "--upstream", server.url, "--", sys.executable, "-c", program]
        environment = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "Good morning.\n" * 3), done.stderr
    (summary,) = done.stderr.splitlines()  # no warning, since the proxy raises the window
    assert "repaired 0 replies" in summary
