"""The benchmark with a real model must judge and count as it says, or its table could not fail."""

import json
import re
import zipfile

import pytest

from benchmarks.model import questions, tasks
from benchmarks.model.__main__ import main
from benchmarks.model.chat import Call, NoReplyError, Verdict
from benchmarks.model.table import Score, comparison, interval
from tests.support.upstream import HOST

RIGHT, MISSING, WRONG, UNWANTED, ERROR = Verdict
PROPERTIES = {"city": {"type": "string"}, "days": {"type": "float"}}
FORECAST = {
    "name": "forecast",
    "description": "Gives the weather.",
    "parameters": {"type": "dict", "properties": PROPERTIES, "required": ["city"]},
}
IN_OSLO = {"forecast": {"city": ["Oslo", "Oslo, NO"], "days": [2.0, ""]}}
IN_OSLO_OR_ROME = {"forecast": {"city": ["Oslo", "Rome"]}}
OSLO, ROME = Call("forecast", {"city": "Oslo"}), Call("forecast", {"city": "Rome"})
LEAK = '<tool_call>\n{"name": "forecast", "arguments": {"city": "Oslo"}}\n</tool_call>'


@pytest.mark.parametrize(
    ("answer", "calls", "verdict"),
    [
        ([IN_OSLO], [OSLO], RIGHT),
        ([IN_OSLO], [Call("forecast", {"city": "oslo no", "days": 2})], RIGHT),
        ([IN_OSLO], [], MISSING),
        ([IN_OSLO], [ROME], WRONG),
        ([IN_OSLO], [OSLO, OSLO], WRONG),
        ([IN_OSLO], [Call("forecast", {"city": "Oslo", "days": "2"})], WRONG),
        ([IN_OSLO], [Call("forecast", {"city": "Oslo", "unit": "C"})], WRONG),
        ([IN_OSLO], [Call("forecast", {"days": 2})], WRONG),
        ([IN_OSLO], [Call("forecast", None)], WRONG),
        ([IN_OSLO], [Call("weather", {"city": "Oslo"})], WRONG),
        ([IN_OSLO_OR_ROME, IN_OSLO], [OSLO, ROME], RIGHT),
        ([IN_OSLO_OR_ROME, IN_OSLO], [ROME], MISSING),
        ([], [], RIGHT),
        ([], [OSLO], UNWANTED),
    ],
)
def test_a_question_tells_the_faults_apart(answer, calls, verdict):
    assert questions.Question("q", [], [FORECAST], answer).verdict_on(calls) is verdict


class Scripted:
    """Stands in for an endpoint. A reply is a text, a step to take, or an error."""

    def __init__(self, replies):
        self._replies = iter(replies)

    def reply_to(self, messages, tools):
        reply = next(self._replies, "")
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, str):
            return {"content": reply}
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        return {"content": None, "tool_calls": [{"id": "random", "function": function}]}


@pytest.mark.parametrize("task", tasks.sample(1, 5), ids=lambda task: task.id)
def test_a_task_is_judged_by_its_result(task):
    last, answer = task.steps[-1], f"It is {task.answer}."
    guess = tasks.Step(last.tool, "", dict.fromkeys(last.arguments, "123"), {})
    for replies, verdict in (
        ([*task.steps, answer], RIGHT),
        ([guess, *task.steps, answer], RIGHT),
        ([*task.steps, "Done."], WRONG if task.answer else RIGHT),
        ([*task.steps[:-1], "Next I will look that up."], MISSING),
        ([answer], MISSING),
        ([*task.steps[:-1], guess, answer], WRONG),
        ([guess] * 100, WRONG),
        ([task.steps[0], NoReplyError("status 500")], ERROR),
    ):
        assert task.put_to(Scripted(replies)).verdict is verdict, replies


def test_no_task_gives_away_what_a_step_finds():
    for task in tasks.sample(7, 50):
        found = [value for step in task.steps[:-1] for value in step.result.values()]
        assert not any(value in task.order for value in filter(None, [*found, task.answer]))


@pytest.mark.parametrize(
    ("count", "total", "bounds"),
    [(0, 10, (0, 0.278)), (45, 60, (0.628, 0.842)), (5, 5, (0.566, 1))],
)
def test_the_intervals_are_wilsons(count, total, bounds):
    assert interval(count, total) == pytest.approx(bounds, abs=0.001)


def test_rows_are_compared_question_by_question():
    one = Score("one", [RIGHT, RIGHT, WRONG, RIGHT], 4)
    other = Score("other", [MISSING, UNWANTED, RIGHT, RIGHT], 4)
    assert comparison(one, other) == "one, against other: +25 points (2 gained, 1 lost)"


@pytest.fixture
def wheel(tmp_path):
    path = tmp_path / "questions.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for category in questions.CATEGORIES:
            ids = [f"{category}_{number}" for number in range(30)]
            turns = {each: [[{"role": "user", "content": f"Weather {each}?"}]] for each in ids}
            asked = [{"id": each, "question": turns[each], "function": [FORECAST]} for each in ids]
            answers = [{"id": each, "ground_truth": [IN_OSLO]} for each in ids]
            for folder, rows in (("", asked), ("possible_answer/", answers)):
                name = f"bfcl_eval/data/{folder}BFCL_v4_{category}.json"
                archive.writestr(name, "\n".join(map(json.dumps, rows)))
    return path


def test_a_larger_sample_only_adds_to_a_smaller_one(wheel):
    assert questions.sample(wheel, 1, 12)[:6] == questions.sample(wheel, 1, 6)
    assert questions.sample(wheel, 1, 12) != questions.sample(wheel, 2, 12)
    assert tasks.sample(1, 12)[:6] == tasks.sample(1, 6)


def leaks(exchange):
    if exchange.received.target != "/v1/chat/completions":
        return exchange.whole(b"{}", status="404 Not Found")
    choice = {"index": 0, "message": {"role": "assistant", "content": LEAK}}
    return exchange.whole(json.dumps({"choices": [choice | {"finish_reason": "stop"}]}).encode())


def run(port, wheel, capsys, *more):
    """The exit code, and each row's counts."""
    options = ["--url", f"{HOST}:{port}/v1", "--model", "a/b", "--data", str(wheel)]
    code = main([*options, "--out", str(wheel.parent), "--tasks", "0", "--questions", "4", *more])
    rows = re.findall(r"^\| ([a-z][a-z-]*) +(\|.*)", capsys.readouterr().out, re.MULTILINE)
    return code, {name: list(map(int, re.findall(r"\| (\d+)", cells))) for name, cells in rows}


def generations(upstream):
    return sum(b"Weather " in request.body for request in upstream.requests)


def test_a_run_goes_on_where_the_last_one_stopped(upstream, wheel, capsys, monkeypatch):
    monkeypatch.setenv("BENCH_API_KEY", "sk-secret")
    upstream.scripts[:] = [leaks]
    mended = [3, 0, 0, 1, 4]
    table = {"direct": [1, 3, 0, 0, 4], "proxy": mended, "prompt-tools": mended}
    assert run(upstream.port, wheel, capsys) == (0, table)
    assert generations(upstream) == 8  # the first two rows send the same requests
    assert upstream.requests[-1].header("authorization") == ["Bearer sk-secret"]

    (recording,) = wheel.parent.glob("*/generations.jsonl")
    assert b"sk-secret" not in recording.read_bytes()
    recording.write_bytes(recording.read_bytes()[:-20])
    for _ in range(2):
        assert run(upstream.port, wheel, capsys) == (0, table)
        assert generations(upstream) == 9
    failures = recording.with_name("failures.jsonl").read_text().splitlines()
    assert len(failures) == 3 + 1 + 1


def test_a_request_without_a_reply_is_an_error_and_is_sent_again(upstream, wheel, capsys):
    upstream.scripts[:] = [lambda exchange: exchange.hang_up(), leaks]
    only_direct = "--rows", "direct", "--jobs", "1"
    assert run(upstream.port, wheel, capsys, *only_direct) == (1, {"direct": [1, 2, 0, 0, 1, 3]})
    assert run(upstream.port, wheel, capsys, *only_direct) == (0, {"direct": [1, 3, 0, 0, 4]})
    assert generations(upstream) == 5
