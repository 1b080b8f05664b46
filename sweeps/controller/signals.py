"""Ctrl-C and SIGTERM end a sweep in good order."""

import os
import signal
import threading
from types import FrameType
from typing import Any, Self

from sweeps.errors import Interrupted

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupts:
    """Raises at once until `defer` is called. After that a signal is only noted, and a second one ends the process."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._deferred = False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._handle) for number in _SIGNALS}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def defer(self) -> None:
        self._deferred = True

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received and self._deferred:
            os._exit(128 + number)  # the record is whole at every moment, and Ray's processes end with this one
        self.received = number
        if not self._deferred:
            self._deferred = True
            raise Interrupted(number)
