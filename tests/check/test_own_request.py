"""--request: reading the file, shrinking a refused request, and replacing the user's words."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.check.helpers import outcomes, run_probes, serving, spoiled
from toolmend.check.apis import DIALECTS
from toolmend.check.inputs.requestfile import read_request
from toolmend.check.judging.judge import Wanted
from toolmend.check.probes import kit, request_probe
from toolmend.check.probes.clients import CLIENTS
from toolmend.check.probes.counting import one_token_request
from toolmend.check.probes.own_request import MOST_REQUESTS
from toolmend.check.reducing.anonymising import Anonymiser
from toolmend.check.reducing.shrinking import Shrinker
from toolmend.fixture.faults import FAULTS
from toolmend.fixture.model import FixtureRejection

PRIVATE = "Zuleika"
CHAT = {"model": "mine", "messages": [kit.user("Grüße")], "tools": [kit.ECHO]}


def conversation(turns=12):
    messages = [{"role": "system", "content": f"You work for {PRIVATE}."}]
    for number in range(turns):
        call = Wanted("tool_1", {"name": f"{PRIVATE} {number}"})
        messages += [
            kit.user(f"{PRIVATE} asks, for time {number}."),
            kit.assistant_calls({f"call{number}": call}, content=f"For {PRIVATE}."),
            kit.tool_result(f"call{number}", f"{PRIVATE} is in."),
            kit.assistant(f"Done, {PRIVATE}."),
        ]
    tools = [kit.tool(f"tool_{n}", f"Of {PRIVATE}.", who="string") for n in range(30)]
    body = {"messages": [*messages, kit.user("Thanks.")], "tools": tools, "max_tokens": 500}
    return body | {"model": "mine", "stream": False, "user": PRIVATE}


def refusing(when, message="that will not do"):
    """Judges the body as it came."""

    def behave(http):
        if http.body and when(http.body):
            return http.send({"error": {"message": message}}, 400)
        return spoiled()(http)

    return behave


def send(behave, body, api="chat", repeat=1):
    """The probe's entry, the smallest request, and every request that was sent."""
    request = DIALECTS[api].write(body)
    with serving(behave) as server:
        run = run_probes(
            server.url,
            "request",
            api=api,
            more=[request_probe(request, streamed=False)],
            repeat=repeat,
        )
    return outcomes(run)["request"], run.smallest_request(), [r.body for r in server.seen if r.body]


@pytest.mark.parametrize(
    ("api", "agent"), [(api, agent) for agent, known in CLIENTS.items() for api in known.apis]
)
def test_the_api_is_told_by_the_shape(api, agent):
    for turn in (CLIENTS[agent].first_turn(), *CLIENTS[agent].later_turns().values()):
        body = DIALECTS[api].write(one_token_request(turn))
        assert read_request(json.dumps(body).encode()).api == api


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("document", "api"),
    [
        (CHAT, "chat"),
        ([CHAT], "chat"),
        ({"path": "/api/chat", "body": CHAT}, "ollama"),
        ({"request": {"url": "/v1/messages?beta=true", "body": json.dumps(CHAT)}}, "messages"),
        ({"log": {"entries": [{"request": {"postData": {"text": json.dumps(CHAT)}}}]}}, "chat"),
    ],
)
def test_a_request_is_found_in_its_wrapper(document, api, encoding):
    saved = read_request(json.dumps(document, ensure_ascii=False).encode(encoding))
    assert (saved.body, saved.api, saved.model) == (CHAT, api, "mine")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no request"),
        ('{"prompt": "Hi"}', "no request"),
        ('{"messages": [}', "line 1"),
        ("```json\n// mine\n{}\n```", r"comments are not allowed \(line 2"),
        (json.dumps(CHAT) * 2, "2 requests"),
    ],
)
def test_a_bad_file_names_its_cause(content, cause):
    with pytest.raises(ValueError, match=cause):
        read_request(content.encode())


def test_a_code_fence_around_the_file_is_ignored():
    assert read_request(f"```json\r\n{json.dumps(CHAT)}\r\n```\r\n".encode()).body == CHAT


def test_an_accepted_request_is_sent_once_and_as_it_is():
    found, smallest, sent = send(spoiled(), conversation())
    assert (found["status"], smallest, sent) == ("pass", None, [conversation() | {"model": "m"}])


@pytest.mark.parametrize("fault", ["leak", "swallowed"])
def test_its_reply_is_judged(fault):
    found, smallest, _ = send(spoiled(FAULTS[fault].spoil), conversation())
    assert (found["code"], found["blame"], smallest) == (fault, "server", None)


@pytest.mark.parametrize("api", DIALECTS)
def test_a_keyword_is_named(api):
    body = conversation()
    code = {"type": "string", "description": PRIVATE, "minLength": 2, "pattern": "[A-Z]+"}
    body["tools"].insert(17, kit.tool("lookup", PRIVATE, note="string", code=code))
    found, smallest, sent = send(spoiled(FAULTS["rejected-pattern"].spoil), body, api)
    assert found["at_fault"] == ["keyword `pattern` at $.properties.code of tool `lookup`"]
    assert (found["status"], found["blame"], found["warnings"]) == ("fail", "server", [])
    assert len(smallest["tools"]) == len(smallest[DIALECTS[api].conversation_key]) == 1
    assert '{"properties": {"code": {"pattern": "[A-Z]+"}}}' in json.dumps(smallest)
    assert PRIVATE not in json.dumps(smallest)
    assert sent[-1] == smallest
    assert len(sent) < 45
    limit = DIALECTS[api].write({"max_tokens": 1})
    assert sum(not limit.items() <= request.items() for request in sent) == 1


@pytest.mark.parametrize("api", DIALECTS)
def test_a_message_is_named(api):
    body = conversation()
    body["messages"].insert(21, {"role": "system", "content": f"{PRIVATE} has left."})
    found, smallest, _ = send(spoiled(FAULTS["strict-system"].spoil), body, api)
    key = DIALECTS[api].conversation_key
    roles = [message.get("role") for message in DIALECTS[api].write(body)[key]]
    assert found["at_fault"][0].startswith(f"message $.{key}[{roles.index('system', 1)}] (system)")
    assert (len(smallest[key]), smallest[key][-1]["role"]) == (2, "system")
    assert "tools" not in smallest
    assert PRIVATE not in json.dumps(smallest)


def test_a_call_is_named_though_the_server_takes_it_as_the_last_message():
    def broken_call(body):
        calls = (call for m in body["messages"][:-1] for call in m.get("tool_calls", []))
        return any(not call["function"]["arguments"].endswith("}") for call in calls)

    body = conversation()
    body["messages"][6]["tool_calls"][0]["function"]["arguments"] = f'{{"name": "{PRIVATE} 42'
    found, smallest, _ = send(refusing(broken_call), body)
    assert found["at_fault"] == ["message $.messages[6] (assistant)"]
    assert (
        smallest["messages"][0]["tool_calls"][0]["function"]["arguments"] == '{"xxxx": "xxxxxxx 11'
    )


@pytest.mark.parametrize(
    ("when", "at_fault"),
    [
        (lambda body: "user" in body, "field `user`"),
        (lambda body: body.get("max_tokens", 0) > 100, "field `max_tokens`"),
        (lambda body: "tools" in body, "any tool"),
        (lambda body: "tool_23" in json.dumps(body), "tool `tool_23`"),
        (lambda body: True, "even the plainest request"),
    ],
)
def test_other_faults_are_named(when, at_fault):
    found, smallest, _ = send(refusing(when), conversation())
    assert found["at_fault"] == [at_fault]
    assert when(smallest)
    assert PRIVATE not in json.dumps(smallest)


def test_a_refused_tool_choice_is_a_failure_and_repeats_shrink_once():
    body = conversation(turns=1) | {"tool_choice": "required"}
    behave = refusing(lambda body: "tool_choice" in body, "bad tool_choice")
    found, _, once = send(behave, body)
    assert (found["status"], found["at_fault"]) == ("fail", ["field `tool_choice`"])
    assert len(send(behave, body, repeat=3)[2]) == len(once) + 2


def test_another_error_does_not_lead_the_search_astray():
    def spoil(request, answer):
        if "user" not in request.roles:
            raise FixtureRejection(400, "No user query found in messages.")
        FAULTS["strict-system"].spoil(request, answer)

    body = conversation()
    body["messages"].insert(5, {"role": "system", "content": "Later."})
    _, smallest, _ = send(spoiled(spoil), body)
    assert [message["role"] for message in smallest["messages"]] == ["user", "system"]


def test_an_error_that_quotes_the_request_is_reported_without_the_users_words():
    def behave(http):
        late = [message for message in (http.body or CHAT)["messages"][1:] if "role" in message]
        quoted = [message for message in late if message["role"] == "system"]
        return refusing(lambda body: quoted, f"cannot take {json.dumps(quoted)}")(http)

    body = conversation()
    body["messages"].insert(5, {"role": "system", "content": f"{PRIVATE} has left."})
    found, smallest, _ = send(behave, body)
    assert len(smallest["messages"]) == 2
    assert "cannot take" in found["reason"]
    assert PRIVATE not in json.dumps([found, smallest])


def test_a_word_that_the_failure_needs_stays_and_is_pointed_out():
    body = conversation()
    body["messages"][9]["content"] = f"{PRIVATE} wrote <|endoftext|> in her letter."
    found, smallest, _ = send(refusing(lambda body: "<|endoftext|>" in json.dumps(body)), body)
    assert smallest["messages"] == [kit.user("<|endoftext|> ")]
    assert "$.messages[0].content" in found["warnings"][0]


def test_the_requests_are_bounded_and_no_word_is_kept_for_lack_of_them():
    body = conversation(turns=25)
    size = len(json.dumps(body["messages"]))
    found, smallest, sent = send(refusing(lambda b: len(json.dumps(b["messages"])) >= size), body)
    assert MOST_REQUESTS - 30 < len(sent) <= MOST_REQUESTS + 1
    assert "stopped early" in found["warnings"][0]
    assert PRIVATE not in json.dumps(smallest)


@pytest.mark.parametrize("error", ["exceeds the context length", "Invalid API key", "server busy"])
def test_an_error_that_is_not_about_the_form_is_not_shrunk(error):
    found, smallest, sent = send(refusing(lambda body: True, error), conversation())
    assert (found["status"], smallest, len(sent)) == ("error", None, 1)


KEYS = st.sampled_from(["role", "type", "name", "content", "parameters", "input", "tools", "x"])
ODD_VALUES = st.recursive(
    st.sampled_from([None, True, 3, "", "user", "assistant", "fault", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=12,
)


@given(st.lists(ODD_VALUES, max_size=4), ODD_VALUES, st.sampled_from(["fault", "3", "null", "[]"]))
def test_any_request_shrinks_to_one_that_still_fails(messages, tools, mark):
    def fails(request):
        return len(re.findall(re.escape(mark), json.dumps(request))) >= needed

    request = {"messages": messages, "tools": tools}
    needed = min(2, json.dumps(request).count(mark))
    shrinker = Shrinker(request, "messages", fails)
    shrinker.shrink({"messages": [kit.user("text")], "tools": [kit.ECHO]})
    anonymiser = Anonymiser(shrinker.smallest, fails)
    anonymiser.anonymise()
    assert fails(shrinker.smallest)
    assert fails(anonymiser.anonymous)
    assert shrinker.at_fault()
