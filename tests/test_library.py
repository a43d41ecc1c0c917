import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import toolmend
from tests.support.samples import LEAK, OBAN, REQUEST, TOOLS, cut
from tests.support.upstream import says
from tests.support.wire import WIRES, Chat, data_of

DOC = Path(__file__).parents[1] / "docs" / "library.md"


def chunks_of(text, **more):
    return [json.loads(data) for data in data_of(b"".join(Chat.stream(cut(text, 9), **more)))[:-1]]


def collect(source):
    """What both stream functions yield, and the error that they raise."""

    async def asynchronous(got):
        async def chunks():
            for chunk in source():
                yield chunk

        async for chunk in toolmend.repair_stream_async(REQUEST, chunks()):
            got.append(chunk)

    def synchronous(got):
        for chunk in toolmend.repair_stream(REQUEST, source()):
            got.append(chunk)

    for run in (synchronous, lambda got: asyncio.run(asynchronous(got))):
        got = []
        try:
            run(got)
        except ConnectionError:
            got.append("raised")
        yield got


def test_every_public_name_exists_and_is_documented():
    assert all(getattr(toolmend, name) and name in DOC.read_text() for name in dir(toolmend))
    assert not hasattr(toolmend, "no_such_name")


def test_it_does_not_import_aiohttp():
    code = "import sys; from toolmend import *; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_repair_text():
    result = toolmend.repair_text("One moment.\n" + LEAK, TOOLS)
    assert (result.text, result.family, result.rule) == ("One moment.", "xml-function", None)
    assert [(call.name, call.arguments) for call in result.calls] == [OBAN]
    assert toolmend.repair_text(LEAK, TOOLS, cut_off=True) == toolmend.TextRepair(
        LEAK, (), "xml-function", "truncated"
    )


@pytest.mark.parametrize("wire", WIRES)
def test_replies_and_byte_streams(wire):
    request, reply = wire.request(REQUEST), json.loads(wire.whole(LEAK))
    repaired = toolmend.repair_reply(request, reply, api=wire.name)
    assert wire.read_whole(json.dumps(repaired)).calls == [OBAN]
    assert reply == json.loads(wire.whole(LEAK))
    repairer = toolmend.StreamRepairer(request, api=wire.name)
    got = b"".join(map(repairer.feed, cut(b"".join(wire.stream([LEAK])), 5))) + repairer.close()
    assert wire.read_stream(got).calls == [OBAN]


def test_decoded_streams():
    for got in collect(lambda: chunks_of(LEAK)):
        assert got[1]["choices"][0]["delta"]["tool_calls"][0]["function"]["name"] == "tide"
    unfinished = chunks_of(LEAK.removesuffix("</tool_call>"), finish=None)
    assert list(collect(lambda: unfinished)) == [unfinished] * 2

    def breaks():
        yield from chunks_of(LEAK, finish=None)
        raise ConnectionError

    assert list(collect(breaks)) == [[*chunks_of(LEAK, finish=None), "raised"]] * 2


@pytest.mark.parametrize("wire", WIRES)
def test_decoded_streams_of_every_api(wire):
    lines = b"".join(wire.stream(cut(LEAK, 9))).splitlines()
    chunks = [json.loads(line.removeprefix(b"data: ")) for line in lines if line.endswith(b"}")]
    got = json.dumps(list(toolmend.repair_stream(wire.request(REQUEST), chunks, api=wire.name)))
    assert '"name": "tide"' in got and "<" not in got


def test_bad_input():
    with pytest.raises(ValueError, match="responses"):
        toolmend.repair_reply({}, {}, api="completions")
    with pytest.raises(TypeError, match="to_dict"):
        toolmend.repair_reply({}, "{}")
    with pytest.raises(TypeError, match="set is not JSON"):
        toolmend.repair_reply({"tools": set()}, {})


def test_the_documented_examples_run(upstream, monkeypatch, capsys):
    upstream.scripts = [says(LEAK.replace("tide", "get_tide"))]
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url + "/v1")
    exec("".join(re.findall(r"```python\n(.*?)```", DOC.read_text(), re.DOTALL)), {})
    assert capsys.readouterr().out == 'get_tide {"port":"Oban"}\n' * 3
