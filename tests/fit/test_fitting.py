"""When the proxy resends, probes and remembers."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fit.notes import labelled
from tests.fit.strict import Refusal, alternating, drops_tools, lenient, one_system, refuses_tools
from tests.fit.talk import CITY, IMAGE, assistant, call, chat, result, system, text, tool, user
from tests.support.upstream import eventually, metrics_of, send
from tests.support.wire import DONE, Chat, Responses, encode
from toolmend.fit.calibration.meters import METERS
from toolmend.turn import knowledge
from toolmend.turn.choosing import MOST_REQUESTS

LONG = "word " * 2000
PLAIN = chat(user("secret"))
LATE = chat(system("Be brief"), user("secret"), system("late"))
TOOLS = chat(user("secret"), tools=[tool()])
ROUND = [assistant("lead", call("a"), call("b")), result("a", "rain"), result("b", "sun")]
AGENT = chat(*LATE["messages"], *ROUND, user("stop"), tools=[tool()])


def refusing(words, message, status=400, otherwise=lenient):
    def template(request):
        if words in json.dumps(request):
            raise Refusal(message, status)
        return otherwise(request)

    return template


def logged(caplog, event):
    return [record.fields for record in caplog.records if record.msg == event]


@pytest.mark.parametrize("mode", ["refused", "always"])
def test_a_healthy_request_goes_as_it_came(server, proxy, mode):
    assert server.ask(proxy(fit=mode), AGENT)[0] == 200
    assert [sent.body for sent in server.tries] == [encode(AGENT)]
    assert bool(server.probes) == (mode == "always")


def test_a_refusal_is_cured_logged_counted_and_remembered(server, proxy, caplog):
    caplog.set_level(logging.INFO, "toolmend")
    server.template, port = one_system, proxy()
    assert server.ask(port, LATE)[0] == 200
    assert server.tries[-1].json == chat(system("Be brief"), user("secret\n\n" + labelled("late")))
    assert len(server.tries) == 2 and "secret" not in json.dumps(server.probes)
    assert not any("tools" in probe or "tool_calls" in str(probe) for probe in server.probes)
    assert eventually(lambda: logged(caplog, "fit")) == [
        {"api": "chat", "rewrites": "late-systems"}
    ]
    assert metrics_of(port)['fits_total{api="chat",rewrite="late-systems"}'] == 1

    assert server.ask(port, chat(system("Other"), user("words"), system("too")))[0] == 200
    assert (len(server.tries), server.probes) == (1, [])


@pytest.mark.parametrize("settings", [{"fit": "off"}, {"fit": "always", "observe": True}])
def test_nothing_is_fitted(server, proxy, settings):
    server.template = one_system
    assert server.ask(proxy(**settings), LATE)[0] == 400
    assert (len(server.tries), server.probes) == (1, [])


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "the input length exceeds the context length"),
        (401, "no"),
        (429, "no"),
        (413, "no"),
        (404, "model 'm' not found"),
        (503, "Loading model"),
        (500, "llama runner process has terminated"),
        (500, "Failed to parse input at pos 0: x"),
    ],
)
def test_some_errors_are_never_resent(server, proxy, status, message):
    server.template = refusing("", message, status)
    assert server.ask(proxy(), AGENT)[0] == status
    assert (len(server.tries), server.probes) == (1, [])


@pytest.mark.parametrize("counts", [True, False])
@pytest.mark.parametrize("mode", ["refused", "always"])
def test_if_nothing_helps_the_first_error_is_given_and_not_remembered(server, proxy, mode, counts):
    def template(request):
        if "secret" in json.dumps(request):
            raise Refusal("the first" if request == AGENT else "another")
        return one_system(request)

    server.template, server.counts, port = template, counts, proxy(fit=mode)
    status, body = server.ask(port, AGENT)
    assert (status, json.loads(body)["error"]["message"]) == (400, "the first")
    assert 2 < len(server.tries) <= MOST_REQUESTS
    first = server.tries[0].body
    server.ask(port, AGENT)
    assert (server.tries[0].body, server.probes) == (first, [])


def test_a_failing_server_is_asked_little(server, proxy):
    server.template, port = refusing("", "oops", 500), proxy()
    assert server.ask(port, AGENT)[0] == 500
    assert len(server.tries) == 1 and len(server.upstream.requests) <= MOST_REQUESTS
    server.template = one_system
    assert server.ask(port, LATE)[0] == 200 and len(server.probes) > 1


def test_a_passing_error_teaches_nothing(server, proxy):
    errors = [Refusal("oops", 500)]

    def template(request):
        if errors:
            raise errors.pop()
        return lenient(request)

    server.template, port = template, proxy()
    assert server.ask(port, AGENT)[0] == 200
    server.ask(port, AGENT)
    assert [sent.body for sent in server.tries] == [encode(AGENT)]


def test_a_refusal_does_not_become_a_silent_loss(server, proxy):
    server.template = lambda request: one_system(request) and drops_tools(request)
    assert server.ask(proxy(), AGENT)[0] == 200
    assert all(word in server.prompt for word in ("late", "Forecast", "Oban", "rain", "stop"))
    assert len(server.tries) == 2


def test_a_silent_loss_is_cured_only_when_asked_for(server, proxy):
    server.template = drops_tools
    server.ask(proxy(), TOOLS)
    assert "Forecast" not in server.prompt
    server.ask(proxy(fit="always"), TOOLS)
    assert "Forecast" in server.prompt and len(server.tries) == 1


@pytest.mark.parametrize("mode", ["refused", "always"])
def test_without_usage_the_rewrites_are_blind(server, proxy, mode):
    server.template, server.counts, port = alternating, False, proxy(fit=mode)
    assert server.ask(port, AGENT)[0] == 200 and len(server.probes) == len(METERS["chat"])
    assert server.tries[-1].json["tools"] == AGENT["tools"]
    for tries in (2, 1):  # a guess is relied on once it has been needed twice
        assert server.ask(port, AGENT)[0] == 200
        assert (len(server.tries), server.probes) == (tries, [])


def test_requests_that_arrive_together_share_their_probes(server, proxy):
    server.template, port = one_system, proxy(fit="always")
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: send(port, "POST", Chat.path, encode(AGENT)), range(8))
        assert [reply.status for reply in replies] == [200] * 8
    probes = list(map(json.dumps, server.probes))
    assert len(probes) == len(set(probes)) > 3 and len(server.tries) == 8


def test_a_busy_server_is_probed_again(server, proxy):
    server.template, port = (
        refusing('"max_tokens": 1', "busy", 503, drops_tools),
        proxy(fit="always"),
    )
    assert server.ask(port, TOOLS)[0] == 200
    server.template = drops_tools
    server.ask(port, TOOLS)
    assert "Forecast" in server.prompt


def test_one_odd_request_degrades_no_other(server, proxy):
    def template(request):
        if "odd" in json.dumps(request.get("tools")):
            raise Refusal("no")
        return lenient(request)

    odd = chat(user("secret"), tools=[tool("odd")])
    server.template, port = template, proxy()
    for _ in range(3):
        assert server.ask(port, odd)[0] == 200
    assert len(server.tries) == 1 and "tools" not in server.tries[0].json
    for request in (TOOLS, odd | {"model": "other"}):
        server.ask(port, request)
        assert server.tries[0].body == encode(request)


def test_one_bad_image_costs_no_other(server, proxy):
    server.template, port = refusing("base64,AAAA", "Failed to load image"), proxy()
    assert server.ask(port, chat(user([text("See"), IMAGE])))[0] == 200
    assert "image is left out" in server.prompt
    server.ask(port, chat(user([text("See"), IMAGE | {"image_url": {"url": "good"}}])))
    assert "good" in server.prompt


@pytest.mark.parametrize("mode", ["refused", "always"])
def test_a_lesson_is_dropped_when_the_model_changes(server, proxy, mode):
    server.template, port = refuses_tools, proxy(fit=mode)
    server.ask(port, TOOLS)
    server.template = refusing('"system"', "no")
    assert server.ask(port, TOOLS)[0] == 200
    server.ask(port, TOOLS)
    assert [sent.body for sent in server.upstream.requests] == [encode(TOOLS)]


def test_a_lesson_is_dropped_when_the_new_model_loses_the_tools(server, proxy, caplog):
    request, port = chat(user("Hi"), tools=[tool(description=LONG)]), proxy(fit="always")
    server.ask(port, request)
    server.template = drops_tools
    server.ask(port, request)
    eventually(lambda: logged(caplog, "caution"))
    server.ask(port, request)
    assert LONG in server.prompt


def test_one_bad_character_is_no_reason_to_probe_again(server, proxy):
    server.template, port = refusing("ud83d", "invalid string: surrogate", 500), proxy(fit="always")
    server.ask(port, PLAIN)
    assert server.ask(port, chat(user("cut \ud83d")))[0] == 200
    assert (len(server.tries), server.probes) == (2, [])


PATTERN = CITY | {"properties": {"city": {"type": "string", "pattern": "a+"}}}


@pytest.mark.parametrize(
    ("fields", "refused", "message", "kept"),
    [
        ({"reasoning_effort": "xhigh"}, "xhigh", "invalid reasoning value", "reasoning_effort"),
        ({"reasoning_effort": "low"}, "reasoning_effort", '"m" does not support thinking', "seed"),
        ({"store": False}, "store", "Extra inputs are not permitted: store", "seed"),
        ({"max_tokens": 9999}, "9999", "cannot be greater than max_model_len=4096", "seed"),
        ({"max_completion_tokens": 9}, "max_com", "max_completion_tokens: unknown", "max_tokens"),
        ({"tool_choice": "required"}, "tool_choice", "Invalid tool_choice", "response_format"),
        (
            {"tools": [tool(parameters=PATTERN)]},
            '"pattern":',
            "JSON schema conversion failed",
            "seed",
        ),
        ({"stream": True}, '"stream": true', "Cannot use tools with stream", "seed"),
    ],
)
def test_what_the_error_names_is_changed_and_no_more(server, proxy, fields, refused, message, kept):
    server.template = refusing(refused, message)
    status, body = server.ask(proxy(), TOOLS | {"seed": 1} | fields)
    assert (status, len(server.tries)) == (200, 2) and b"Hello." in body
    assert body.endswith(DONE) == ("stream" in fields)
    assert {"tools", kept} <= server.tries[-1].json.keys()


def test_a_wrong_value_is_the_clients_to_see(server, proxy):
    server.template = refusing("temperature", "temperature must be at most 2")
    assert server.ask(proxy(), PLAIN | {"temperature": 9})[0] == 400


def test_an_overflow_of_the_fitted_form_reaches_the_agent(server, proxy):
    server.template = refusing("secret", "the input length exceeds the context length")
    status, body = server.ask(proxy(), PLAIN | {"max_tokens": 9}, "/v1/messages")
    assert status == 400 and b"prompt is too long" in body


@pytest.mark.parametrize("settings", [{}, {"via_chat": True}, {"fit": "always"}])
def test_stored_state_is_not_translated_and_the_log_says_so(server, proxy, caplog, settings):
    request = {"model": "m", "input": "Hi", "previous_response_id": "r"}
    port = proxy(**settings)
    status, body = server.ask(port, request, "/v1/responses")
    assert status == 400 and b"previous_response_not_found" in body
    assert [sent.body for sent in server.upstream.requests if b"Hi" in sent.body] == [
        encode(request)
    ]
    assert logged(caplog, "not-fitted") == [{"api": "responses", "reason": "stored-state"}]
    assert b"stored-state" in send(port, "GET", "/_toolmend/").read()


@pytest.mark.parametrize("mode", ["off", "refused"])
def test_the_forcing_options(server, proxy, mode):
    request = PLAIN | {"max_tokens": 9, "tools": [{"name": "weather", "input_schema": CITY}]}
    for settings in ({"via_chat": True}, {"prompt_tools": True}):
        assert server.ask(proxy(fit=mode, **settings), request, "/v1/messages")[0] == 200
        (sent,) = server.tries
        assert (sent.target, "tools" in sent.json) == (Chat.path, "via_chat" in settings)
        assert bool(server.probes) == (mode == "refused")


@pytest.mark.parametrize(
    ("request_", "template", "setting"),
    [
        (chat(user(LONG)), lambda _: "word " * 1200, "num_ctx"),
        (chat(user("Hi"), tools=[tool(description=LONG)]), drops_tools, "--fit always"),
        (chat(user(LONG), tools=[tool(description=LONG)]), lenient, None),
        (chat(user([IMAGE | {"image_url": {"url": "A" * 9000}}])), lenient, None),
        (chat(user("Hi"), assistant("") | {"reasoning": LONG}, user("Go")), drops_tools, None),
    ],
    ids=["cut", "tools", "whole", "image", "reasoning"],
)
def test_a_shortfall_of_tokens_is_warned_of(server, proxy, caplog, request_, template, setting):
    server.template, port = template, proxy()
    server.ask(port, request_)
    server.ask(port, PLAIN)
    warnings = [fields["text"] for fields in logged(caplog, "caution")]
    assert [setting in warning for warning in warnings] == ([True] if setting else [])


def test_looking_for_a_shortfall_is_rationed(server, proxy, caplog, monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(
        "toolmend.proxy.server.Knowledge", lambda: knowledge.Knowledge(lambda: now[0])
    )
    server.template, port = lambda _: "word " * 1200, proxy()
    for _ in range(30):
        server.ask(port, chat(user(LONG)))
    assert 0 < (warned := len(logged(caplog, "caution"))) < 15
    now[0] += 1
    server.ask(port, chat(user(LONG)))
    assert len(logged(caplog, "caution")) == warned + 1


def test_a_retry_is_fitted_as_the_first_attempt_was(server, proxy):
    """Its note brings a feature that the first attempt did not have: a user after a result."""

    def template(request):
        roles = [message["role"] for message in request["messages"]]
        kept = [
            m
            for m, after in zip(request["messages"], ["", *roles], strict=False)
            if (after, m["role"]) != ("tool", "user")
        ]
        return one_system(request | {"messages": kept})

    server.template, server.message = template, {"content": ""}
    request = chat(*LATE["messages"], *ROUND, tools=[tool()])
    server.ask(proxy(retries=1), request)
    assert "Your last reply was empty" in server.prompt and len(server.tries) == 3


def test_a_server_that_takes_no_format_beside_tools_is_asked_three_times(server, proxy):
    def template(request):
        if isinstance(request.get("tool_choice"), dict):
            raise Refusal("Invalid tool_choice type: 'object'")
        if request.get("tools") and "response_format" in request:
            raise Refusal("Cannot combine structured output constraints with lazy grammar")
        return lenient(request)

    server.template = template
    named = TOOLS | {"tool_choice": {"type": "function", "function": {"name": "weather"}}}
    assert server.ask(proxy(), named)[0] == 200
    assert len(server.tries) == 3 and server.tries[-1].json["tools"]


@pytest.mark.parametrize("body", [b"{not json", b"[]", b'{"model": "m"}'])
@pytest.mark.parametrize("path", ["/v1/messages", "/v1/responses"])
def test_a_body_that_is_no_request_gets_400(upstream, proxy, path, body):
    upstream.scripts = [lambda exchange: exchange.whole(b"Not Found", status="404 No")]
    reply = send(proxy(), "POST", path, body)
    assert reply.status == 400 and "toolmend" in json.load(reply)["error"]["message"]


@pytest.mark.parametrize("given", ["cut \ud83d", {"city": "\ud83d"}, '{"city": "Ob'])
def test_a_past_call_with_odd_input_is_sent(server, proxy, given):
    used = {"type": "tool_use", "id": "a", "name": "weather", "input": given}
    answer = {"type": "tool_result", "tool_use_id": "a", "content": "rain"}
    request = chat(user("Hi"), assistant([used]), user([answer]), max_tokens=9)
    port = proxy(fit="always")
    assert server.ask(port, request, "/v1/messages")[0] == 200
    assert metrics_of(port)["faults_total"] == 0


def test_a_route_that_drops_most_of_a_request_is_named_with_its_cure(upstream, proxy, caplog):
    reply = json.loads(Responses.whole("Hi")) | {"usage": {"input_tokens": 20, "output_tokens": 1}}
    upstream.scripts = [lambda exchange: exchange.whole(encode(reply))]
    send(proxy(), "POST", "/v1/responses", encode({"model": "m", "input": LONG})).read()
    (caution,) = logged(caplog, "caution")
    assert "Responses route" in caution["text"] and "--fit always" in caution["text"]


def test_a_server_that_counts_only_when_asked_is_calibrated(server, proxy):
    def template(request):
        server.counts = bool(request.get("stream_options"))
        return drops_tools(request)

    server.template = template
    server.ask(proxy(fit="always"), TOOLS)
    assert "Forecast" in server.prompt
