"""The engine's connection to the driver."""

import contextlib
import os
import queue
import shutil
import threading
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import psutil


class Link:
    """When the driver closes its end, the engine ends at once, wherever Ray is waiting."""

    def __init__(self, channel: Connection, scratch: str) -> None:
        self._channel, self.scratch = channel, scratch
        self.received = queue.SimpleQueue[Any]()

    def read(self) -> Any:
        try:
            return self._channel.recv()
        except (EOFError, OSError):
            self.end()

    def listen(self) -> None:
        def keep_reading() -> None:
            while True:
                self.received.put(self.read())

        threading.Thread(target=keep_reading, daemon=True).start()

    def send(self, message: Any) -> None:
        try:
            self._channel.send(message)
        except OSError:
            self.end()

    def end(self) -> NoReturn:
        """A private Ray keeps nothing, so it need not end in order. A cluster frees all that the job held."""
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
        shutil.rmtree(self.scratch, ignore_errors=True)
        os._exit(0)
