import asyncio
import json

import pytest

from toolmend.fit.calibration.arrival import Calibration, Uncounted
from toolmend.fit.calibration.counting import one_token_body, read_count
from toolmend.fit.calibration.probes import PROBES, Script
from toolmend.fit.features import Feature, chat_features
from toolmend.fit.rewrites.table import AS_IT_CAME

EVERYTHING = set(Feature)
TOKENIZERS = {
    "words": lambda prompt: len(prompt.split()),
    "thirds": lambda prompt: len(prompt) // 3,
    "bytes": len,
}


def calibration_of(count):
    async def count_tokens(api, request):
        return count(request)

    calibration = Calibration("chat", count_tokens)
    asyncio.run(calibration.begin())
    return calibration


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize("repeats", [1, 2], ids=["once", "tools twice"])
def test_a_server_that_shows_everything_needs_nothing(tokenizer, repeats):
    def count(request):
        return TOKENIZERS[tokenizer](json.dumps([request, *[request.get("tools")] * (repeats - 1)]))

    calibration = calibration_of(count)
    assert calibration.counts_tokens
    assert asyncio.run(calibration.cures(EVERYTHING, AS_IT_CAME)) == AS_IT_CAME
    for api in ("messages", "responses"):
        features = EVERYTHING - {Feature.BAD_ARGUMENTS, Feature.IMAGE_RESULT}
        assert not asyncio.run(calibration.needs_translation(api, features))


@pytest.mark.parametrize("feature", PROBES, ids=lambda feature: feature.name)
def test_each_probe_has_its_feature(feature):
    script = Script({Feature.SYSTEM, Feature.TOOLS}, str)
    assert feature in chat_features(script.request(PROBES[feature]))


def test_a_text_shown_twice_hides_no_loss():
    def count(request):
        kept = [message for message in request["messages"] if message["role"] != "system"]
        return len(json.dumps([kept, *[request.get("tools")] * 2]).split())

    features = {Feature.OPENING, Feature.SYSTEM, Feature.TOOLS}
    assert "system-as-user" in asyncio.run(calibration_of(count).cures(features, AS_IT_CAME))


@pytest.mark.parametrize(
    "counts",
    [[11, 11, 11], [Uncounted.UNKNOWN], [Uncounted.REFUSED], [9, 100, 3]],
    ids=["constant", "no usage", "refused", "cached tokens left out"],
)
def test_counts_that_show_nothing_are_not_used(counts):
    answers = iter(counts)
    assert not calibration_of(lambda _: next(answers)).counts_tokens


def test_a_probe_does_not_make_ollama_load_the_model_again():
    request = {"model": "m", "keep_alive": -1, "options": {"num_ctx": 8192, "num_predict": 99}}
    sent = json.loads(one_token_body("ollama", {"messages": []}, request))
    assert (sent["options"], sent["keep_alive"]) == ({"num_ctx": 8192, "num_predict": 1}, -1)


def test_cached_tokens_are_counted_once():
    usage = {"input_tokens": 1, "cache_read_input_tokens": 52}
    body = json.dumps({"usage": usage}).encode()
    assert (read_count("messages", 200, body), read_count("responses", 200, body)) == (53, 1)
