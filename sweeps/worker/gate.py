"""The host's side of a script's gate, and the question whether the script can be stopped with its files whole."""

import contextlib
import json
import os
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from sweeps.worker.hooks.gate import WANTED

_SECONDS_OF_QUIET, _SECONDS_TO_BEGIN_SAVING, _SECONDS_TO_NEXT_STEP, _LONGEST_WAIT = 0.5, 0.3, 60, 300


@dataclass
class Call:
    link: socket.socket
    details: dict[str, Any]
    answer: dict[str, Any] = field(default_factory=dict)
    since: float = field(default_factory=time.monotonic)

    @property
    def kind(self) -> str:
        """`step`, `write` or `checkpoint`."""
        return str(self.details["kind"])


class Gate:
    def __init__(self, address: str, pid: int) -> None:
        self._address, self._pid = address, pid
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(address)
        self.listener.listen()
        self.listener.setblocking(False)
        self.call: Call | None = None
        """The script waits until it is answered."""
        self.is_tapped = self.has_called = False
        self._wrote_after, self._background_write = -1, 0.0
        self._stop: tuple[float, int] | None = None

    def accept(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            if self.call is None:
                (link := self.listener.accept()[0]).settimeout(5)
                with link.makefile("rb") as stream:
                    self.call, self.has_called = Call(link, json.loads(stream.readline())), True
                self.is_tapped |= self.call.kind == "step"

    def begins_save(self, values: int) -> bool:
        """Whether the script waits before its first write since a value. It has given so many `values` in all."""
        return bool(self.call and self.call.kind == "write" and not self.is_tapped and values > self._wrote_after)

    def answer(self, values: int, stop: bool) -> None:
        if call := self.call:
            is_held = call.kind != "write" or self.begins_save(values)  # later writes are those of its tidying up
            self._wrote_after = {"write": values, "checkpoint": -1}.get(call.kind, self._wrote_after)
            if call.kind == "write" and call.details["in_background"]:
                self._background_write = time.monotonic()
            with contextlib.suppress(OSError), call.link:
                call.link.sendall(json.dumps(call.answer | {"stop": stop and is_held}).encode() + b"\n")
            self.call = None

    def want_calls(self, wanted: bool) -> None:
        flag = Path(self._address + WANTED)
        flag.touch() if wanted or self._stop else flag.unlink(missing_ok=True)

    def ask_to_stop(self, values: int) -> None:
        self._stop = time.monotonic(), values
        self.want_calls(True)

    def is_safe_to_stop(self, values: int) -> bool:
        """That is at its next step. With no optimizer, it is at its next value, if a save has begun since the last."""
        assert self._stop
        waited, has_gone_on = time.monotonic() - self._stop[0], values > self._stop[1]
        if self.is_tapped:
            is_safe = bool(self.call and self.call.kind == "step") or waited > _SECONDS_TO_NEXT_STEP
        elif self._background_write or (self.call and self.call.details.get("in_background")):
            # a value may come in the middle of such a save, so only a lull tells its end
            is_safe = not self.call and time.monotonic() - self._background_write > _SECONDS_OF_QUIET
        elif self.call:
            is_between_saves = self.begins_save(values) and (has_gone_on or "copied" in self.call.answer)
            is_safe = self.call.kind == "checkpoint" or is_between_saves
        else:
            is_safe = self._wrote_after < values and (has_gone_on or waited > _SECONDS_TO_BEGIN_SAVING)
        is_still = self.call is not None and not self.call.details.get("in_background")
        return waited > _LONGEST_WAIT or (is_safe and (is_still or self._is_quiet()))

    def _is_quiet(self) -> bool:
        """Whether no other thread or program is in the middle of a file."""
        for path in self.open_for_writing():
            with contextlib.suppress(OSError):
                if time.time() - os.stat(path).st_mtime < _SECONDS_OF_QUIET:
                    return False
        return True

    def open_for_writing(self) -> set[Path]:
        found = set()
        with contextlib.suppress(psutil.Error):
            for process in [root := psutil.Process(self._pid), *root.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    found |= {Path(file.path) for file in process.open_files() if getattr(file, "mode", "w") == "w"}
        return found

    def close(self) -> None:
        self.answer(0, stop=True)
        self.listener.close()
