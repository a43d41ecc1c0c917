"""The official SDKs, on a server that has only Chat Completions."""

import json

import anthropic
import pytest

from tests.fit.clients import WORDS, take_turn
from tests.fit.strict import Refusal, lenient, refuses_tools
from tests.fit.talk import call, user
from tests.support import blocks, say_gguf
from tests.support.official import ask_officially
from tests.support.samples import REQUEST
from tests.support.servers import llama_server
from tests.support.upstream import HOST, metrics_of, send
from tests.support.wire import WIRES, Messages, Responses, encode, typed_events
from toolmend import repair_reply

CALLS = [("weather", {"city": "Paris"}), ("weather", {"city": "Bonn"})]
every_api = pytest.mark.parametrize("wire", WIRES)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def check_prompt(server, seen):
    assert all(word in server.prompt for word in WORDS)
    counted = seen.usage.get("prompt_tokens") or seen.usage["input_tokens"]
    assert counted == len(server.prompt.split())


@every_api
@both_ways
def test_a_chat_only_server(server, proxy, wire, stream):
    calls = [call(f"id{place}", json.dumps(each[1])) for place, each in enumerate(CALLS)]
    server.message = {"content": "Let me look.", "reasoning_content": "Hm so", "tool_calls": calls}
    seen = take_turn(proxy(), wire, stream)
    assert (seen.text, seen.thought, seen.calls) == ("Let me look.", "Hm so", CALLS)
    assert seen.finish == wire.called
    check_prompt(server, seen)


@every_api
@both_ways
def test_a_server_without_tools(server, proxy, wire, stream):
    written = (json.dumps({"name": name, "arguments": arguments}) for name, arguments in CALLS)
    blocks = "\n".join(f"<tool_call>\n{each}\n</tool_call>" for each in written)
    server.template, server.message, port = refuses_tools, {"content": blocks}, proxy()
    seen = take_turn(port, wire, stream)
    assert (seen.text, seen.calls, seen.finish) == ("", CALLS, wire.called)
    check_prompt(server, seen)

    server.message = {"content": "It rains."}
    server.upstream.requests.clear()
    seen = take_turn(port, wire, stream)
    assert (seen.text, seen.calls, len(server.upstream.requests)) == ("It rains.", [], 1)


@pytest.mark.parametrize("settings", [{}, {"via_chat": True}])
def test_counting_tokens(server, proxy, settings):
    with anthropic.Anthropic(base_url=f"http://{HOST}:{proxy(**settings)}", api_key="-") as client:
        request = {"model": "m", "system": "Be brief", "messages": [user("One two three")]}
        counted = client.messages.count_tokens(**request).input_tokens
        assert counted == client.messages.create(**request, max_tokens=9).usage.input_tokens


@pytest.mark.servers
@both_ways
@pytest.mark.parametrize(("limit", "retries"), [("3", 0), ("99", 1)], ids=["cut off", "finished"])
def test_thinking_that_llama_server_cuts_off_is_no_empty_turn(proxy, stream, limit, retries):
    template = say_gguf.CHATML.replace(
        "{{ m.content }}",
        "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>{% endif %}"
        "{{ m.content }}",
    )
    with llama_server(
        "<think>\nLet me ponder for a while\n</think>", template, "-n", limit
    ) as real:
        port = proxy(upstream=real.url, retries=1)
        request = Responses.request(REQUEST) | {"stream": stream}
        assert b"reasoning_text" in send(port, "POST", Responses.path, encode(request)).read()
        failures = [name for name in metrics_of(port) if name.startswith("failed_attempts_total")]
        assert len(failures) == retries


@both_ways
def test_the_sdk_reads_a_reasoning_summary(server, proxy, stream):
    server.message = {"content": "Yes.", "reasoning_content": "Hm so"}
    request = {"model": "m", "input": "Hi", "reasoning": {"summary": "auto"}}
    seen = ask_officially(proxy(), Responses, request, stream=stream)
    assert (seen.thought, seen.text) == ("Hm so", "Yes.")


@pytest.mark.parametrize(
    "field",
    ["cache_salt", "chat_template_kwargs", "thinking_budget_tokens", "thinking_token_budget"],
)
def test_a_field_that_was_passed_on_is_dropped_if_the_server_names_it(server, proxy, field):
    def template(request):
        if field in request:
            raise Refusal(f"Unrecognized request argument supplied: {field}")
        return lenient(request)

    server.template, thinking = template, {"type": "enabled", "budget_tokens": 64}
    request = Messages.request(REQUEST) | {"thinking": thinking, "cache_salt": "tenant"}
    assert server.ask(proxy(), request, Messages.path)[0] == 200
    assert [field in sent.json for sent in server.tries[1:]] == [True, False]


def member(namespace, name, key):
    function = {"type": "function", "name": name, "parameters": {"required": [key]}}
    return {"type": "namespace", "name": namespace, "tools": [function]} if namespace else function


# Each with the name that the model sees.
ALIKE = [
    ("a__b", "c", "a__b__c_3"),
    ("", "a__b__c", "a__b__c"),
    ("a", "b__c", "a__b__c_4"),
    ("", "a__b__c_2", "a__b__c_2"),
]
ALIKE_TOOLS = [member(*each) for each in ALIKE]


@both_ways
@pytest.mark.parametrize(("namespace", "name", "shown"), ALIKE)
def test_tools_whose_joined_names_collide_stay_apart(server, proxy, stream, namespace, name, shown):
    names = {"name": name} | ({"namespace": namespace} if namespace else {})
    past = {"type": "function_call", "call_id": "p", "arguments": "{}"} | names
    request = {
        "model": "m",
        "input": [user("Hi"), past, {"type": "function_call_output", "call_id": "p", "output": ""}],
        "tools": ALIKE_TOOLS,
        "tool_choice": {"type": "function"} | names,
        "stream": stream,
    }
    leak = json.dumps({"name": shown, "arguments": {shown: 1}})
    server.message = {"content": f"<tool_call>\n{leak}\n</tool_call>"}
    _, body = server.ask(proxy(via_chat=True), request, Responses.path)
    sent = server.tries[-1].json
    functions = [each["function"] for each in sent["tools"]]
    assert [[f["name"]] for f in functions] == [f["parameters"]["required"] for f in functions]
    assert len(functions) == len(ALIKE) and sent["tool_choice"]["function"]["name"] == shown
    assert sent["messages"][1]["tool_calls"][0]["function"]["name"] == shown
    (item,) = (typed_events(body)[-1]["response"] if stream else json.loads(body))["output"]
    assert (item.get("namespace", ""), item["name"]) == (namespace, name)


@pytest.mark.parametrize(("namespace", "name", "shown"), ALIKE)
def test_a_servers_own_call_to_one_of_them_passes(namespace, name, shown):
    reply = json.loads(blocks.whole(Responses, [blocks.call(name, json.dumps({shown: 1}))]))
    reply["output"][0] |= {"namespace": namespace} if namespace else {}
    assert repair_reply({"tools": ALIKE_TOOLS}, reply, api="responses") == reply
