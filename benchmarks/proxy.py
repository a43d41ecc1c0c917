"""Measure what the proxy costs, next to nginx. Linux only.

    python -m benchmarks.proxy ['other=myproxy --port {port} --upstream {upstream}'] --json out.json

Cost is the CPU time of a proxy's own processes, not throughput, so a busy machine matters less.
Rounds alternate between proxies and the median is reported: compare ratios within one run, not
microseconds between runs. Exits 1 if any workload fails.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import platform
import shlex
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from benchmarks.processes import Proxy, raise_file_limit
from benchmarks.report import MEASURES, summarise, table
from benchmarks.workloads import measure

TOOLMEND = shlex.quote(sys.executable) + (
    " -m toolmend proxy --host 127.0.0.1 --port {port} --upstream {upstream}"
)


def named_command(text: str) -> tuple[str, str]:
    name, _, command = text.partition("=")
    if name in ("", "nginx", "toolmend") or "{port}" not in command:
        raise argparse.ArgumentTypeError(
            "want NAME=COMMAND with {port}; nginx and toolmend are built in"
        )
    return name, command


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("proxies", nargs="*", type=named_command, metavar="NAME=COMMAND")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--streams", type=int, default=100, help="paced streams at once")
    parser.add_argument("--tokens", type=int, default=75, help="tokens per paced stream")
    parser.add_argument("--idle-streams", type=int, default=1000)
    parser.add_argument("--api-key", default="bench", help="bearer token sent to each proxy")
    parser.add_argument("--json", type=Path, help="also write every sample here")
    options = parser.parse_args()
    options.proxies.insert(0, ("toolmend", TOOLMEND))

    raise_file_limit()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwind, so proxies are stopped
    run: Callable[..., list[Proxy]] = asyncio.run
    with suppress(ImportError):
        import uvloop

        run = uvloop.run

    started, load = time.monotonic(), os.getloadavg()[0]
    results = summarise(run(measure(options)))
    report = {
        "machine": {"cpus": os.cpu_count(), "load": round(load, 2), "os": platform.platform()},
        "settings": {k: vars(options)[k] for k in ("rounds", "streams", "tokens", "idle_streams")},
        "seconds": round(time.monotonic() - started, 1),
        "proxies": results,
    }
    print(table(results), f"took {report['seconds']} s; load at start {load:.1f}", sep="\n")
    if options.json:
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    return int(any(result["errors"] for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
