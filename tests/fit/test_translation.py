import json

import pytest

from tests.fit.notes import labelled, note
from tests.fit.talk import (
    CITY,
    IMAGE,
    assistant,
    call,
    fitted,
    form,
    result,
    system,
    text,
    tool,
    user,
)
from toolmend.fit.fitted import Unfittable

PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
WEATHER = {"name": "weather", "description": "Forecast", "input_schema": CITY}
FUNCTION = {"type": "function", "name": "weather", "description": "Forecast", "parameters": CITY}
THOUGHT = {"reasoning_content": "Hm", "reasoning": "Hm"}


def from_messages(*messages, **fields):
    request = {"model": "m", "messages": [*messages] or [user("Hi")]} | fields
    return fitted(request, "via-chat", api="messages")


def from_responses(*items, **fields):
    return fitted({"model": "m", "input": [*items] or "Hi"} | fields, "via-chat", api="responses")


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "weather", "input": {"city": "Oban"}}


def answer(call_id, content, **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content} | more


def test_claude_codes_request():
    sent = from_messages(
        user([text("One"), text("Two") | {"cache_control": {"type": "ephemeral"}}]),
        system("Late"),
        assistant([{"type": "thinking", "thinking": "Hm"}, text("Lead"), use("a"), use("b")]),
        user([answer("a", "Rain"), answer("b", [text("No")], is_error=True), text("Stop")]),
        system=[text("x-anthropic-billing-header: cch=1;"), text("Be"), text("brief")],
        tools=[WEATHER, {"type": "web_search_20250305", "name": "web_search"}],
        max_tokens=9,
        stop_sequences=["END"],
        output_config={"effort": "high"},
        metadata={"user_id": "u"},
        stream=True,
    )
    assert sent == {
        "model": "m",
        "messages": [
            system("Be\n\nbrief"),
            user("One\n\nTwo\n\n" + labelled("Late")),
            assistant("Lead", call("a"), call("b")) | THOUGHT,
            result("a", "Rain"),
            result("b", "Error: No"),
            user("Stop"),
        ],
        "tools": [tool()],
        "max_tokens": 9,
        "stop": ["END"],
        "reasoning_effort": "high",
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_an_image_in_a_result_follows_all_the_results():
    sent = from_messages(
        user([PICTURE]),
        assistant([use("a"), use("b")]),
        user([answer("a", [text("See"), PICTURE]), answer("b", "Rain")]),
    )
    assert sent["messages"][0] == user([IMAGE])
    assert sent["messages"][2:] == [
        result("a", "See\n\n" + note("An attachment of this result is below.")),
        result("b", "Rain"),
        user([text(note("These are attached to the results above.")), IMAGE]),
    ]


@pytest.mark.parametrize(
    ("block", "shown"),
    [
        ({"type": "document", "title": "T", "source": {"type": "text", "data": "D"}}, "T\n\nD"),
        ({"type": "document", "source": {"type": "base64", "data": "AA"}}, "document is left out"),
        ({"type": "search_result", "source": "S", "content": [text("C")]}, "S\n\nC"),
        ({"type": "image", "source": {"type": "file", "file_id": "f"}}, "image is left out"),
        ({"type": "tool_reference", "tool_name": "weather"}, "weather is available"),
        ({"type": "new", "words": "W", "encrypted_index": "x"}, '{"type": "new", "words": "W"}'),
    ],
)
def test_other_blocks(block, shown):
    assert shown in from_messages(user([block]))["messages"][0]["content"]


NAMED = {"type": "function", "function": {"name": "weather"}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "output", "schema": CITY}}


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"tool_choice": {"type": "any"}}, {"tool_choice": "required"}),
        ({"tool_choice": {"type": "tool", "name": "weather"}}, {"tool_choice": NAMED}),
        (
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
            {"tool_choice": "auto", "parallel_tool_calls": False},
        ),
        ({"thinking": {"type": "disabled"}}, {"reasoning_effort": "none"}),
        ({"thinking": {"type": "adaptive"}}, {}),
        (
            {
                "thinking": {"type": "enabled", "budget_tokens": 64},
                "chat_template_kwargs": {"a": 1},
            },
            {"chat_template_kwargs": {"enable_thinking": True, "a": 1}}
            | {"thinking_budget_tokens": 64, "thinking_token_budget": 64},
        ),
        ({"output_config": {"format": {"schema": CITY}}}, {"response_format": FORMAT}),
    ],
)
def test_messages_fields(given, sent):
    assert from_messages(tools=[WEATHER], **given) == from_messages(tools=[WEATHER]) | sent


@pytest.mark.parametrize("translate", [from_messages, from_responses])
def test_the_cache_salt_is_passed_on(translate):
    assert translate(cache_salt="tenant") == translate() | {"cache_salt": "tenant"}


def test_codexs_request():
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: X"}
    found = FUNCTION | {"name": "found"}
    sent = from_responses(
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "B"}]},
        user("One"),
        user("Two"),
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        assistant([{"type": "output_text", "text": "Lead"}]),
        {"type": "function_call", "call_id": "a", "namespace": "ns"} | call("")["function"],
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "+x"},
        {"type": "tool_search_call", "call_id": "c", "execution": "client", "arguments": {"q": 1}},
        {"type": "function_call_output", "call_id": "a", "output": "Rain"},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Done"},
        {"type": "tool_search_output", "call_id": "c", "execution": "client", "tools": [found]},
        instructions="A",
        tools=[
            {"type": "namespace", "name": "ns", "description": "About", "tools": [FUNCTION]},
            {"type": "custom", "name": "patch", "format": grammar},
            {"type": "tool_search", "execution": "client", "parameters": CITY},
            {"type": "web_search"},
        ],
        reasoning={"effort": "low", "summary": "auto"},
        max_output_tokens=9,
        store=False,
    )
    calls = [
        call("a", name="ns__weather"),
        call("b", '{"input": "+x"}', "patch"),
        call("c", '{"q": 1}', "tool_search"),
    ]
    assert sent.pop("messages") == [
        system("A\n\nB"),
        user("One\n\nTwo"),
        assistant("Lead", *calls) | THOUGHT,
        result("a", "Rain"),
        result("b", "Done"),
        result("c", "These tools are now available: found"),
    ]
    tools = {each["function"]["name"]: each["function"] for each in sent.pop("tools")}
    assert list(tools) == ["ns__weather", "patch", "tool_search", "found"]
    assert "About" in tools["ns__weather"]["description"]
    assert "start: X" in tools["patch"]["description"]
    assert tools["patch"]["parameters"]["required"] == ["input"]
    assert sent == {"model": "m", "max_tokens": 9, "reasoning_effort": "low"}


def test_a_choice_without_tools_is_dropped():
    sent = from_responses(tools=[], tool_choice="auto", parallel_tool_calls=True)
    assert sent == {"model": "m", "messages": [user("Hi")], "max_tokens": 32_768}


def test_responses_choices():
    tools = [{"type": "namespace", "name": "ns", "tools": [FUNCTION]}, FUNCTION | {"name": "b"}]
    named = from_responses(tools=tools, tool_choice={"type": "function", "name": "weather"})
    assert named["tool_choice"]["function"] == {"name": "ns__weather"}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"name": "b"}]}
    narrowed = from_responses(tools=tools, tool_choice=allowed)
    assert (narrowed["tools"], narrowed["tool_choice"]) == ([tool("b")], "required")


@pytest.mark.parametrize(
    "fields",
    [
        {"previous_response_id": "r"},
        {"conversation": "c"},
        {"input": [{"type": "item_reference", "id": "i"}]},
        {"input": [{"id": "i"}]},
    ],
)
def test_stored_state_is_not_translated(fields):
    with pytest.raises(Unfittable, match="stored-state"):
        from_responses(**fields)


OLLAMA = {
    "model": "m",
    "messages": [
        user("Look") | {"images": ["/9j/AAAA"]},
        assistant("", {"function": {"name": "weather", "arguments": {"city": "Oban"}}})
        | {"thinking": "Hm"},
        {"role": "tool", "tool_name": "weather", "content": "Rain"},
    ],
    "tools": [tool()],
    "options": {"num_ctx": 8192, "num_predict": 9, "temperature": 0},
    "keep_alive": "1h",
    "format": CITY,
}


def test_ollamas_request_keeps_its_route_and_form():
    late = OLLAMA | {"messages": [*OLLAMA["messages"], system("Late")]}
    sent = form(late, "late-systems", api="ollama")
    *earlier, last = OLLAMA["messages"]
    expected = OLLAMA | {"messages": [*earlier, last | {"content": "Rain\n\n" + labelled("Late")}]}
    assert (sent.api, json.loads(sent.body)) == ("ollama", expected)


def test_ollamas_request_for_a_chat_only_server():
    sent = fitted(OLLAMA, "via-chat", api="ollama")
    asked, called, answered = sent.pop("messages")
    assert asked["content"][1]["image_url"]["url"] == "data:image/jpeg;base64,/9j/AAAA"
    assert called == assistant("", call(answered["tool_call_id"])) | THOUGHT
    expected = {"max_tokens": 9, "temperature": 0, "response_format": FORMAT}
    assert sent == {"model": "m", "tools": [tool()]} | expected


def test_ollama_gets_arguments_as_an_object():
    request = {"messages": [user([text("Hi")]), assistant("", call("a"))]}
    asked, called = fitted(request, "arguments", api="ollama")["messages"]
    assert (asked, called) == (user("Hi"), assistant("", call("a", {"city": "Oban"})))


@pytest.mark.parametrize("api", ["chat", "messages", "responses", "ollama"])
def test_amendments_alone_keep_the_api(api):
    key = "input" if api == "responses" else "messages"
    request = {"model": "m", key: [user("Hi")], "stream": True}
    sent = form(request, api=api, said="So", note="Go on", whole=True, model="big")
    body = json.loads(sent.body)
    assert (sent.api, sent.rewrites, sent.streamed, body["model"]) == (api, (), False, "big")
    assert [message["role"] for message in body[key]] == ["user", "assistant", "user"]
    assert "Go on" in json.dumps(body[key][-1]) and body["stream"] is False
