"""Start a proxy or nginx, and read what it has used."""

from __future__ import annotations

import asyncio
import os
import resource
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from benchmarks.payloads import BenchError
from benchmarks.peers import HOST, Mock

MIB = 2**20
STARTUP_LIMIT_S = 90.0
NGINX_CONF = """
daemon off; worker_processes 1; pid nginx.pid; error_log stderr;
events { worker_connections 8192; }
http {
  access_log off; keepalive_requests 1000000;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  client_max_body_size 64m; client_body_buffer_size 1m;
  upstream mock { server %(upstream)s; keepalive 128; keepalive_requests 1000000; }
  server {
    listen %(listen)s backlog=2048;
    location / {
      proxy_pass http://mock; proxy_http_version 1.1;
      proxy_set_header Connection ""; proxy_buffering off;
    }
  }
}
"""


@dataclass
class Proxy:
    name: str
    port: int
    process: subprocess.Popen[bytes]
    log: Path
    samples: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    notes: set[str] = field(default_factory=set)
    errors: dict[str, str] = field(default_factory=dict)

    def pids(self) -> list[int]:
        """The process and its workers: everything in the group it was started in."""
        found = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == self.process.pid:
                    found.append(pid)
        return found

    def cpu_us(self) -> float:
        # This is clock_getcpuclockid(3): user + system time in nanoseconds. /proc/PID/stat
        # moves in 10 ms steps, and schedstat forgets threads that have ended.
        return sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in self.pids()) / 1e3

    def rss_mib(self) -> float:
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self.pids())
        return pages * resource.getpagesize() / MIB

    async def wait_ready(self) -> None:
        deadline = time.monotonic() + STARTUP_LIMIT_S
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(OSError), socket.create_connection((HOST, self.port), timeout=1):
                return
            await asyncio.sleep(0.05)
        raise BenchError(f"did not start: {self.log.read_text(errors='replace')[-400:]}")


def raise_file_limit() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 16384), hard))


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return cast(int, probe.getsockname()[1])


def argv_of(command: str, port: int, upstream: str) -> list[str]:
    return shlex.split(command.replace("{port}", str(port)).replace("{upstream}", upstream))


@contextmanager
def launch(name: str, argv: list[str], port: int, folder: Path) -> Iterator[Proxy]:
    log = folder / f"{port}.log"
    with log.open("wb") as out:
        process = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=out, stderr=out, start_new_session=True
        )
    try:
        yield Proxy(name, port, process, log)
    finally:
        process.terminate()  # first gently, so that a master can collect its workers
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@asynccontextmanager
async def toolmend_before(mock: Mock, *wrapper: str) -> AsyncIterator[Proxy]:
    """A fresh proxy in front of `mock`, started through the `wrapper` command."""
    server = await asyncio.start_server(mock.serve, HOST, 0, backlog=2048, limit=MIB)
    port, upstream = free_port(), f"{HOST}:{server.sockets[0].getsockname()[1]}"
    argv = [*wrapper, sys.executable, "-m", "toolmend", "proxy"]
    argv += ["--host", HOST, "--port", str(port), "--upstream", upstream]
    with (
        tempfile.TemporaryDirectory() as folder,
        launch("toolmend", argv, port, Path(folder)) as proxy,
    ):
        await proxy.wait_ready()
        yield proxy
    server.close()
    await asyncio.sleep(0.1)  # the mock's connections end


def nginx_argv(port: int, upstream_port: int, folder: Path) -> list[str]:
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if program is None:
        raise SystemExit("nginx is needed as the floor: apt-get install nginx-light")
    conf = folder / "nginx.conf"
    addresses = {"listen": f"{HOST}:{port}", "upstream": f"{HOST}:{upstream_port}"}
    conf.write_text(NGINX_CONF % addresses)
    return [program, "-e", "stderr", "-p", str(folder), "-c", str(conf)]
