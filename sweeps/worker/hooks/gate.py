"""The one blocking call of a script to its host. While it waits, the host reads all that the script has given so far,
may copy its checkpoint, and says whether it goes on."""

from __future__ import annotations

import contextlib
import gc
import io
import json
import os
import socket
import sys
import threading
import weakref
from typing import Any

from .noting import flush_streams, is_muted

GATE = "SWEEPS_GATE"
"""The host's socket. While a file of this name with WANTED after it exists, the script calls at every chance."""
WANTED, RESUMES = ".wanted", "SWEEPS_RESUMES"
_STOPPED = 143
_writers: weakref.WeakSet[Any] = weakref.WeakSet()
has_new_writers, script_pid = False, 0


def is_open() -> bool:
    return GATE in os.environ and not is_muted()


def is_in_background() -> bool:
    return threading.current_thread() is not threading.main_thread() or os.getpid() != script_pid


def call(kind: str, **details: Any) -> dict[str, Any]:
    flush_streams()
    if RESUMES in os.environ and not is_in_background():  # a writer's own thread would hang, and a fork would repeat
        _flush_writers()
    answer: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as link:  # the host may be gone
        link.connect(os.environ[GATE])
        link.sendall(json.dumps({"kind": kind, **details}).encode() + b"\n")
        with link.makefile("rb") as stream:
            answer = json.loads(stream.readline())
    if answer.get("stop"):
        sys.exit(_STOPPED)
    return answer


def _flush_writers() -> None:
    """A checkpoint's place in the curve is known only if every value before it has reached its file."""
    global has_new_writers
    if has_new_writers:
        has_new_writers = False
        for each in gc.get_objects():
            if type(each) is io.TextIOWrapper or type(each).__name__ == "EventFileWriter":
                _writers.add(each)
    for writer in list(_writers):
        with contextlib.suppress(Exception):  # it is closed, or only reads
            writer.flush()
