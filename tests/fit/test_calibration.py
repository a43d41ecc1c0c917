import json

import pytest

from toolmend.fit.calibration.arrival import Arrival, Calibration, size_of_word
from toolmend.fit.calibration.meters import Meter, probe_body, size_in
from toolmend.fit.calibration.probes import COMBINABLE, PROBES, Script, all_at_once
from toolmend.fit.features import Feature, conversation_features, tool_features
from toolmend.fit.rewrites.table import AS_IT_CAME
from toolmend.wire.codec import ApiName

SETTING = {Feature.SYSTEM, Feature.TOOLS}
TOKENIZERS = {
    "words": lambda prompt: len(prompt.split()),
    "thirds": lambda prompt: len(prompt) // 3,
    "bytes": len,
}


def chat_features(request):
    return conversation_features(request["messages"]) | tool_features(request.get("tools"))


def measuring(count):
    def measure(api, request):
        return count(request)
        yield

    return measure


def value_of(generator):
    with pytest.raises(StopIteration) as end:
        next(generator)
    return end.value.value


def calibration_of(count, api=ApiName.CHAT):
    word = value_of(size_of_word(api, measuring(count)))
    return word and Calibration(api, measuring(count), word, SETTING)


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize("repeats", [1, 2], ids=["once", "tools twice"])
def test_a_server_that_shows_everything_needs_nothing(tokenizer, repeats):
    def count(request):
        return TOKENIZERS[tokenizer](json.dumps([request, *[request.get("tools")] * (repeats - 1)]))

    for probe in PROBES.values():
        finding = value_of(calibration_of(count).cure(probe, AS_IT_CAME))
        assert (finding.arrival, finding.cure) == (Arrival.WHOLE, AS_IT_CAME)
    for api in (ApiName.MESSAGES, ApiName.RESPONSES):
        native = calibration_of(count, api)
        finding = value_of(native.examine(native.writing(all_at_once(COMBINABLE))))
        assert finding.arrival is Arrival.WHOLE


@pytest.mark.parametrize("feature", PROBES, ids=lambda feature: feature.name)
def test_each_probe_has_its_feature(feature):
    assert feature in chat_features(Script(SETTING, str).request(PROBES[feature]))


@pytest.mark.parametrize("feature", sorted(COMBINABLE))
def test_the_combined_probe_has_a_feature_only_if_asked_to(feature):
    def features_with(*wanted):
        return chat_features(Script(SETTING, str).request(all_at_once(set(wanted))))

    calls = [] if feature is Feature.DIALOGUE else [Feature.CALLS]
    assert feature in features_with(feature, *calls)
    assert feature in (Feature.OPENING, Feature.CALLS) or feature not in features_with(*calls)


def test_a_text_shown_twice_hides_no_loss():
    def count(request):
        kept = [message for message in request["messages"] if message["role"] != "system"]
        return len(json.dumps([kept, *[request.get("tools")] * 2]).split())

    finding = value_of(calibration_of(count).cure(PROBES[Feature.OPENING], AS_IT_CAME))
    assert "system-as-user" in finding.cure


@pytest.mark.parametrize(
    "counts",
    [[11, 11, 11], [Arrival.UNKNOWN], [Arrival.REFUSED], [9, 100, 3]],
    ids=["constant", "no usage", "refused", "cached tokens left out"],
)
def test_counts_that_show_nothing_are_not_used(counts):
    answers = iter(counts)
    assert calibration_of(lambda _: next(answers)) is None


@pytest.mark.parametrize("meter", [Meter.RENDER_ONLY, Meter.ONE_TOKEN])
@pytest.mark.parametrize(
    ("given", "sent"),
    [(short, "1m") for short in (0, 0.0, "0", "0s", "0m", "0h", "500ms", 1, "2s", "0.5")]
    + [(long, long) for long in (-1, "-1m", "5m", "1h", 300, "30s", None)],
)
def test_a_probe_does_not_make_ollama_load_the_model_again(meter, given, sent):
    request = {"model": "m", "keep_alive": given, "options": {"num_ctx": 8192, "num_predict": 99}}
    body = json.loads(probe_body(meter, ApiName.OLLAMA, {"messages": []}, request))
    assert (body["options"], body.get("keep_alive")) == ({"num_ctx": 8192, "num_predict": 1}, sent)


def test_cached_tokens_are_counted_once():
    reply = {"usage": {"input_tokens": 1, "cache_read_input_tokens": 52}}
    sizes = [size_in(Meter.ONE_TOKEN, api, reply) for api in (ApiName.MESSAGES, ApiName.RESPONSES)]
    assert sizes == [53, 1]
