"""The record on disk: a version, and one journal of JSON lines per launch. See docs/reference/record.md."""

import json
import os
import re
import threading
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.errors import InputError, StorageError
from sweeps.record.storage import Folder, sync_folder

FORMAT_VERSION = 4
RECORD = "record"
FORMAT_FILE = f"{RECORD}/format.json"

Event = dict[str, Any]
_JOURNAL = re.compile(r"launch-(\d+)(?:-(\d+))?\.jsonl")
_SEAL = b',"crc":"%08x"}'
_PARALLEL_REQUESTS = 16


class Line(NamedTuple):
    file: str
    number: int
    text: bytes


def format_of(folder: Folder) -> int | None:
    """Refuses a record that this release cannot read."""
    data = folder.read(FORMAT_FILE)
    if data is None:
        return None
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
    return version


def has_record(folder: Folder) -> bool:
    return format_of(folder) is not None


def encode(event: Event) -> bytes:
    body = json.dumps(event, separators=(",", ":"), allow_nan=False).encode()[:-1]
    return body + _SEAL % zlib.crc32(body) + b"\n"


def decode(text: bytes) -> Event:
    """Raises ValueError for a line that is not as it was written. Format 1 has neither `seq` nor `crc`."""
    text = text.rstrip(b"\r")
    event: Event = json.loads(text)
    body = text[: -len(_SEAL % 0)]
    if ("seq" in event or "crc" in event) and text != body + _SEAL % zlib.crc32(body):
        raise ValueError("its checksum does not match")
    return event


def read_lines(folder: Folder) -> Iterator[Line]:
    """A last line without its line end was torn by a crash, and does not count."""
    for name, data in read_journals(folder):
        for number, text in enumerate(data.split(b"\n")[:-1], 1):
            yield Line(name, number, text)


def read_journals(folder: Folder) -> list[tuple[str, bytes]]:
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


class FileJournal:
    """Appends to one launch's journal on a disk."""

    def __init__(self, folder: Folder, stem: str) -> None:
        self._folder, self._name, self._length = folder, f"{stem}.jsonl", 0
        path = Path(folder.path(self._name))
        with folder.trying("write", self._name):
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
            sync_folder(path.parent)

    def append(self, event: Event, durable: bool = False) -> None:
        line = encode(event)

        def write() -> None:
            try:
                written = 0
                while written < len(line):
                    written += os.pwrite(self._descriptor, line[written:], self._length + written)
                if durable:
                    os.fsync(self._descriptor)
            except OSError:
                os.ftruncate(self._descriptor, self._length)  # so that a later line does not join half of this one
                raise

        self._folder.patiently("write", self._name, write)
        self._length += len(line)

    def wait_for(self, seq: int) -> None:
        """A durable event is stored by the time that `append` returns."""

    def close(self) -> None:
        os.close(self._descriptor)


class ObjectJournal:
    """An object store cannot append. A thread puts what has gathered as the next part, and `close` joins them."""

    def __init__(self, folder: Folder, stem: str) -> None:
        self._folder, self._stem = folder, stem
        self._lines: list[bytes] = []
        self._parts: list[str] = []
        self._stored, self._first, self._closing = 0, 0, False
        self._error: StorageError | None = None
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._put_parts, daemon=True)
        self._thread.start()

    def append(self, event: Event, durable: bool = False) -> None:
        with self._changed:
            if self._error:
                raise self._error
            self._first = self._first or event["seq"]
            self._lines.append(encode(event))
            self._changed.notify_all()

    def wait_for(self, seq: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._error or seq < self._first + self._stored)
            if self._error and seq >= self._first + self._stored:
                raise self._error

    def _put_parts(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closing or len(self._lines) > self._stored)
                if not (lines := self._lines[self._stored :]):
                    return
            self._parts.append(f"{self._stem}-{len(self._parts) + 1:08d}.jsonl")
            try:
                self._folder.write(self._parts[-1], b"".join(lines))
            except StorageError as error:
                self._error = error
            with self._changed:
                self._stored += 0 if self._error else len(lines)
                self._changed.notify_all()
                if self._error:
                    return

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        self._folder.write(f"{self._stem}.jsonl", b"".join(self._lines))
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            list(pool.map(self._folder.delete, self._parts))


Journal = FileJournal | ObjectJournal


def open_journal(folder: Folder, launch: int) -> Journal:
    if format_of(folder) != FORMAT_VERSION:
        folder.write(
            FORMAT_FILE, json.dumps({"format": "ray-sweeps", "version": FORMAT_VERSION}).encode(), durable=True
        )
    return (ObjectJournal if folder.remote else FileJournal)(folder, f"{RECORD}/launch-{launch:04d}")
