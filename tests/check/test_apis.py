"""The strict readers of Messages, Responses and Ollama's API, and what is sent on each."""

import json
import random
import re

import pytest

from tests.check.helpers import run_probes, serving, spoiled
from toolmend.check.apis import DIALECTS
from toolmend.check.apis.reply import Reply
from toolmend.check.http.client import Chunk, Response
from toolmend.check.judging.finding import Finding
from toolmend.check.judging.judge import Judge, Wanted
from toolmend.check.judging.tokens import undelivered_tokens
from toolmend.check.probes import kit
from toolmend.fixture.apis import ROUTES
from toolmend.fixture.model import Answer, AnswerCall, Question
from toolmend.redact import Redactor

VALUES = {"city": "東京", "days": 3}


def healthy(api, *, streamed):
    calls = [AnswerCall("f", json.dumps(VALUES, ensure_ascii=False), "call_a")]
    answer, route = Answer("Wait.", "Hm.", calls, "tool_calls", 40, 9), ROUTES[api]
    question = Question.parse({"messages": [{}], "stream_options": {"include_usage": 1}}, api, 0)
    if streamed:
        return b"".join(route.stream(question, answer)).decode()
    return json.dumps(route.whole(answer), ensure_ascii=False)


def read(api, *parts, streamed):
    headers = [("Content-Type", ROUTES[api].stream_type)]
    response = Response(200, headers, [Chunk(0.0, part) for part in parts])
    return DIALECTS[api].read(response, streamed=streamed)


def verdict(reply):
    try:
        Judge({"tools": [kit.tool("f", "")]}, reply, Redactor()).exact_call(Wanted("f", VALUES))
    except Finding as finding:
        return f"{finding.status}: {finding.reason}"
    return f"pass: {reply.warnings}"


@pytest.mark.parametrize("api", DIALECTS)
@pytest.mark.parametrize("streamed", [False, True])
def test_a_healthy_reply_reads_alike_however_it_is_cut(api, streamed):
    body, rng = healthy(api, streamed=streamed).encode(), random.Random(api)
    for _ in range(10):
        cuts = sorted(rng.sample(range(1, len(body)), 20))
        parts = [body[a:b] for a, b in zip([0, *cuts], [*cuts, len(body)], strict=True)]
        reply = read(api, *parts, streamed=streamed)
        assert verdict(reply) == "pass: []"
        assert (reply.content, reply.reasoning) == ("Wait.", "Hm.")
        assert (reply.prompt_tokens, reply.completion_tokens) == (40, 9)


def event(kind):
    return rf"event: {kind}\n.*\n\n"


LAST_ITEM = r'event: response.output_item.done\n.*"function_call".*\n\n'
IN_THE_FINAL = r"(event: response.completed\n.*)"
ERROR = '{"type": "error", "error": {"message": "boom"}}'

# The API, a pattern and its replacement in the healthy stream, and what must be found.
STREAM_FAULTS = [
    ("messages", "event: message_delta\n", "", "no `event:` line"),
    ("messages", event("message_start"), "", "does not begin with message_start"),
    ("messages", f"({event('message_start')})", r"\1\1", "second message_start"),
    ("messages", event("message_stop"), "", "without message_stop"),
    ("messages", f"({event('message_stop')})", r"\1\1", "goes on after message_stop"),
    ("messages", event("message_delta"), "", "broke off"),
    ("messages", f"({event('message_delta')})", r"\1\1", "pass: []"),
    ("messages", r'(message_delta".*), "usage".*', r"\1}", "has no `usage`"),
    ("messages", '"index": 2', '"index": 1', "starts under another index"),
    ("messages", '"index": 2, "delta"', '"index": 0, "delta"', "no open block"),
    ("messages", "input_json_delta", "text_delta", "is no text block"),
    ("messages", r'event: content_block_stop\n.*"index": 2}\n\n', "", "no content_block_stop"),
    ("messages", '"stop_reason": "tool_use"', '"stop_reason": "end_turn"', 'expected "tool_use"'),
    ("messages", '"stop_reason": "tool_use"', '"stop_reason": "tool_calls"', "not one of this"),
    ("messages", '"id": "call_a", ', "", "a call has no id"),
    ("messages", event("message_delta"), f"event: error\ndata: {ERROR}\n\n", "is an error: boom"),
    (
        "messages",
        "(event: message_delta)",
        r'event: ping\ndata: {"type": "ping"}\n\n\1',
        "pass: []",
    ),
    ("responses", event("response.created"), "", "does not begin with response.created"),
    ("responses", event("response.completed"), "", "broke off"),
    ("responses", f"({event('response.completed')})", r"\1\1", "goes on after"),
    ("responses", f"({event('response.completed')})", r"\1data: [DONE]\n\n", "pass: []"),
    ("responses", LAST_ITEM, "", "no response.output_item.done"),
    ("responses", r"event: .*\n.*\"output_index\": 2.*\n\n", "", "in the final response alone"),
    ("responses", IN_THE_FINAL + "東京", r"\1Oslo", "final response's calls differ"),
    ("responses", IN_THE_FINAL + "call_a", r"\1call_b", "pass: ['a call has another call_id"),
    ("responses", IN_THE_FINAL + r"Wait\.", r"\1Wait.<tool_call>", "markup leaked"),
    ("responses", r'"delta": "\{\\""', '"delta": ""', "deltas differ from its item"),
    ("responses", ', "total_tokens": 49', "", "`usage` lacks"),
    ("responses", '"output_index": 2', '"output_index": 1', 'pass: ["output_index is missing'),
    ("responses", IN_THE_FINAL + '"completed", "inc', r'\1"queued", "inc', "neither"),
    (
        *("responses", event("response.completed")),
        'data: {"type": "response.failed", "response": {"error": {"message": "boom"}}}\n\n',
        "is an error: boom",
    ),
    ("ollama", r'.*"done": true.*\n', "", "broke off"),
    ("ollama", r'(.*"done": true.*\n)', r"\1\1", "goes on after"),
    ("ollama", r'.*"done": true.*', '{"error": "boom"}', "is an error: boom"),
    ("ollama", '"id": "call_a", ', "", "pass: []"),
    ("ollama", r'(.*"tool_calls".*\n)', r"\1\1", "same id"),
    ("ollama", r'"arguments": \{.*?\}', '"arguments": "{}"', "type string, expected object"),
    ("ollama", "\n", "", "invalid JSON"),
]


@pytest.mark.parametrize(("api", "pattern", "replacement", "words"), STREAM_FAULTS)
def test_stream_faults(api, pattern, replacement, words):
    body, changes = re.subn(pattern, replacement, healthy(api, streamed=True))
    assert changes
    assert words in verdict(read(api, body.encode(), streamed=True))


@pytest.mark.parametrize(
    ("api", "old", "new", "words"),
    [
        ("messages", '"input": {', '"other": {', "a call has no `input`"),
        ("messages", '"days": 3', '"days": 3, "days": 3', "duplicate key"),
        ("messages", '"content"', '"choices"', "error: the reply has no `content`"),
        ("messages", '"assistant"', '"user"', "role is not assistant"),
        ("responses", '"call_id"', '"other"', "a call has no id"),
        ("responses", '"output"', '"choices"', "error: the reply has no `output`"),
        ("ollama", '"done": true', '"done": false', "does not say `done: true`"),
        ("ollama", '"days": 3', '"days": 3.0', "received decimal 3.0"),
        ("ollama", '"message"', '"choices"', "error: the reply has no `message`"),
    ],
)
def test_faults_of_a_whole_reply(api, old, new, words):
    body = healthy(api, streamed=False).replace(old, new)
    assert words in verdict(read(api, body.encode(), streamed=False))


def test_cached_tokens_count_as_part_of_a_messages_prompt():
    cached = '"input_tokens": 1, "cache_read_input_tokens": 39'
    body = healthy("messages", streamed=False).replace('"input_tokens": 40', cached)
    assert read("messages", body.encode(), streamed=False).prompt_tokens == 40


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "東京は晴れです。🙂🙂", "completion_tokens": 33},
        {"content": "3.14159265358979", "completion_tokens": 17},
        {"content": "No.", "reasoning_tokens": 900, "completion_tokens": 905},
        {"content": "No.", "reasoning": "I need not call it.", "completion_tokens": 19},
        {"completion_tokens": 2},
    ],
)
def test_a_plain_answer_accounts_for_its_tokens(fields):
    assert undelivered_tokens(Reply(False, **fields)) == 0


@pytest.mark.parametrize(
    ("api", "path", "sent"),
    [
        ("chat", "/v1/chat/completions", {"max_tokens": 64, "temperature": 0.5}),
        ("messages", "/v1/messages", {"max_tokens": 64, "tool_choice": {"type": "auto"}}),
        ("responses", "/v1/responses", {"max_output_tokens": 64, "store": False}),
        ("ollama", "/api/chat", {"options": {"temperature": 0.5, "num_predict": 64, "seed": 1}}),
    ],
)
def test_a_probes_fields_and_the_users_go_in_the_apis_form(api, path, sent):
    extra = {"max_tokens": 900, "temperature": 0.5, "options": {"seed": 1}}
    with serving(spoiled()) as server:
        assert run_probes(server.url, "cut-off", api=api, extra_body=extra).results()["ok"]
    for request in server.seen:
        assert request.path == path
        assert sent.items() <= request.body.items()
        assert "900" not in map(str, request.body.values())
        assert ("anthropic-version" in request.headers) is (api == "messages")
