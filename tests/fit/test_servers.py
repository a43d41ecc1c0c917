"""Fitting on the real llama-server and Ollama, under small templates that are strict or lossy."""

import json

import pytest

from tests.fit.clients import WORDS, take_turn
from tests.fit.talk import CITY, IMAGE, assistant, call, chat, result, system, text, tool, user
from tests.support.servers import MODEL, OLLAMA_NO_TOOLS, llama_server, ollama_server
from tests.support.upstream import eventually, send
from tests.support.wire import EVENT_WIRES, WIRES, Chat, encode

pytestmark = pytest.mark.servers
CALL = '{"name": "weather", "arguments": {"city": "Paris"}}'
CALLED = [("weather", {"city": "Paris"})]


def template(rule="", tools="{{ tools | tojson }}", content="{{ m.content }}", end=""):
    return (
        f"{{% if tools %}}{tools}{{% endif %}}{{% for m in messages %}}{rule}"
        f"<|im_start|>{{{{ m.role }}}}\n{content}{{% for c in m.tool_calls or [] %}}<tool_call>"
        '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
        "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
        f"{{% if add_generation_prompt %}}<|im_start|>assistant\n{end}{{% endif %}}"
    )


def refusing(condition):
    return template(f"{{% if {condition} %}}{{{{ raise_exception('No') }}}}{{% endif %}}")


def showing(condition):
    return template(content=f"{{% if {condition} %}}{{{{ m.content }}}}{{% endif %}}")


TOP_LEVEL_ONLY = (
    "{% for t in tools %}{{ t.function.name }} {{ t.function.description }}"
    "{% for name, p in t.function.parameters.properties | items %}"
    " {{ name }} {{ p.description }}{% endfor %}{% endfor %}"
)
LONG_ID = "m.role == 'tool' and m.tool_call_id | length != 9"
# Each with the rewrite that it needs, beyond those for the server itself.
TEMPLATES = {
    "late-systems": refusing("m.role == 'system' and not loop.first"),
    "system-as-user": showing("m.role != 'system' or messages[-1].role != 'tool'"),
    "neighbours": refusing("m.role == 'user' and not loop.first and loop.previtem.role == 'user'"),
    "calls-in-turn": refusing("m.tool_calls and m.tool_calls | length > 1"),
    "call-ids": refusing(LONG_ID),
    "lead-in-result": showing("not m.tool_calls"),
    "history-as-text": showing("m.role != 'tool'"),
    "describe-tools": template(tools=""),
    "describe-schemas": template(tools=TOP_LEVEL_ONLY),
}
NESTED = {"type": "object", "properties": {"w_inner": {"type": "string", "pattern": "a+"}}}
AGENT = chat(
    system("w_system"),
    user("w_one"),
    user([text("w_two"), IMAGE]),
    system("w_late"),
    assistant("w_lead", call("a", '{"q": "w_valid"}'), call("b", '{"q": "w_cut')),
    result("a", "w_rain"),
    result("b", "w_sun"),
    tools=[tool("w_tool", {"type": "object", "properties": {"w_outer": NESTED}}, "w_about")],
)


def prompt_of(server):
    with send(server.port, "GET", "/slots") as reply:
        return json.load(reply)[0]["prompt"]


def fits_in(caplog):
    return [r.fields["rewrites"].split(",") for r in caplog.records if r.msg == "fit"]


@pytest.fixture(autouse=True)
def observed(monkeypatch, caplog):
    monkeypatch.setenv("LLAMA_SERVER_SLOTS_DEBUG", "1")  # /slots then has the last prompt
    caplog.set_level("INFO", "toolmend")


@pytest.mark.parametrize("needed", TEMPLATES)
def test_every_word_reaches_the_prompt_by_the_gentlest_rewrite(proxy, caplog, needed):
    with llama_server("", TEMPLATES[needed]) as server:
        assert send(server.port, "POST", Chat.path, encode(AGENT)).status >= 400
        assert send(proxy(upstream=server.url), "POST", Chat.path, encode(AGENT)).status == 200
        prompt = prompt_of(server)
    words = [word.partition('"')[0].strip("\\") for word in json.dumps(AGENT).split("w_")[1:]]
    assert [word for word in words if f"w_{word}" not in prompt] == []
    assert "image is left out" in prompt
    (rewrites,) = eventually(lambda: fits_in(caplog))
    assert TEMPLATES.keys() & rewrites == {needed}


def test_llama_server_under_a_template_without_tools(proxy):
    with llama_server(f"<tool_call>\n{CALL}\n</tool_call>") as server:
        port = proxy(upstream=server.url, fit="always")
        for wire in EVENT_WIRES:
            for stream in (False, True):
                assert take_turn(port, wire, stream).calls == CALLED
                assert all(word in prompt_of(server) for word in WORDS)


def test_ollama(proxy, caplog):
    with ollama_server(OLLAMA_CONTEXT_LENGTH="2048") as server:
        server.create(MODEL, f"<tool_call>\n{CALL}\n</tool_call>", OLLAMA_NO_TOOLS)
        port = proxy(upstream=server.url)
        for wire in WIRES:
            for stream in (False, True):
                assert take_turn(port, wire, stream).calls == CALLED

        server.create("bare", CALL, OLLAMA_NO_TOOLS)
        forced = chat(user("Hi"), model="bare", tools=[tool()], tool_choice="required")
        assert Chat.read_whole(send(port, "POST", Chat.path, encode(forced)).read()).calls == CALLED

        assert not [record for record in caplog.records if record.msg == "caution"]
        long = chat(user("word " * 3000), assistant("Yes"), user("Hi"), model=MODEL)
        assert send(port, "POST", Chat.path, encode(long)).status == 200
        eventually(lambda: any("num_ctx" in str(record.__dict__) for record in caplog.records))


def test_llama_server_is_calibrated_and_counts_without_running_the_model(proxy):
    with llama_server("", TEMPLATES["describe-tools"]) as server:
        port = proxy(upstream=server.url, fit="always", via_chat=True)
        request = chat(user("Hi"), max_tokens=9, tools=[{"name": "w", "input_schema": CITY}])
        counted = json.load(send(port, "POST", "/v1/messages/count_tokens", encode(request)))
        assert "prompt" not in json.load(send(server.port, "GET", "/slots"))[0]
        usage = json.load(send(port, "POST", "/v1/messages", encode(request)))["usage"]
    assert counted["input_tokens"] == usage["input_tokens"] > 100
