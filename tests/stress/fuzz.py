"""Coverage-guided fuzzing.

    python -m tests.stress.fuzz TARGET [libFuzzer options]

Targets are the SSE reader, each grammar, each wire API and each property of
tests/support/properties.py. The corpus grows under .fuzz/.
"""

import json
from functools import partial
from random import Random

import atheris

with atheris.instrument_imports(include=["toolmend"]):
    from tests.support.engine import judge, through_stream, through_whole
    from tests.support.properties import PROPERTIES
    from tests.support.text import read
    from toolmend import Options
    from toolmend.repair.formats.table import FAMILIES
    from toolmend.reply.offline import repair_recorded
    from toolmend.wire.framing import FrameReader
    from toolmend.wire.registry import APIS

from tests.stress.runner import run_named
from tests.stress.unchanged import check_unchanged
from tests.support.render import RENDER
from tests.support.samples import CASES, LEAK, OBAN, REQUEST, TOOLS, cut
from tests.support.wire import WIRES, Chat, encode

DECLARED = {tool["function"]["name"] for tool in TOOLS}
CALLS = [OBAN, ("note", {"body": 'a "b"\n', "more": {"list": [1, 2.5, None, "x"]}})]
LEADS = ["", "So.\n", "<think>a</think>\n", "- `a`\n\n```\nb\n```\n"]
FIX, ANYWHERE = Options(fix_arguments=True), Options(repair_anywhere=True)


class Choices(Random):
    """Draws from the fuzzer's bytes, so that a mutation changes one choice. Then from a seed."""

    def __init__(self, data):
        super().__init__(data)
        self._draws = iter(zip(data[::2], data[1::2], strict=False))

    def random(self):
        draw = next(self._draws, None)
        return int.from_bytes(draw) / 2**16 if draw else super().random()


def fuzz_property(check, data):
    choices = Choices(data)
    check(choices, choices.choice(list(RENDER)))


def check_calls(verdict):
    for call in verdict.calls:
        assert call.name in DECLARED
        assert isinstance(json.loads(call.arguments_json, parse_constant=int), dict)


def fuzz_sse(data):
    found = []
    for size in (len(data), 1, 0):
        reader = FrameReader()
        events = [event for piece in cut(data, size) for event in reader.feed(piece)]
        assert b"".join(raw for raw, _, _ in events) + reader.flush() == data
        found.append([event[1:] for event in events if any(event[1:])])
    assert found[0] == found[1] == found[2]


def fuzz_text(data):
    if text := data.decode(errors="replace"):
        verdict = judge(text)  # also checks that cutting changes nothing
        check_calls(verdict)
        check_calls(read(text, options=ANYWHERE)[0])
        events = Chat.stream(cut(text, 0))
        got = through_stream(events)
        assert (
            Chat.read_stream(got).text == text[: verdict.start]
            if verdict.calls
            else got == b"".join(events)
        )


def fuzz_wire(wire, data):
    request = encode(wire.request(REQUEST))
    streamed, options = not data.startswith(b"{"), FIX if len(data) % 2 else Options()
    got, verdicts = repair_recorded(
        request, data, streamed=streamed, options=options, api=APIS[wire.name]
    )
    for verdict in verdicts:
        check_calls(verdict)
    if not any(verdict.repaired for verdict in verdicts):
        check_unchanged(wire.name, got, data)
        again = (
            through_stream(data.splitlines(True), wire, options=options)
            if streamed
            else through_whole(data, wire, options=options)
        )
        assert again == got


def grammar_seeds(title):
    names = [f.name for f in FAMILIES if any(shape.grammar.title == title for shape in f.shapes)]
    return [(lead + RENDER[name](CALLS)).encode() for name in names for lead in LEADS]


def wire_seeds(wire):
    seeds = [
        wire.whole(LEAK),
        wire.whole("", LEAK),
        b"".join(wire.stream(["So", " it", *cut(LEAK, 40)])),
    ]
    seeds.append(b"".join(wire.stream([], [LEAK])))
    for upstream in (
        case["upstream"] for case in CASES if wire is Chat and case["family"] == "native"
    ):
        finish = upstream["finish_reason"]
        body = (
            Chat.message(upstream["message"], finish)
            if "message" in upstream
            else b"".join(Chat.deltas(upstream["deltas"], finish))
        )
        seeds.append(body.replace(b"lookup_", b"").replace(b"list_", b""))
    return seeds


GRAMMARS = {
    "tags": "tags",
    "objects": "JSON objects",
    "named": "name, then JSON",
    "pythonic": "pythonic",
    "custom": "custom values",
}
TARGETS = {
    "sse": (fuzz_sse, [b"event: a\r\ndata: b\r\n\r\n: c\r\rdata: d\n\n"]),
    **{name: (fuzz_text, grammar_seeds(title)) for name, title in GRAMMARS.items()},
    **{
        name: (partial(fuzz_property, check), [bytes(range(256))])
        for name, check in PROPERTIES.items()
    },
    **{wire.name: (partial(fuzz_wire, wire), wire_seeds(wire)) for wire in WIRES},
}


if __name__ == "__main__":
    run_named(TARGETS)
