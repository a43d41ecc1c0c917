"""A writer runs on the event loop, so what it repeats of a request comes from the first reading."""

import json

import pytest

from toolmend.wire import requests
from toolmend.wire.events import Turn
from toolmend.wire.messages import MESSAGES
from toolmend.wire.responses import RESPONSES

HALF_AN_EMOJI = [{"role": "user", "content": "cut \ud83d"}]  # needs the slow, lenient decoder


@pytest.mark.parametrize(
    ("api", "fields", "repeated"),
    [
        (
            RESPONSES,
            {"input": HALF_AN_EMOJI, "instructions": "Be brief", "top_p": 0.5, "store": False},
            {"instructions": "Be brief", "top_p": 0.5, "store": False},
        ),
        (
            MESSAGES,
            {"messages": HALF_AN_EMOJI, "stop_sequences": ["END"]},
            {"stop_reason": "stop_sequence", "stop_sequence": "END"},
        ),
    ],
    ids=["responses", "messages"],
)
def test_the_conversation_is_not_decoded_again(api, fields, repeated, monkeypatch):
    request = api.read_request(json.dumps(fields).encode())
    monkeypatch.setattr(requests, "lenient_loads", lambda _: pytest.fail("decoded again"))
    reply = api.writer(request).body(Turn(text="Hi", stop_sequence="END"))
    assert {name: reply[name] for name in repeated} == repeated


def test_a_setting_that_is_not_utf8_gets_its_default_and_spoils_no_other():
    request = RESPONSES.read_request(b'{"input": "Hi", "instructions": "caf\xe9", "top_p": 0.5}')
    reply = RESPONSES.writer(request).body(Turn(text="Hi"))
    assert (reply["instructions"], reply["top_p"]) == (None, 0.5)
