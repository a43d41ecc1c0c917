"""Half of a surrogate pair never reaches a client inside something that the proxy wrote."""

import anthropic
import pytest

from tests.support.samples import LEAK, REQUEST, cut
from tests.support.upstream import HOST, says
from tests.support.wire import Chat, Messages, call_delta

HERMES = '<tool_call>\n{"name": "tide", "arguments": {"port": "%s"}}\n</tool_call>'


def final_message(port, stream):
    with anthropic.Anthropic(base_url=f"http://{HOST}:{port}", api_key="k", max_retries=0) as sdk:
        if not stream:
            return sdk.messages.create(**Messages.request(REQUEST))
        with sdk.messages.stream(**Messages.request(REQUEST)) as events:
            return events.get_final_message()


def structured(arguments):
    def script(exchange):
        header = {"role": "assistant"} | call_delta(0, "a", "tide", "")
        if exchange.received.json.get("stream"):
            pieces = [call_delta(arguments=piece) for piece in cut(arguments, 1)]
            exchange.begin(*Chat.deltas([header, *pieces], "tool_calls"), b"")
        else:
            exchange.whole(
                Chat.message(header | call_delta(0, "a", "tide", arguments), "tool_calls")
            )

    return script


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("text", [LEAK.replace("Oban", "\ud83d"), HERMES % "\\ud83d"], ids=ascii)
def test_a_leak_with_one_stays_text(upstream, proxy, stream, text):
    upstream.scripts = [says(text, Messages)]
    assert [block.text for block in final_message(proxy(), stream).content] == [text]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("half", ["\ud83d", "\\ud83d"], ids=ascii)
def test_a_translated_call_with_one_becomes_text(upstream, proxy, stream, half):
    upstream.scripts = [structured(f'{{"port": "{half}"}}')]
    (block,) = final_message(proxy(via_chat=True, fit="off"), stream).content
    assert block.text.strip() == HERMES % half.replace("\ud83d", "\ufffd")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("pair", ["\ud83c\udf0a", "\\ud83c\\udf0a"], ids=ascii)
def test_a_whole_pair_is_a_character(upstream, proxy, stream, pair):
    upstream.scripts = [structured(f'{{"port": "{pair}"}}')]
    (block,) = final_message(proxy(via_chat=True, fit="off"), stream).content
    assert block.input == {"port": "🌊"}
