"""Run a program so that, to the shell and the terminal, this process seems to be that program."""

import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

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
    """Gives the exit code as a shell would. Call it with signals blocked. Raises OSError."""
    # Some systems discard a blocked signal whose action is to ignore it.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    child = os.posix_spawn(path, command, environment, setsigmask=(), setsigdef=_IGNORED_BY_PYTHON)
    while True:
        number, from_terminal = _next_signal()
        if number != signal.SIGCHLD:
            if not (from_terminal and number in _FROM_KEYS):
                os.kill(child, number)
            continue
        changed, status = os.waitpid(child, os.WNOHANG | os.WUNTRACED)
        if changed and os.WIFSTOPPED(status):
            # The shell takes the terminal back only once this process stops too.
            os.kill(os.getpid(), signal.SIGSTOP)
            os.kill(child, signal.SIGCONT)
        elif changed:
            # A late signal, such as a second Ctrl-C, must not replace the exit code.
            for late in _PASSED_ON:
                signal.signal(late, signal.SIG_IGN)
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _next_signal() -> tuple[int, bool]:
    if sys.platform == "darwin":  # which does not say who sent it
        return signal.sigwait(_AWAITED), _is_in_foreground()
    received = signal.sigwaitinfo(_AWAITED)
    return received.si_signo, received.si_code > 0  # kill() gives 0 or less


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
