"""The pages of turns in a real browser. `--basetemp DIR` keeps the screenshots."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.agents.workspace import INSTALLED, PATIENCE
from tests.support.pages import OUR_TAGS, refusing_tools, turns_of
from tests.support.samples import tool
from tests.support.upstream import HOST, ask, eventually, says
from tests.support.wire import Chat, call_delta

pytestmark = pytest.mark.agents
MARKUP = "<img src=x onerror=alert(1)></div></details><script>alert(1)</script>"
TOOL, SECRET = "<b>tide</b>", "toolmend-secret"
KEY = {"x-api-key": SECRET}
ARGUMENTS = {"port": f"Oban {MARKUP} Bay"}
CALL = f"<tool_call>\n{json.dumps({'name': 'tide', 'arguments': ARGUMENTS})}\n</tool_call>"
WANTED = {
    "refused": ("it does not take tools", "Described the tools in the system prompt", "Attempt 2"),
    "repaired": ("The model called tide", "turned text into 1 real call", "call to tide:"),
    "retried": ("it was empty, or held only thinking", f"The model called {TOOL}, on attempt 2"),
    "running": (f"Writing, {len(MARKUP)} bytes so far", "The turn is not over yet"),
}


def server(exchange):
    received = exchange.received
    if received.method == "GET":
        return exchange.whole(b"{}")
    kind, messages = received.json["model"].split()[0], received.json.get("messages", [])
    if kind == "running":
        exchange.begin(Chat.chunk({"role": "assistant", "content": MARKUP}))
        exchange.connection.settimeout(None)
        return exchange.wait_for_close()
    if kind == "retried" and len(messages) > 2:
        call = {"role": "assistant"} | call_delta(0, "call_1", TOOL, json.dumps(ARGUMENTS))
        return exchange.begin(*Chat.deltas([call], "tool_calls"), b"")
    answer = says("" if kind == "retried" else f"{MARKUP}\n\n{CALL}")
    if kind == "refused":
        answer = refusing_tools(answer, f"it does not support tools: {MARKUP}")
    return answer(exchange)


def request_for(kind):
    messages = [
        {"role": "system", "content": f"{MARKUP}\n" * 40 + "The end of the rules."},
        {"role": "user", "content": MARKUP + "unbroken" * 100},
    ]
    tools = [tool(name, port="string") for name in ("tide", TOOL)]
    return {"model": f"{kind} {MARKUP}", "messages": messages, "tools": tools}


def test_each_kind_of_turn_from_the_list_to_its_page(upstream, proxy, tmp_path):
    """Under a run's secret, which each link has to keep."""
    upstream.scripts = [server]
    port = proxy(trace=tmp_path / "traces", retries=1, run_secret=SECRET)
    url = f"http://{HOST}:{port}/{SECRET}/_toolmend/"
    for kind in ("refused", "repaired", "retried"):
        ask(port, request_for(kind), stream=True, headers=KEY).read()
    with ask(port, request_for("running"), stream=True, headers=KEY):
        eventually(lambda: "bytes so far" in turns_of(port)[0]["summary"])
        turns = {turn["model"].split()[0]: turn for turn in turns_of(port)}
        script = Path(__file__).with_name("turn_browser.py")
        command = [INSTALLED / "webui/bin/python", script, url, tmp_path]
        done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)

    assert seen["loads_while_paused"] == 0
    assert all(request.startswith(url) for request in seen["requests"])
    assert {r.target for r in upstream.requests if r.method == "GET"} == {"/v1/models"}
    assert len(seen["views"]) == 4
    for name, pages in seen["views"].items():
        running, _, ended = pages["list"]["text"].partition("Recent turns")
        for kind, turn in turns.items():
            page = pages[turn["id"]]
            assert turn["summary"] in (running if kind == "running" else ended)
            assert [words for words in WANTED[kind] if words not in page["unfolded"]["text"]] == []
            assert f"{kind} {MARKUP}" in page["text"] and page["bar"] > 300
            assert page["text"].count(MARKUP) < 40 < page["unfolded"]["text"].count(MARKUP)
        for page in pages.values():
            assert set(page["tags"]) <= OUR_TAGS | {"tbody"}
            assert page["overflow"] == page["unfolded"]["overflow"] == 0
            assert (page["background"] == "rgb(255, 255, 255)") == name.endswith("light")
