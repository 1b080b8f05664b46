"""The log file that takes all of Ray's own output."""

import contextlib
import io
import logging
import sys
import tempfile
from collections.abc import Iterator
from typing import IO

from sweeps.errors import StorageError
from sweeps.record.folder import Recorder


@contextlib.contextmanager
def ray_log(recorder: Recorder) -> Iterator[IO[str]]:
    """Standard error and standard output go to a file, and the display keeps the terminal."""
    folder, name = recorder.folder, f"logs/launch-{recorder.launch:04d}.log"
    log: IO[str]
    terminal = sys.stderr
    with contextlib.ExitStack() as stack:
        if folder.filesystem:
            log = stack.enter_context(tempfile.NamedTemporaryFile("w+", buffering=1, errors="replace"))
            stack.callback(_upload, log, recorder, name)
        else:
            folder.write(name, b"")
            file = stack.enter_context(open(folder.path(name), "ab", buffering=0))
            log = stack.enter_context(_ForgivingLog(file, errors="replace", write_through=True))
        stack.enter_context(contextlib.redirect_stdout(log))
        stack.enter_context(contextlib.redirect_stderr(log))
        for handler in _terminal_handlers(terminal):
            stack.callback(handler.setStream, handler.setStream(log))
        yield log


def _terminal_handlers(terminal: IO[str]) -> list[logging.StreamHandler]:
    """Ray's handlers hold on to the standard error that they were made with."""
    loggers = [logging.getLogger(name) for name in list(logging.root.manager.loggerDict) if name.split(".")[0] == "ray"]
    handlers = (handler for logger in loggers for handler in logger.handlers)
    return [each for each in handlers if isinstance(each, logging.StreamHandler) and each.stream is terminal]


class _ForgivingLog(io.TextIOWrapper):
    """A full disk is reported by the record, not from the middle of Ray's logging."""

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError, ValueError):
            super().write(text)
        return len(text)


def _upload(log: IO[str], recorder: Recorder, name: str) -> None:
    log.seek(0)
    with contextlib.suppress(StorageError):
        recorder.folder.write(name, log.read().encode())
