"""What one request teaches, and what it must not."""

import json

import pytest

from tests.fit.strict import Refusal, drops_tools, lenient, one_system, refuses_tools
from tests.fit.talk import IMAGE, chat, text, tool, user
from tests.support.model_server import UNREACHABLE, ModelServer, Planned
from tests.turn.requests import LATE, PLAIN, WITH_TOOLS, conversation, is_whole, refusing
from toolmend.fit.search import FormSearch
from toolmend.turn import knowledge
from toolmend.turn.choosing import MOST_REQUESTS
from toolmend.turn.record import OwnFault
from toolmend.turn.trust import LONGEST_INTERVAL, STALE_AFTER

MODES = pytest.mark.parametrize("mode", ["refused", "always"])
RENDERS = pytest.mark.parametrize("renders", [False, True], ids=["runs", "renders"])
MESSAGES = PLAIN | {"max_tokens": 9}
NO_BOUNDS = refusing('"minLength":', "no")  # only a guess cures this


def planned(template=lenient, mode="refused", **server):
    return Planned(ModelServer(template, **server), mode)


def costs(proxy, request, times):
    return [len(proxy.ask(request).seen) for _ in range(times)]


@MODES
@pytest.mark.parametrize(
    ("pattern", "message", "odd", "good"),
    [
        ('"min_p": 5', "min_p must be at most 1", {"min_p": 5}, {"min_p": 0.5}),
        ('"top_k": -7', "top_k is not supported", {"top_k": -7}, {"top_k": 7}),
        (
            ": 9000",
            "cannot be greater than max_model_len",
            {"max_tokens": 9000},
            {"max_tokens": 8500},
        ),
        (
            "w_long.*max_tokens",
            "'max_tokens' is too large",
            chat(user("w_hello w_long"), max_tokens=500),
            {"max_tokens": 500},
        ),
    ],
)
def test_a_refused_value_costs_no_other(mode, pattern, message, odd, good):
    proxy = planned(refusing(pattern, message), mode)
    assert proxy.ask(PLAIN | odd).error is None
    assert proxy.ask(PLAIN | good).came_as_it_was
    assert costs(proxy, PLAIN | odd, 2) == [1, 1]


@MODES
def test_a_refused_file_costs_no_image(mode):
    proxy = planned(refusing('"type": "file"', "unsupported content[].type"), mode)
    both = chat(user([text("w_see"), {"type": "file", "file": {}}, IMAGE]))
    prompt = proxy.ask(both).prompt
    assert "file is left out" in prompt and "base64" in prompt
    assert proxy.ask(chat(user([text("w_see"), IMAGE]))).came_as_it_was


@MODES
def test_two_odd_lists_of_tools_keep_their_own_lessons(mode):
    proxy = planned(refusing('"tools": .*odd', "no"), mode)
    one, two = (chat(user("w_hello"), tools=[tool(name)]) for name in ("odd1", "odd2"))
    for request in (one, two) * 2:
        proxy.ask(request)
    assert [len(proxy.ask(request).sent) for request in (one, two) * 2] == [1] * 4


def test_models_under_two_prefixes_share_nothing():
    proxy = planned(refuses_tools)
    assert "tools" not in proxy.ask(WITH_TOOLS, path="/small/v1/chat/completions").last
    proxy.server.template = lenient
    assert proxy.ask(WITH_TOOLS, path="/large/v1/chat/completions").came_as_it_was


def test_a_guess_is_relied_on_once_it_has_been_needed_twice():
    proxy = planned(NO_BOUNDS)
    assert [len(proxy.ask(WITH_TOOLS).sent) for _ in range(4)] == [2, 2, 1, 1]


def test_a_success_in_between_starts_the_count_again():
    proxy = planned()
    for _ in range(3):
        proxy.server.failures = [Refusal("Invalid http method")]
        assert proxy.ask(WITH_TOOLS).error is None
        assert proxy.ask(WITH_TOOLS).came_as_it_was


def test_one_conversations_guess_binds_no_other():
    proxy = planned(refusing('w_task_a.*"minLength":', "no"))
    assert [len(proxy.ask(conversation(turns)).sent) for turns in range(4)] == [2, 2, 1, 1]
    assert proxy.ask(conversation(1, "b")).came_as_it_was


@pytest.mark.parametrize("template", [NO_BOUNDS, one_system, refuses_tools])
def test_the_plain_form_is_tried_again_now_and_then(template):
    proxy, request = planned(template), LATE | {"tools": WITH_TOOLS["tools"]}
    sends = [len(proxy.ask(request).sent) for _ in range(60)]
    assert 3 <= sends[2:].count(2) <= 6 and set(sends[2:]) == {1, 2}
    proxy.server.template = lenient
    as_it_came = [proxy.ask(request).came_as_it_was for _ in range(LONGEST_INTERVAL + 4)]
    assert as_it_came[-3:] == [True] * 3


@RENDERS
@MODES
@pytest.mark.parametrize("sign", ["unreachable", "loading", "missing", "name", "time"])
def test_a_restart_with_another_model_is_noticed(mode, renders, sign):
    proxy = planned(refuses_tools, mode, renders=renders)
    assert "tools" not in proxy.ask(WITH_TOOLS).last
    failures = {
        "unreachable": UNREACHABLE,
        "loading": Refusal("Loading model", 503),
        "missing": Refusal("model 'm' not found", 404),
    }
    if sign in failures:
        proxy.server.failures = [failures[sign]] * 1000
        assert proxy.ask(WITH_TOOLS).error
    proxy.server.template, proxy.server.failures = lenient, []
    if sign == "name":
        proxy.server.name = "another.gguf"
        proxy.ask(WITH_TOOLS)
    proxy.now += STALE_AFTER + 1 if sign == "time" else 0
    assert proxy.ask(WITH_TOOLS).came_as_it_was


@MODES
def test_an_outage_loses_nothing_that_still_holds(mode):
    proxy = planned(refuses_tools, mode)
    form = proxy.ask(WITH_TOOLS).sent[-1]
    proxy.server.failures = [UNREACHABLE]
    assert proxy.ask(WITH_TOOLS).error
    after = proxy.ask(WITH_TOOLS)
    assert after.sent[-1] == form and len(after.seen) <= 3 and costs(proxy, WITH_TOOLS, 1) == [1]


def test_a_form_that_reached_the_parser_was_accepted():
    proxy = planned(refusing("w_hello", "Failed to parse input at pos 0: x", 500))
    fails = proxy.server.template
    proxy.server.template = lambda request: one_system(request) and fails(request)
    assert [len(proxy.ask(LATE).sent) for _ in range(2)] == [2, 1]


@RENDERS
@pytest.mark.parametrize("status", [400, 500, 502])
@pytest.mark.parametrize("times", [1, 2, 3])
@pytest.mark.parametrize("template", [lenient, drops_tools])
def test_a_failure_among_the_probes_is_evidence_of_nothing(template, times, status, renders):
    for before in range(14):
        proxy = planned(template, "always", renders=renders)
        proxy.server.failures = [None] * before + [Refusal("oops", status)] * times
        proxy.ask(WITH_TOOLS)
        proxy.server.failures = []
        played = proxy.ask(WITH_TOOLS)
        assert is_whole(WITH_TOOLS, played.prompt)
        assert played.came_as_it_was == (template is lenient)


def test_one_clients_wrong_key_turns_nothing_off():
    proxy = planned(drops_tools, "always")
    for _ in range(3):
        assert proxy.ask(WITH_TOOLS, has_key=False).error
    assert is_whole(WITH_TOOLS, proxy.ask(WITH_TOOLS).prompt)


def test_a_server_that_refuses_every_probe_is_soon_left_in_peace():
    proxy = planned(refusing('"max_tokens": 1', "at least 16"), "always")
    assert [bool(proxy.ask(conversation(turns)).probes) for turns in range(8)] == [True] * 2 + [
        False
    ] * 6


def test_a_probe_that_crashes_the_server_is_sent_twice_at_most():
    proxy = planned(refusing("base64", "llama runner process has terminated", 500), "always")
    played = [proxy.ask(WITH_TOOLS) for _ in range(8)]
    assert all(turn.came_as_it_was for turn in played) and not played[-1].probes


@RENDERS
@MODES
@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("template", [lenient, one_system, refuses_tools])
def test_a_request_that_nothing_cures_costs_little(template, status, mode, renders):
    proxy = planned(refusing("w_task", "no", status, template), mode, renders=renders)
    request = conversation(5) | {"store": False}
    proxy.ask(request)
    assert max(costs(proxy, request, 6)) <= MOST_REQUESTS


@MODES
def test_a_wrong_value_costs_one_request(mode):
    proxy = planned(refusing('"temperature": 3', "temperature must be at most 2"), mode)
    proxy.ask(WITH_TOOLS)
    played = proxy.ask(WITH_TOOLS | {"temperature": 3})
    assert (len(played.seen), played.error.message) == (1, "temperature must be at most 2")


@pytest.mark.parametrize(("seconds", "sends"), [(0, 2), (30, 1)])
def test_an_unexplained_failure_is_sent_again_only_if_the_model_did_not_run(seconds, sends):
    proxy = planned(failures=[Refusal("oops", 500)], seconds=seconds)
    played = proxy.ask(WITH_TOOLS)
    assert played.sent == [played.body] * sends


def test_a_failure_after_a_prompt_that_renders_is_the_replys():
    proxy = planned(renders=True, failures=[Refusal("a parser's new words", 500)])
    played = proxy.ask(WITH_TOOLS)
    assert (len(played.sent), played.error.status) == (1, 500)


@MODES
@pytest.mark.parametrize("api", ["messages", "responses", "ollama"])
@pytest.mark.parametrize("status", [400, 429, 500, 503])
def test_the_chat_routes_error_reaches_the_client(status, api, mode):
    proxy = planned(refusing("", "its own words", status), mode)
    request = MESSAGES | {"input": "w_hello", "stream": False}
    for _ in range(2):
        error = proxy.ask(request, api).error
        assert (error.status, error.message) == (status, "its own words")


@MODES
@pytest.mark.parametrize("api", ["messages", "responses", "ollama"])
def test_a_body_without_a_conversation_gets_400(api, mode):
    assert planned(mode=mode).ask({"model": "m", "messages": 5}, api).error.status == 400


@RENDERS
@pytest.mark.parametrize("template", [lenient, one_system, refuses_tools, drops_tools])
def test_no_probe_runs_the_model_between_two_turns(template, renders):
    proxy, prompts = planned(template, "always", renders=renders), []
    for turns in range(20):
        played = proxy.ask(request := conversation(turns))
        assert is_whole(request, played.prompt) and len(played.sent) == 1
        assert not [p for p in played.probes if p.ran_model] or (turns == 0 and not renders)
        prompts.append(played.last["messages"][0])
        proxy.now += 3600
    assert prompts == [prompts[0]] * 20


def test_vllms_tokenize_is_used_only_if_it_counts_the_tools():
    def with_tokenize(counted):
        class Server(ModelServer):
            def post(self, path, body, **how):
                reply = super().post(path, body, **how)
                if path != "/tokenize":
                    return reply
                count = len(counted(json.loads(body)).split())
                return type(reply)(200, json.dumps({"count": count}).encode())

        played = Planned(Server(), "always").ask(WITH_TOOLS)
        assert played.came_as_it_was
        return any(probe.ran_model for probe in played.probes)

    assert (with_tokenize(lenient), with_tokenize(drops_tools)) == (False, True)


@pytest.mark.parametrize("step", ["__init__", "next_form", "by_words"])
def test_a_fault_in_fitting_leaves_the_request_as_it_came(monkeypatch, step):
    monkeypatch.setattr(FormSearch, step, lambda *_: 1 / 0)
    proxy = planned(refusing("w_late", "no"), "always")
    played = proxy.ask(LATE, allows_fault=True)
    assert played.sent == [played.body] and played.error.message == "no"
    assert [e.kind for _, e in played.record.entries if isinstance(e, OwnFault)] == [
        "ZeroDivisionError"
    ]


def test_what_is_known_is_bounded_and_mistyped_names_do_not_push_it_out():
    proxy = planned(refusing("min_p", "min_p is not supported"))
    for number in range(knowledge.MOST_FACTS + 9):
        proxy.ask(PLAIN | {"min_p": number})
    proxy.server.template = refusing("", "model 'x' not found", 404)
    for number in range(knowledge.MOST_MODELS + 9):
        proxy.ask(PLAIN | {"model": str(number)})
    listed = proxy.knowledge.listed()
    assert (len(listed), len(listed[0].facts)) == (knowledge.MOST_MODELS, knowledge.MOST_FACTS)
    assert "w_hello" not in repr(listed)


def test_a_refusal_that_only_a_real_request_meets_is_cured_gently():
    def template(request):
        is_run = "stream" in request or "w_task" in json.dumps(request)
        if is_run and request["messages"][-1]["role"] == "tool":
            raise Refusal("Failed to parse input at pos 0: <think>")
        return lenient(request)

    proxy = planned(template, renders=True)
    played = [proxy.ask(conversation(turns)) for turns in (1, 2, 3)]
    assert [len(turn.sent) for turn in played] == [2, 1, 1] and played[2].came_as_it_was
    assert played[1].last["messages"][:-1] == conversation(2)["messages"]
