"""Run a program so that, to the shell and the terminal, this process seems to be that program."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from queue import SimpleQueue

from toolmend.launch.errors import LaunchError
from toolmend.launch.orphans import orphan_guard

# A key sends these to the whole foreground group, so the program has them already.
_FROM_KEYS = {signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP}
_PASSED_ON = {*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


@contextmanager
def signals_blocked() -> Iterator[None]:
    """A thread that starts within this keeps the block, and so leaves the signals to `run`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def run(path: str, command: list[str], environment: Mapping[str, str]) -> int:
    """Gives the exit code as a shell would. Call it with signals blocked. Raises LaunchError."""
    # Some systems discard a blocked signal whose action is to ignore it.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    with orphan_guard() as guard:
        try:
            child = os.posix_spawn(
                path, command, environment, setsigmask=(), setsigdef=_IGNORED_BY_PYTHON
            )
        except OSError as error:
            raise LaunchError(f"cannot start {path}: {error.strerror}") from error
        guard(child)
        code = os.waitstatus_to_exitcode(_follow(child))
    # A late signal, such as a second Ctrl-C, must not replace the exit code.
    for late in _PASSED_ON:
        signal.signal(late, signal.SIG_IGN)
    return code if code >= 0 else 128 - code


def _follow(child: int) -> int:
    """Passes signals on until it ends, and gives its status."""
    changes: SimpleQueue[int] = SimpleQueue()
    watched = (child, changes, threading.get_ident())
    threading.Thread(target=_report_changes, args=watched, daemon=True).start()
    while True:
        number, from_terminal = _next_signal()
        if number != signal.SIGCHLD and not (from_terminal and number in _FROM_KEYS):
            _send(child, number)
        while not changes.empty():
            if not os.WIFSTOPPED(status := changes.get()):
                return status
            # The shell takes the terminal back only once this process stops too.
            os.kill(os.getpid(), signal.SIGSTOP)
            _send(child, signal.SIGCONT)


def _report_changes(child: int, changes: SimpleQueue[int], thread: int) -> None:
    """The system's own SIGCHLD can go to any thread that has not blocked it. This one cannot."""
    while True:
        _, status = os.waitpid(child, os.WUNTRACED)
        changes.put(status)
        signal.pthread_kill(thread, signal.SIGCHLD)
        if not os.WIFSTOPPED(status):
            return


def _send(child: int, number: int) -> None:
    with suppress(ProcessLookupError):  # it has just ended
        os.kill(child, number)


def _next_signal() -> tuple[int, bool]:
    if sys.platform == "darwin":  # which does not say who sent it
        return signal.sigwait(_AWAITED), _is_in_foreground()
    received = signal.sigwaitinfo(_AWAITED)
    return received.si_signo, received.si_code > 0  # kill() gives 0 or less


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
