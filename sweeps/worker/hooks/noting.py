"""Notes are JSON lines in the file that NOTES names, which the host reads."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import runpy
import sys
from collections.abc import Callable
from typing import Any

NOTES, SCRATCH, TRAINABLES = "SWEEPS_NOTES", "SWEEPS_SCRATCH", "SWEEPS_TRAINABLES"
SCRIPT, TRIAL, MUTED = "SWEEPS_SCRIPT", "SWEEPS_TRIAL", "SWEEPS_MUTED"
STREAMS = "SWEEPS_STREAMS"  # the inodes of the pipes that the host reads metrics from
SWEEPS_FOLDER = os.path.abspath(f"{__file__}/../../..")
# On a cluster's node the two are not side by side: Ray puts each package in a folder of its own.
TRAINABLES_FOLDER = os.environ.get(TRAINABLES) or os.path.abspath(f"{SWEEPS_FOLDER}/../trainables")
_open = open


def append(path: str, entry: Any) -> None:
    try:
        with _open(path, "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")
    except FileNotFoundError:  # the launch is over
        pass


def note(*entry: Any) -> None:
    if NOTES in os.environ:
        append(os.environ[NOTES], entry)


@functools.lru_cache(None)
def _number_reader() -> Callable[[Any], dict[str, float]]:
    return runpy.run_path(f"{TRAINABLES_FOLDER}/task/logged.py")["plain_numbers"]


def numbers_to_note(logged: Any) -> dict[str, float] | None:
    """None where no metric counts."""
    return _number_reader()(logged) if NOTES in os.environ and not is_muted() else None


def is_muted() -> bool:
    """Whether this is not rank 0, or is in Lightning's sanity check."""
    return MUTED in os.environ or os.environ.get("RANK", "0") != "0"


def mute() -> Callable[[], None]:
    """Has this process's metrics ignored. What it prints goes to the trial's log by a file that no metric is read from.
    Gives the function that undoes this."""
    os.environ[MUTED], moved = "1", {}
    flush_streams()
    for descriptor in (1, 2):
        with contextlib.suppress(OSError, KeyError):
            if str(os.fstat(descriptor).st_ino) in os.environ[STREAMS].split():  # else the user has redirected it
                with _open(f"{os.environ[NOTES]}.muted", "ab") as file:
                    moved[descriptor] = os.dup(descriptor)
                    os.dup2(file.fileno(), descriptor)

    def undo() -> None:
        flush_streams()
        os.environ.pop(MUTED, None)
        for descriptor, before in moved.items():
            os.dup2(before, descriptor)
            os.close(before)

    return undo


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def before(owner: Any, name: str, first: Callable[..., None]) -> None:
    """Has `first` called with the arguments of every call of a function."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def both(*arguments: Any, **named: Any) -> Any:
        first(*arguments, **named)
        return original(*arguments, **named)

    setattr(owner, name, both)


def note_imports() -> None:
    """Each installed module of the top level, with the folder that it is installed in."""
    files = {
        name: vars(module).get("__file__")
        for name, module in list(sys.modules.items())
        if "." not in name and hasattr(module, "__dict__")
    }
    folders = {
        name: file.partition(f"-packages/{name}")[0]
        for name, file in files.items()
        if isinstance(file, str) and f"-packages/{name}" in file
    }
    note("imported", {name: f"{folder}-packages" for name, folder in folders.items()})
