"""Score a real model on the same questions and tasks, without the proxy and with it.

    make bench-model                          # SmolLM3-3B on llama-server
    make bench-model URL=127.0.0.1:8000 MODEL=NAME ARGS='--questions 300 --jobs 16'

Stop it at any time: the next run with the same address and model goes on where this one was. After
changing the server's settings, delete that model's folder under --out. A server's key is read from
BENCH_API_KEY. Commands that are given as NAME=COMMAND become further rows.

Exits 1 if a request got no reply. Such a request is sent again by the next run.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path
from urllib.parse import quote

from benchmarks.model import questions, tasks
from benchmarks.model.chat import Endpoint, Result, Verdict
from benchmarks.model.recording import Recording, Relay, relay_to
from benchmarks.model.table import Score, comparison, table
from benchmarks.peers import HOST
from benchmarks.processes import argv_of, free_port
from benchmarks.proxy import TOOLMEND, named_command
from tests.support.process import started
from tests.support.servers import llama_server_on

Item = questions.Question | tasks.Task
_AS_RUN_STARTS_IT = f"{TOOLMEND} --fit always --retries 2"
ROWS = {
    "direct": None,
    "proxy": _AS_RUN_STARTS_IT,
    "prompt-tools": f"{_AS_RUN_STARTS_IT} --prompt-tools",
}
_WINDOW_OF_A_JOB = 2048


@dataclass(frozen=True)
class Row:
    name: str
    endpoint: Endpoint
    relay: Relay


@contextmanager
def server_url(options: argparse.Namespace) -> Iterator[str]:
    if options.url:
        url = options.url if "://" in options.url else f"http://{options.url}"
        yield url.rstrip("/").removesuffix("/v1")
        return
    flags = ["--reasoning", "off", "-np", str(options.jobs), "--cache-ram", "0"]
    window = _WINDOW_OF_A_JOB * options.jobs
    with llama_server_on(options.weights, *flags, context=window, model=options.model) as server:
        yield server.url


@contextmanager
def proxy_url(command: str | None, upstream: str) -> Iterator[str]:
    if command is None:
        yield upstream
        return
    port = free_port()
    with started(argv_of(command, port, upstream), port):
        yield f"http://{HOST}:{port}"


@contextmanager
def started_rows(options: argparse.Namespace, recording: Recording) -> Iterator[list[Row]]:
    key = os.environ.get("BENCH_API_KEY")
    with ExitStack() as stack:
        upstream = stack.enter_context(server_url(options))
        rows = []
        for name, command in [*((name, ROWS[name]) for name in options.rows), *options.proxies]:
            relay = stack.enter_context(relay_to(upstream, recording, options.max_tokens))
            url = stack.enter_context(proxy_url(command, relay.url))
            rows.append(Row(name, Endpoint(url, options.model, options.max_tokens, key), relay))
        yield rows


def score(items: Sequence[Item], rows: Sequence[Row], jobs: int, failures: Path) -> list[Score]:
    def put_to_each_row(item: Item) -> tuple[Item, list[Result]]:
        return item, [item.put_to(row.endpoint) for row in rows]

    before = [row.relay.generations for row in rows]
    verdicts: defaultdict[str, list[Verdict]] = defaultdict(list)
    start = time.monotonic()
    # Unlike an executor's, this pool's threads do not keep a stopped run waiting for the server.
    with ThreadPool(jobs) as pool, failures.open("a", encoding="utf-8", buffering=1) as file:
        for done, (item, results) in enumerate(pool.imap_unordered(put_to_each_row, items), 1):
            for row, (verdict, messages) in zip(rows, results, strict=True):
                verdicts[row.name].append(verdict)
                if verdict is not Verdict.RIGHT:
                    failure = {"id": item.id, "row": row.name, "verdict": verdict}
                    print(json.dumps(failure | {"messages": messages}), file=file)
            said = "".join(f"{result.verdict:10}" for result in results)
            minutes = (time.monotonic() - start) / 60
            print(f"{done:3}/{len(items)} {minutes:5.1f} min  {item.id:19}{said}", file=sys.stderr)
    return [
        Score(row.name, verdicts[row.name], row.relay.generations - earlier)
        for row, earlier in zip(rows, before, strict=True)
    ]


def parse_options(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("proxies", nargs="*", type=named_command, metavar="NAME=COMMAND")
    server = parser.add_mutually_exclusive_group(required=True)
    server.add_argument("--url", help="a server with Chat Completions")
    server.add_argument("--weights", type=Path, help="a GGUF, to start llama-server on")
    add("--model", required=True, help="its name on the server")
    add("--data", type=Path, required=True, help="the bfcl-eval wheel")
    add("--out", type=Path, required=True, help="a folder for the generations and the failures")
    add("--seed", type=int, default=2, help="the proxy's wording was chosen on seed 1")
    add("--questions", type=int, default=60)
    add("--tasks", type=int, default=10)
    add("--rows", nargs="*", choices=ROWS, default=list(ROWS))
    add("--jobs", type=int, default=4, help="requests at once")
    add("--max-tokens", type=int, default=256, help="raise it for a model that thinks")
    options = parser.parse_args(argv)
    for path in filter(None, (options.data, options.weights)):
        if not path.is_file():
            parser.error(f"{path} is missing; `make bench-model` fetches it")
    names = [*options.rows, *(name for name, _ in options.proxies)]
    if not names or len(set(names)) < len(names):
        parser.error("there must be a row, and each needs a name of its own")
    if min(options.questions, options.tasks) < 0 or options.jobs < 1 or options.max_tokens < 32:
        parser.error("no count may be negative; --jobs starts at 1, and --max-tokens at 32")
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = parse_options(argv)
    source = f"{options.model}@{options.url}" if options.url else options.model
    folder = options.out / quote(source, safe="@")
    recording, failures = Recording(folder / "generations.jsonl"), folder / "failures.jsonl"
    failures.write_text("")
    asked = questions.sample(options.data, options.seed, options.questions)
    with started_rows(options, recording) as rows:
        print("Verdicts are for:", ", ".join(row.name for row in rows), file=sys.stderr)
        on_questions = score(asked, rows, options.jobs, failures)
        on_tasks = score(tasks.sample(options.seed, options.tasks), rows, options.jobs, failures)

    print(f"\n{options.model}, seed {options.seed}\n\n{table(on_questions, on_tasks)}\n")
    base = next((each for each in on_questions if each.row == "proxy"), on_questions[0])
    for each in on_questions:
        if asked and each is not base:
            print(comparison(each, base))
    print(f"The conversations that failed are in {failures}")
    return int(any(Verdict.ERROR in each.verdicts for each in (*on_questions, *on_tasks)))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so servers are stopped
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)
