"""Every case, through every API that can carry it, in every cutting."""

import re

import pytest

from tests.support.engine import through_stream, through_whole
from tests.support.samples import CASES, TEXT_CASES, canonical, cut
from tests.support.wire import USAGE, WIRES, Chat, Ollama
from toolmend import Options
from toolmend.cases import replay

OTHER_CASES = [case for case in CASES if case not in TEXT_CASES]


def settings_of(case):
    request = {"tools": case.get("tools")} | case.get("request", {})
    needs = {need.replace("-", "_"): True for need in case.get("needs", "").split()}
    taught_tags = needs.pop("prompt_tools", False)
    return {"request": request, "options": Options(**needs), "taught_tags": taught_tags}


def cuttings(events, wire=Chat):
    body = b"".join(events)
    yield events
    yield [body]
    yield cut((b"\r\n" if wire is Ollama else b": ping\r\n\r\n") + body.replace(b"\n", b"\r\n"), 37)


def check(case, wire, sent, got, *, streamed):
    expect, upstream = case["expect"], case["upstream"]
    if expect.get("unchanged") or (expect.get("or_unchanged") and got == sent):
        assert got == sent
        return
    seen = wire.read_stream(got) if streamed else wire.read_whole(got)
    assert canonical(seen.calls) == canonical(
        [(c["name"], c["arguments"]) for c in expect["calls"]]
    )
    assert seen.finish == wire.called
    assert seen.usage == USAGE if wire is Chat else seen.usage["output_tokens"] == 7
    assert len(set(seen.ids)) == len(seen.ids) and all(seen.ids)
    if case["family"] != "native":
        shape = r"functions\.\w+:\d+" if case["family"] == "kimi" else "[A-Za-z0-9]{9}"
        assert all(re.fullmatch(shape, call_id) for call_id in seen.ids)
    if expect.get("any_lead"):
        assert seen.calls[0][0] not in seen.text
        return
    lead = expect.get("lead", "")
    assert seen.text.strip() == (lead if streamed or "\n" in lead else "")
    assert seen.thought.strip() == expect.get("reasoning", upstream.get("reasoning_content", ""))


def can_carry(wire, case):
    has_choice = case.get("request", {}).keys() & {"tool_choice", "parallel_tool_calls"}
    is_chat_reason = case["upstream"]["finish_reason"] not in ("stop", "length", "content_filter")
    # The tests' other wires carry over neither. test_leads.py has them for every API.
    request = case.get("request", {})
    has_prefill = request.get("messages", [{}])[-1].get("role") == "assistant"
    is_for_chat = is_chat_reason or has_prefill or "structured_outputs" in request
    return not (wire is Ollama and has_choice) and (wire is Chat or not is_for_chat)


@pytest.mark.bulk
@pytest.mark.parametrize(
    ("case", "wire"),
    [
        pytest.param(case, wire, id=f"{case['id']}-{wire.name}")
        for case in TEXT_CASES
        for wire in WIRES
        if can_carry(wire, case)
    ],
)
def test_text_case(case, wire):
    upstream, settings = case["upstream"], settings_of(case)
    text, thought = upstream["content"] or "", upstream.get("reasoning_content", "")
    finish = upstream["finish_reason"]
    sent = wire.whole(text, thought, finish)
    check(case, wire, sent, through_whole(sent, wire, **settings), streamed=False)
    for size in (10**6, 1, 0):
        events = wire.stream(cut(text, size), cut(thought, size), finish)
        for reads in cuttings(events, wire) if size != 1 else [events]:
            got = through_stream(reads, wire, **settings)
            check(case, wire, b"".join(reads), got, streamed=True)


@pytest.mark.parametrize("case", TEXT_CASES, ids=lambda case: case["id"])
def test_replay_agrees_with_the_case(case):
    assert replay(case, Options()).meets(case["expect"])


@pytest.mark.parametrize("case", OTHER_CASES, ids=lambda case: case["id"])
def test_message_or_deltas_case(case):
    upstream, settings = case["upstream"], settings_of(case)
    if "message" in upstream:
        sent = Chat.message(upstream["message"], upstream["finish_reason"])
        check(case, Chat, sent, through_whole(sent, **settings), streamed=False)
        return
    events = Chat.deltas(upstream["deltas"], upstream["finish_reason"], upstream.get("done", True))
    for reads in cuttings(events):
        check(case, Chat, b"".join(reads), through_stream(reads, **settings), streamed=True)
