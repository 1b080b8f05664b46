"""The record on disk: a version, and one journal of JSON lines per launch. docs/results.md describes the format."""

import json
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sweeps.errors import InputError
from sweeps.record.storage import Folder

FORMAT_VERSION = 1
RECORD = "record"
FORMAT_FILE = f"{RECORD}/format.json"

Event = dict[str, Any]
_JOURNAL = re.compile(r"launch-(\d+)(?:-(\d+))?\.jsonl")
_PARALLEL_REQUESTS = 16


def has_record(folder: Folder) -> bool:
    """Refuses a record that this release cannot read."""
    data = folder.read(FORMAT_FILE)
    if data is None:
        return False
    try:
        version = int(json.loads(data)["version"])
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder.show(FORMAT_FILE)} is damaged. Restore it from a copy, or choose another folder."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder.shown} has results format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade ray-sweeps. The folder was not changed."
        )
    return True


def read_events(folder: Folder) -> Iterator[tuple[str, Event]]:
    """Each event with its place. A last line without its line end was torn by a crash, and does not count."""
    for name, data in _read_journals(folder):
        for number, line in enumerate(data.split(b"\n")[:-1], 1):
            place = f"{folder.show(name)}:{number}"
            try:
                yield place, json.loads(line)
            except ValueError:
                raise damaged(place) from None


def damaged(place: str) -> InputError:
    return InputError(f"{place}: the record is damaged here. Restore the file from a copy, or start over with --fresh.")


def _read_journals(folder: Folder) -> list[tuple[str, bytes]]:
    while True:
        found = sorted(
            (int(match[1]), int(match[2] or 0), match[0])
            for name in folder.list(RECORD)
            if (match := _JOURNAL.fullmatch(name))
        )
        whole = {launch for launch, part, _ in found if not part}
        names = [f"{RECORD}/{name}" for launch, part, name in found if not part or launch not in whole]
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            contents = [data for data in pool.map(folder.read, names) if data is not None]
        if len(contents) == len(names):  # else a launch has just joined its parts: look again
            return list(zip(names, contents, strict=True))


class Journal:
    """Appends to one launch's journal. An object store cannot append, so each event is an object until `close`."""

    def __init__(self, folder: Folder, launch: int) -> None:
        self._folder, self._stem = folder, f"{RECORD}/launch-{launch:04d}"
        self._parts: list[bytes] = []
        self._descriptor: int | None = None
        if folder.read(FORMAT_FILE) is None:
            folder.write(
                FORMAT_FILE, json.dumps({"format": "ray-sweeps", "version": FORMAT_VERSION}).encode(), durable=True
            )
        if not folder.filesystem:
            with folder.trying("write", f"{self._stem}.jsonl"):
                self._descriptor = os.open(
                    Path(folder.path(f"{self._stem}.jsonl")), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666
                )
        self._length = 0

    def append(self, event: Event, durable: bool = False) -> None:
        line = json.dumps(event, separators=(",", ":"), allow_nan=False).encode() + b"\n"
        if self._descriptor is None:
            self._folder.write(self._part(len(self._parts)), line)
            self._parts.append(line)
            return
        with self._folder.trying("write", f"{self._stem}.jsonl"):
            try:
                written = 0
                while written < len(line):
                    written += os.pwrite(self._descriptor, line[written:], self._length + written)
                if durable:
                    os.fsync(self._descriptor)
            except OSError:
                os.ftruncate(self._descriptor, self._length)  # so that a later line does not join half of this one
                raise
            self._length += len(line)

    def _part(self, index: int) -> str:
        return f"{self._stem}-{index + 1:08d}.jsonl"

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        elif self._parts:
            self._folder.write(f"{self._stem}.jsonl", b"".join(self._parts))
            with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
                list(pool.map(self._folder.delete, map(self._part, range(len(self._parts)))))
