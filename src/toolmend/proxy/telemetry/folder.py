"""A folder of private files with a limit on its size, for captures and for traces."""

import contextvars
import logging
import os
import tempfile
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from toolmend.proxy.settings import StartError
from toolmend.proxy.telemetry.logs import log, log_fault

_MOST_WAITING = 64
_TOO_LARGE = "it is larger than --capture-limit"


class BoundedFolder:
    """Writes on a thread of its own, so that a slow or full disk cannot touch a request."""

    def __init__(self, folder: Path, kind: str, pattern: str, limit: int) -> None:
        """`kind` begins each name, and only files that match `pattern` go. Raises StartError."""
        self._folder, self._kind, self._limit = folder, kind, limit
        self._suffix = Path(pattern).suffix
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            found = sorted(folder.glob(pattern))
            self._files = deque((path, path.stat().st_size) for path in found)
        except OSError as error:
            raise StartError(f"cannot write {kind}s to {folder}: {error.strerror}") from error
        self._size = sum(size for _, size in self._files)
        self._waiting: deque[tuple[Future[None], int]] = deque()  # each with its size in memory
        self._writer = ThreadPoolExecutor(1, f"toolmend-{kind}")

    def path_for(self, seconds: float, name: str) -> Path:
        """Names sort by their time, which is given since the epoch."""
        time = f"{datetime.fromtimestamp(seconds, UTC):%Y%m%dT%H%M%S.%fZ}"
        return self._folder / f"{self._kind}-{time}-{name}{self._suffix}"

    def save(self, path: Path, content: Callable[[], bytes], size: int = 0) -> Future[None] | None:
        """`content` runs on the thread, and holds `size` bytes until then. None if dropped."""
        while self._waiting and self._waiting[0][0].done():
            self._waiting.popleft()
        total = size + sum(size for _, size in self._waiting)
        if len(self._waiting) >= _MOST_WAITING or total > self._limit:
            self._drop(_TOO_LARGE if size > self._limit else "the disk is too slow")
            return None
        context = contextvars.copy_context()  # which has the turn's id, for the log
        saving = self._writer.submit(context.run, self._save, path, content)
        self._waiting.append((saving, size))
        return saving

    def close(self) -> None:
        self._writer.shutdown()

    def _drop(self, cause: str | None) -> None:
        log(f"{self._kind}-dropped", logging.WARNING, cause=cause)

    def _save(self, path: Path, content: Callable[[], bytes]) -> None:
        try:
            self._write(path, content())
        except OSError as error:
            self._drop(error.strerror)
        except Exception as error:
            log_fault(f"{self._kind}-dropped", error)

    def _write(self, path: Path, data: bytes) -> None:
        if len(data) > self._limit:
            self._drop(_TOO_LARGE)
            return
        while self._size + len(data) > self._limit:
            oldest, size = self._files.popleft()
            self._size -= size
            oldest.unlink(missing_ok=True)
        handle, temporary = tempfile.mkstemp(dir=self._folder, prefix=".partial-")  # mode 0600
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(handle)
            os.replace(temporary, path)
        except OSError:
            with suppress(OSError):
                os.unlink(temporary)
            raise
        self._files.append((path, len(data)))
        self._size += len(data)
