"""How the repair code's CPU time grows with ten times the text, tools or deltas."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from benchmarks.payloads import LEAK, PROSE, dumps, event, tool
from toolmend.reply.recorded import repair_recorded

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


WORKLOADS: dict[str, Callable[[int], Work]] = {
    "prose": lambda n: whole(PROSE * 200 * n + LEAK),
    "one long argument": lambda n: whole(with_argument(PROSE * 1500 * n)),
    "calls": lambda n: whole(LEAK * 300 * n),
    "nothing but <": lambda n: whole("<" * 200_000 * n),
    "unclosed openers": lambda n: whole("<tool_call>" * 1000 * n),
    "tools": lambda n: whole(LEAK, 1000 * n),  # both sizes are too large for the cache
    "deltas of prose": lambda n: streamed(PROSE * 40 * n),
    "deltas of one argument": lambda n: streamed(with_argument(PROSE * 40 * n)),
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
        small, large = make(1), make(10)
        small()  # compiles the patterns
        ratio = statistics.median(cpu_seconds(large) / cpu_seconds(small) for _ in range(ROUNDS))
        print(f"ten times the {name}: {verdict(ratio, TARGET)}")
    seconds = statistics.median(help_seconds() for _ in range(ROUNDS))
    print(f"seconds for --help: {verdict(seconds, HELP_TARGET_S)}")


if __name__ == "__main__":
    main()
