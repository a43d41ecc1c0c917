"""How the CPU time of repairing and fitting grows with ten times the input."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from benchmarks.payloads import (
    LEAK,
    PROSE,
    doubling_schema,
    dumps,
    event,
    request_for,
    tool,
    tool_call,
)
from toolmend.fit.fitted import NO_AMENDMENTS, Fitted
from toolmend.fit.forms import RequestForms
from toolmend.fit.rewrites.table import AS_IT_CAME, FitPlan, Rewrite
from toolmend.fit.search import FormSearch
from toolmend.reply.offline import repair_recorded

TARGET, HELP_TARGET_S = 12, 0.2
ROUNDS = 5
Work = Callable[[], object]


def request(tools: int) -> bytes:
    return dumps({"tools": [tool(number) for number in range(tools)]})


def whole(text: str, tools: int = 40) -> Work:
    reply = dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})
    return partial(repair_recorded, request(tools), reply, streamed=False)


def streamed(text: str) -> Work:
    events = [event({"content": text[i : i + 4]}) for i in range(0, len(text), 4)]
    reply = b"".join([*events, event({}, "stop")])
    return partial(repair_recorded, request(40), reply, streamed=True)


def with_argument(text: str) -> str:
    return LEAK.replace("src/app.py", text)


def fitted(body: bytes, api: str = "chat") -> Work:
    """Under every rewrite, first with the tools and past calls left in their places."""
    moves = {Rewrite.PROMPT_TOOLS, Rewrite.HISTORY_AS_TEXT}
    plans = [FitPlan(frozenset(Rewrite) - moves), FitPlan(frozenset(Rewrite))]

    def work() -> object:
        search = FormSearch(RequestForms(Fitted(api, body, False), NO_AMENDMENTS), AS_IT_CAME)
        return list(map(search.forms.form, plans))

    return work


def chat(messages: list[object], schema: object = None) -> bytes:
    declared = {"type": "function", "function": {"name": "tool_3", "parameters": schema or {}}}
    return dumps({"messages": [{"role": "user", "content": "Go."}, *messages], "tools": [declared]})


def parallel_calls(count: int) -> list[object]:
    calls = [tool_call(f"call_{number}") for number in range(count)]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "Done."} for call in calls]
    return [{"role": "assistant", "tool_calls": calls}, *reversed(results)]


def wide_schema(count: int) -> object:
    names = [f"p{number}" for number in range(count)]
    one = {"anyOf": [{"$ref": "#/$defs/a"}, {"type": "null"}]}
    schema = {"type": "object", "properties": dict.fromkeys(names, one), "required": names}
    return schema | {"$defs": {"a": {"type": "string", "pattern": "\\d+"}}}


WORKLOADS: dict[str, Callable[[int], Work]] = {
    "prose": lambda n: whole(PROSE * 200 * n + LEAK),
    # Both sizes are over 1 MiB, from which JSON is decoded in steps, at a higher cost per byte.
    "one long argument": lambda n: whole(with_argument(PROSE * 2200 * n)),
    "calls": lambda n: whole(LEAK * 300 * n),
    "nothing but <": lambda n: whole("<" * 200_000 * n),
    "unclosed openers": lambda n: whole("<tool_call>" * 1000 * n),
    "tools": lambda n: whole(LEAK, 1000 * n),  # both sizes are too large for the cache
    "deltas of prose": lambda n: streamed(PROSE * 40 * n),
    "deltas of one argument": lambda n: streamed(with_argument(PROSE * 40 * n)),
    **{
        f"history, fitted from {api}": lambda n, api=api: fitted(
            request_for(api, stream=False, size=1_100_000 * n), api
        )
        for api in ("messages", "responses")
    },
    "parallel calls, fitted": lambda n: fitted(chat(parallel_calls(400 * n))),
    "messages of one role, fitted": lambda n: fitted(
        chat([{"role": "assistant", "content": PROSE[:50]}] * 1000 * n)
    ),
    "parameters, fitted": lambda n: fitted(chat([], wide_schema(400 * n))),
    "definitions that double, fitted": lambda n: fitted(chat([], doubling_schema(200 * n))),
}


def cpu_seconds(work: Work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def help_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "toolmend", "--help"], check=True, capture_output=True)
    return time.perf_counter() - start


def verdict(value: float, most: float) -> str:
    return f"{value:.2f} (target {most}) {'met' if value <= most else 'MISSED'}"


def main() -> None:
    for name, make in WORKLOADS.items():
        if sys.argv[1:] and sys.argv[1] not in name:
            continue
        small, large = make(1), make(10)
        small()  # compiles the patterns
        ratio = statistics.median(cpu_seconds(large) / cpu_seconds(small) for _ in range(ROUNDS))
        print(f"ten times the {name}: {verdict(ratio, TARGET)}")
    seconds = statistics.median(help_seconds() for _ in range(ROUNDS))
    print(f"seconds for --help: {verdict(seconds, HELP_TARGET_S)}")


if __name__ == "__main__":
    main()
