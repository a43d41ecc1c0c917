"""The conversation benchmark must count what it says, or its figure could not fail."""

import pytest

from benchmarks.conversation import Tally, take_turn
from benchmarks.meters import Activity, Run, metered_llama, metered_ollama
from tests.agents.backends import LENIENT
from tests.support.servers import MODEL, OLLAMA_JSON_TOOLS

FIRST = Activity([Run(1000, 1000, "a" * 1000)], loads=1)
GROWN = "a" * 1000 + "b" * 200


@pytest.mark.parametrize(
    ("second", "ratio", "counts", "is_met"),
    [
        (Activity([Run(1200, 200, GROWN)]), 1, (0, 0, 0), True),
        (Activity([Run(60, 60, "probe"), Run(1200, 1200, GROWN)]), 2260 / 1200, (0, 1, 0), False),
        (Activity([Run(1200, 1200, None), Run(60, 60, "probe")]), 2260 / 1200, (0, 1, 0), False),
        (Activity([Run(1200, 1200, GROWN)], loads=1), 1, (0, 0, 1), True),
        (Activity([Run(1200, 800, "a" * 400 + "c" * 800)]), 1, (1, 0, 0), True),
        (Activity([Run(1200, 200, GROWN)], is_cut=True), 1, (0, 0, 0), False),
    ],
    ids=["cached", "a probe before", "a probe after", "a reload", "a new start", "cut short"],
)
def test_what_a_second_turn_adds(second, ratio, counts, is_met):
    tally = Tally()
    tally.add_turn(FIRST)
    tally.add_turn(second)
    assert (tally.ratio, (tally.changes, tally.probes, tally.reloads)) == (ratio, counts)
    assert (tally.verdict == "met") == is_met


def ask(meter, path, words, **fields):
    request = {"model": MODEL, "messages": [{"role": "user", "content": words}]} | fields
    take_turn(int(meter.url.rpartition(":")[2]), path, request)
    return meter.since_last_asked()


@pytest.mark.servers
@pytest.mark.parametrize(
    ("server", "template"),
    [(metered_llama, LENIENT), (metered_ollama, OLLAMA_JSON_TOOLS)],
    ids=["llama.cpp", "ollama"],
)
def test_a_meter_tells_cached_tokens_from_those_that_were_read(server, template):
    with server(template, 2048) as meter:
        (first,), (second,) = (
            ask(meter, "/v1/chat/completions", "a " * size).runs for size in (500, 600)
        )
    assert first.read == first.size == second.size - 100
    assert 100 <= second.read < 120


@pytest.mark.servers
def test_ollamas_meter_sees_a_cut_and_a_reload():
    with metered_ollama(OLLAMA_JSON_TOOLS, 2048) as meter:
        turns = [
            ask(meter, "/api/chat", "a " * 2500, options={"num_ctx": window})
            for window in (2048, 4096, 4096)
        ]
    assert [(turn.loads, turn.is_cut) for turn in turns] == [(1, True), (1, False), (0, False)]
