import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolmend.wire.causes import Cause, read_error

RECORDED = [
    json.loads(line) for line in Path(__file__).with_name("errors.jsonl").read_text().splitlines()
]


def read(status, message):
    return read_error(status, json.dumps({"error": {"message": message}}).encode())


@pytest.mark.parametrize("error", RECORDED, ids=lambda error: f"{error['server']}-{error['cause']}")
def test_recorded_errors(error):
    assert read_error(error["status"], error["body"].encode()).cause == error["cause"]


@pytest.mark.parametrize(
    ("status", "message", "cause"),
    [
        (500, "tools param requires --jinja flag", "no-tool-support"),
        (400, "System message must be at the beginning.", "template-refused"),
        (404, "Conversation roles must alternate user/assistant", "template-refused"),
        (400, "Failed to parse input at pos 0: \n\n<think>", "template-refused"),
        (500, "Failed to parse input at pos 0: <tool_call>", "parser-failed"),
        (500, "Failed to parse tool call arguments as JSON: [json.exception", "bad-history-call"),
        (500, "image input is not supported - hint: provide the mmproj", "content-refused"),
        (400, "JSON schema conversion failed:\nUnrecognized schema: true", "schema-refused"),
        (400, 'tool_choice="required" requires --tool-call-parser', "tool-choice-refused"),
        (500, "Cannot use tools with stream", "stream-refused"),
        (501, "The model does not support Messages API", "unknown-route"),
        (200, "Unexpected endpoint or method. (POST /v1/messages).", "unknown-route"),
        (400, "Cannot determine type of 'item'", "unsupported-field"),
        (400, "max_tokens=32000 cannot be greater than max_model_len=8192.", "output-limit"),
        (401, "anything", "authentication"),
        (429, "System message must be at the beginning", "busy"),
        (503, "Loading model", "loading"),
        (503, "aborted", "busy"),
        (404, "The model `x` does not exist.", "model-missing"),
        (500, "llama runner process has terminated: exit status 2", "crashed"),
        (400, "something new", "other"),
    ],
)
def test_causes(status, message, cause):
    assert read(status, message).cause == cause


@pytest.mark.parametrize(
    ("opening", "cause"),
    [
        ("Failed to parse input at pos 3: ", "parser-failed"),
        ("error parsing tool call: raw='", "parser-failed"),
        ("Failed to parse tools: tools = ", "schema-refused"),
        ("\n------------\nWhile executing CallExpression at line 1: ", "template-refused"),
        ("1 validation error: input=", "other"),
    ],
)
def test_quoted_text_decides_nothing(opening, cause):
    assert read(500, opening + "maximum context length, Invalid API Key").cause == cause


@pytest.mark.parametrize("body", [b"", b"{}"])
def test_a_failure_without_words_is_no_refusal(body):
    assert read_error(500, body).cause == Cause.CRASHED


LIMIT = "This model's maximum context length is 8192 tokens. However, "


@pytest.mark.parametrize(
    ("message", "cause", "prompt"),
    [
        (LIMIT + "your request has 9000 input tokens.", "context-overflow", 9000),
        (LIMIT + "(9000 in the messages, 50 in the completion)", "context-overflow", 9000),
        (LIMIT + "(8100 in the messages, 500 in the completion)", "context-overflow", 8100),
        (LIMIT + "(900 in the messages, 8000 in the completion)", "output-limit", 900),
        (LIMIT + "you requested 8000 output tokens and your prompt contains at least 193",
         "output-limit", 193),
        ("Requested token count exceeds the model's maximum context length of 8192 tokens."
         " 90 tokens from the input messages and 32000 for the completion", "output-limit", 90),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).",
         "context-overflow", 9000),
        ("prompt is too long: 9000 tokens > 8192 maximum", "context-overflow", 9000),
    ],
)  # fmt: skip
def test_token_counts(message, cause, prompt):
    error = read(400, message)
    assert (error.cause, error.prompt_tokens, error.window_tokens) == (cause, prompt, 8192)


@pytest.mark.parametrize(
    "body",
    [
        {"error": "Loading model"},
        {"detail": "Loading model"},
        {"code": 503, "message": "Loading model"},
        {"type": "response.failed", "response": {"error": {"message": "Loading model"}}},
    ],
)
def test_every_envelope(body):
    error = read_error(200, json.dumps(body).encode())
    assert (error.cause, error.message) == (Cause.LOADING, "Loading model")


@settings(derandomize=True, max_examples=50)
@given(st.integers(200, 599), st.binary() | st.text().map(lambda text: json.dumps(text).encode()))
def test_any_body_is_read(status, body):
    assert read_error(status, body).status == status


LITELLM = "litellm.InternalServerError: InternalServerError: OpenAIException - "


@pytest.mark.parametrize("prefix", ["", LITELLM])
@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("EOF", "parser-failed"),
        ("expected element type <function> but have <parameter>", "parser-failed"),
        ("unexpected end of JSON input", "parser-failed"),
        ("invalid character '}' looking for beginning of value", "parser-failed"),
        ("tool 'model_list' not found", "parser-failed"),
        ("incomplete GLM tool call", "parser-failed"),
        ("empty function name", "parser-failed"),
        ("mismatched arg_key and arg_value counts", "parser-failed"),
        ('llama-server returned invalid tool call arguments for "read"', "parser-failed"),
        ("Invalid diff: 'maximum context length' not found at start", "parser-failed"),
        ("Failed to parse input at pos 3: Invalid API Key", "parser-failed"),
        ("an error was encountered while running the model: oops", "crashed"),
        ("Request prompt exceeds the KV memory budget", "context-overflow"),
    ],
)
def test_a_failure_of_the_reply_is_no_refusal(prefix, message, cause):
    assert read(500, prefix + message).cause == cause


def test_gos_json_errors_are_about_the_request_if_the_status_says_so():
    assert read(400, "unexpected end of JSON input").cause == Cause.OTHER
