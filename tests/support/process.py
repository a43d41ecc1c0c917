"""The real command, in a process of its own."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.upstream import HOST, eventually, free_port, is_listening

TOOLMEND = [sys.executable, "-m", "toolmend"]


@contextlib.contextmanager
def started(argv, port, env=None, patience=30):
    """A server process that listens on `port`, with `.log()` for what it has printed."""
    with tempfile.TemporaryDirectory() as folder, open(path := Path(folder, "log"), "wb") as log:
        process = subprocess.Popen(argv, env=os.environ | (env or {}), stdout=log, stderr=log)
        process.port, process.log = port, path.read_text
        try:
            eventually(lambda: process.poll() is not None or is_listening(port), patience)
            assert process.poll() is None, process.log()
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
            process.kill()
            process.wait()


def proxy_process(upstream_url, *arguments, env=None):
    port = free_port()
    settings = {"UPSTREAM_URL": upstream_url, "LISTEN_HOST": HOST, "LISTEN_PORT": str(port)}
    return started([*TOOLMEND, "proxy", *arguments], port, settings | (env or {}))
