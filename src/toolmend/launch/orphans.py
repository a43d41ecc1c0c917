"""Ends the program if this process is killed, since its proxy is then gone.

Nothing can catch SIGKILL, and Linux's parent-death signal cannot be set through posix_spawn. So a
small shell waits on a pipe that only this process holds, and acts if the pipe closes unannounced.
"""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# SIGCONT is for a program that is stopped. It gets five seconds to save its work.
_WATCH = """
read -r pid || exit; read -r ended && exit
kill -TERM "$pid"; kill -CONT "$pid"
for second in 1 2 3 4 5; do sleep 1; kill -0 "$pid" || exit; done
kill -KILL "$pid"
"""


@contextmanager
def orphan_guard() -> Iterator[Callable[[int], None]]:
    """Gives a function that takes the program's id. Leave the context once it has ended."""
    try:
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _WATCH],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.defpath},
            start_new_session=True,  # out of reach of the terminal's keys
        )
    except OSError:  # there is no shell, and the program can run without this
        yield lambda pid: None
        return

    def tell(line: object) -> None:
        assert shell.stdin is not None
        with suppress(OSError):  # somebody has killed the shell
            shell.stdin.write(f"{line}\n".encode())

    with shell:
        yield tell
        tell("ended")
