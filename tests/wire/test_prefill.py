"""Only the end of a history is searched for a prefill, which must not change what is found."""

import json

import pytest

from toolmend.wire.chat import CHAT


@pytest.mark.parametrize("size", [1, *range(8150, 8200, 3), 100_000])
@pytest.mark.parametrize("keys", [("role", "content"), ("content", "role")])
@pytest.mark.parametrize("roles", [("user", "assistant"), ("assistant", "user")])
def test_a_last_message_of_any_size(size, keys, roles):
    messages = [{key: {"role": role, "content": "a" * size}[key] for key in keys} for role in roles]
    request = CHAT.read_request(json.dumps({"messages": messages}).encode())
    assert request.prefill == ("a" * size if roles[-1] == "assistant" else "")
