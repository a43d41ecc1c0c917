"""Coverage-guided fuzzing of the codecs, of translation and of the rewrites.

    python -m tests.stress.fuzz_apis TARGET [libFuzzer options]

The corpus starts from recorded replies and requests, and grows under .fuzz/.
"""

import copy
import json
import random
import re
import zlib
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["toolmend.wire", "toolmend.reply", "toolmend.fit"]):
    from toolmend import Options
    from toolmend.fit.fitted import NO_AMENDMENTS, Fitted, Unfittable
    from toolmend.fit.forms import RequestForms
    from toolmend.fit.rewrites.table import VIA_CHAT, FitPlan, Rewrite
    from toolmend.repair.verdict import Ending
    from toolmend.reply.edited import EditedStream
    from toolmend.reply.handling import Handling
    from toolmend.reply.offline import drained
    from toolmend.reply.translated import TranslatedStream, writable
    from toolmend.reply.whole import repair_body
    from toolmend.wire.chat.content import calls_in, media_in, parts_of, text_in
    from toolmend.wire.jsonio import Unreadable, dumps
    from toolmend.wire.ollama.from_chat import for_ollama_route, is_loose, needs_chat_route
    from toolmend.wire.registry import APIS, api_for

from tests.stress.mutations import mutate_json
from tests.stress.runner import run_named
from tests.stress.strict import read_strictly
from tests.stress.unchanged import check_unchanged
from tests.support.samples import tool
from toolmend.check.apis import DIALECTS

TESTS = Path(__file__).parents[1]
RECORDED = [
    (path.parent, name, entry)
    for path in sorted(TESTS.glob("**/captures/**/requests.json"))
    for name, entry in json.loads(path.read_text()).items()
    if api_for(entry["path"])
]
WEATHER = tool("get_weather", ["city"], city="string", days="integer")
OPTIONS = (Options(), Options(fix_arguments=True))
MOST_GROWTH = 64
CHAT, OLLAMA = APIS["chat"], APIS["ollama"]


def request_on(api):
    question = {"role": "user", "content": "Weather?"}
    request = DIALECTS[api.name].write({"model": "m", "messages": [question], "tools": [WEATHER]})
    return api.read_request(dumps(request))


def is_stream(api, data):
    return data.count(b"\n") > 1 if api.name == "ollama" else not data.startswith(b"{")


def run_stream(stream, reads):
    out = b"".join([drained(stream, stream.feed(read)) for read in reads])
    out += drained(stream, stream.close(Ending.CLEAN))
    if stream.faults:
        raise stream.faults[0]
    return out


def frame_by_frame(data):
    """As a live server sends it, which is the only way into the shortcut."""
    return re.findall(rb"(?s).*?\n\n|.+" if b"\n\n" in data else rb".*\n|.+", data)


def gist(turn):
    """Without the ids, which may be new each time."""
    calls = [(call.name, call.arguments) for call in turn.calls]
    return turn.reasoning, turn.text, calls, turn.stop, turn.usage


def without_halves(text):
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def check_written(api, body, turn, *, streamed):
    """A client that is as strict as can be gets the turn out of it."""
    reply = read_strictly(api.name, body, streamed=streamed)
    assert not reply.problem and not reply.breaches, (reply.problem, reply.breaches)
    assert reply.content.strip() == without_halves(turn.text).strip()
    assert [call.name for call in reply.calls] == [without_halves(c.name) for c in turn.calls]


def fuzz_codec(api, data):
    """Cutting changes nothing, and neither does the proxy unless it says so or drops a role."""
    request = request_on(api)
    handling = Handling(OPTIONS[len(data) % 2])
    if not is_stream(api, data):
        repaired = repair_body(api, data, request, handling)
        assert repaired.body == data or any(o.verdict.repaired for o in repaired.observations)
        json.loads(repaired.body if repaired.body != data else "{}")
        return
    gists = []
    for reads in ([data], frame_by_frame(data)):
        stream = EditedStream(api, request, handling)
        out = run_stream(stream, reads)
        if not any(o.verdict.repaired for o in stream.observations):
            check_unchanged(api.name, out, data)
        gists.append((outcome := stream.outcome()) and gist(outcome.turn()))
    assert gists[0] == gists[1]


def fuzz_translated_reply(api, data):
    """Whatever a server sends, each API's client gets a valid reply or an error."""
    handling = Handling(Options(fix_arguments=True, keep_lead=True))
    client = list(APIS.values())[len(data) % len(APIS)]
    request = request_on(client)
    if is_stream(api, data):
        stream = TranslatedStream(api, request, handling, client, client.writer(request))
        reads = takewhile(lambda _: not stream.is_over, frame_by_frame(data))
        body, outcome = run_stream(stream, reads), stream.outcome()
        if outcome is None or outcome.has_failed:
            assert read_strictly(client.name, body, streamed=True).problem
        else:
            check_written(client, body, writable(outcome.turn(), client), streamed=True)
    elif (outcome := repair_body(api, data, request, handling).outcome) and not outcome.has_failed:
        turn = writable(outcome.turn(), client)
        check_written(client, dumps(client.writer(request).body(turn)), turn, streamed=False)
        check_written(client, client.writer(request).stream(turn), turn, streamed=True)


def check_fitting(api, data, plan):
    """It is refused by name, or else gives the same JSON each time, of a bounded size."""
    with suppress(Unreadable):
        APIS[api].read_request(data).history()
    with suppress(Unfittable, RecursionError):
        forms = RequestForms(Fitted(api, data, streamed=True), NO_AMENDMENTS)
        before = copy.deepcopy(forms.request)
        form = forms.form(plan)
        assert dumps(forms.request) == dumps(before), "a rewrite changed its input"
        assert forms.form(plan) == form
        assert len(form.body) < MOST_GROWTH * (len(data) + 100)
        written = json.dumps(json.loads(form.body))
        for message in before.get("messages") if api != "responses" else []:
            if message.get("role") == "user" and isinstance(message.get("content"), str):
                assert all(word in written for word in re.findall("[a-z]+", message["content"]))


def fuzz_translated_request(data):
    for api in ("messages", "responses", "ollama"):
        check_fitting(api, data, VIA_CHAT)


def fuzz_ollama_request(data):
    """A request that may leave its route keeps its words, in the form that Ollama takes."""
    for api in ("chat", "messages", "responses"):
        with suppress(Unfittable, RecursionError):
            forms = RequestForms(Fitted(api, data, streamed=True), NO_AMENDMENTS)
            chat = forms.rewritten(VIA_CHAT if forms.translates else FitPlan())[0]
            if needs_chat_route(chat):
                continue
            before, request = dumps(chat), for_ollama_route(chat, api)
            assert dumps(chat) == before, "the translation changed its input"
            assert not is_loose(request) and isinstance(request["stream"], bool)
            for given, sent in zip(chat["messages"], request["messages"], strict=True):
                assert sent["content"] == text_in(given.get("content"))
                assert len(sent.get("images", [])) == len(media_in(parts_of(given.get("content"))))
                assert len(sent.get("tool_calls", [])) == len(calls_in(given))


def fuzz_rewrites(data):
    rng = random.Random(zlib.crc32(data))
    rewrites = rng.sample(list(Rewrite), rng.choice([1, 3, 10, len(Rewrite)]))
    check_fitting(rng.choice(["chat", "chat", "ollama"]), data, FitPlan.of(*rewrites))


def recorded_replies(api):
    paths = (f / f"{name}.http" for f, name, entry in RECORDED if api_for(entry["path"]) is api)
    return [re.split(rb"\r?\n\r?\n", p.read_bytes(), maxsplit=1)[1] for p in paths if p.exists()]


def requests_on(*apis):
    """The recorded ones, and a conversation with much of what servers refuse."""
    call = {"id": "a", "type": "function", "function": {"name": "tree", "arguments": '{"n": 1}'}}
    node = {"anyOf": [{"$ref": "#/$defs/a"}, {"type": ["string", "null"], "pattern": "\\d+"}]}
    tree = tool("tree", ["n"], n={"allOf": [node]}, rows={"type": "array", "items": node})
    tree["function"]["parameters"]["$defs"] = {"a": {"type": "object", "properties": {"b": node}}}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Look."}]},
        {"role": "assistant", "content": "Now.", "tool_calls": [call, call | {"id": "b"}]},
        {"role": "tool", "tool_call_id": "a", "content": "One."},
        {"role": "tool", "tool_call_id": "b", "content": "Two."},
        {"role": "developer", "content": "Go on."},
        {"role": "user", "content": "And then?"},
    ]
    rich = {"model": "m", "messages": messages, "tools": [WEATHER, tree], "max_tokens": 9}
    rich |= {"tool_choice": "required", "reasoning_effort": "high"}
    bodies = [entry["body"] for _, _, entry in RECORDED if api_for(entry["path"]).name in apis]
    return list(map(dumps, bodies + [DIALECTS[api].write(rich) for api in apis]))


TARGETS = {
    **{f"codec-{n}": (partial(fuzz_codec, api), recorded_replies(api)) for n, api in APIS.items()},
    "translated-replies": (partial(fuzz_translated_reply, CHAT), recorded_replies(CHAT)),
    "ollama-replies": (partial(fuzz_translated_reply, OLLAMA), recorded_replies(OLLAMA)),
    "ollama-requests": (fuzz_ollama_request, requests_on("chat", "messages", "responses")),
    "translated-requests": (
        fuzz_translated_request,
        requests_on("messages", "responses", "ollama"),
    ),
    "rewrites": (fuzz_rewrites, requests_on("chat", "ollama")),
}


def mutate(data, most, seed):
    rng = random.Random(seed)
    if rng.random() < 0.2:
        return atheris.Mutate(data, most)
    return mutate_json(data, rng)[:most]


if __name__ == "__main__":
    run_named(TARGETS, custom_mutator=mutate)
