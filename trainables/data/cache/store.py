"""A node's folder of prepared examples, within a bound. Any trouble with it only means that an example is not there.

A segment is the records of one stretch of one trial, and then their index. It is named STEP.KEY.*, and never changes.
"""

import contextlib
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

_INDEX = np.dtype([("id", "u8"), ("start", "u8"), ("size", "u4"), ("crc", "u4")])
_MOST_SEGMENTS = 32  # of one key: each takes a descriptor in every reader
_TRAILER, _PARTIAL, _LEAST_GROWTH = 12, ".partial", 2**20


def bound_on_this_node(folder: str, wanted: float) -> int:
    """The files are also held in memory, as the system's cache or in a temporary folder that lives there."""
    return int(min(wanted, psutil.virtual_memory().total / 4, shutil.disk_usage(folder).free / 2))


def _lock(descriptor: int, wait: bool = False) -> None:
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


class Table:
    """All the segments of one key."""

    def __init__(self, paths: list[Path]) -> None:
        self._files: list[Any] = []
        self.is_crowded = len(paths) >= _MOST_SEGMENTS
        indexes = []
        for path in paths:
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                file = stack.enter_context(open(path, "rb", buffering=0))
                if (index := _read_index(file.fileno())) is None:
                    _remove(path)
                    continue
                stack.pop_all()
                self._files.append(file)
                indexes.append(index)
        whole = np.concatenate([np.empty(0, _INDEX), *indexes])
        order = np.argsort(whole["id"])
        self._index, self._file_of = whole[order], np.repeat(range(len(indexes)), list(map(len, indexes)))[order]
        self._ids = np.ascontiguousarray(self._index["id"])

    def find(self, ids: Any) -> Any:
        """The places of these examples, or None unless all are stored."""
        if not len(self._ids):
            return None
        places = np.minimum(np.searchsorted(self._ids, ids), len(self._ids) - 1)
        return places if (self._ids[places] == ids).all() else None

    def read(self, ids: Any) -> list[bytes] | None:
        if (places := self.find(ids)) is None:
            return None
        records = []
        for number, (_, start, size, crc) in zip(
            self._file_of[places].tolist(), self._index[places].tolist(), strict=True
        ):
            with contextlib.suppress(OSError):
                if zlib.crc32(record := os.pread(self._files[number].fileno(), size, start)) == crc:
                    records.append(record)
                    continue
            _remove(Path(self._files[number].name))  # so that a later trial can write it anew
            self._ids = self._ids[:0]
            return None
        return records

    def close(self) -> None:
        for each in self._files:
            each.close()


def _read_index(descriptor: int) -> Any:
    end = os.fstat(descriptor).st_size - _TRAILER
    trailer = os.pread(descriptor, _TRAILER, max(end, 0))
    if not 0 < (size := int.from_bytes(trailer[:8], "little")) <= end:
        return None
    data = os.pread(descriptor, size, end - size)
    return np.frombuffer(data, _INDEX) if zlib.crc32(data) == int.from_bytes(trailer[8:], "little") else None


def _remove(path: Path) -> None:
    """Emptied first, or a reader would keep its blocks beyond the bound."""
    with contextlib.suppress(OSError):
        os.truncate(path, 0)
        path.unlink()


class Store:
    def __init__(self, folder: str, most_bytes: float, scope: str = "") -> None:
        """Only trials of the same `scope` share examples."""
        self.folder, self.scope = Path(folder), scope
        self.folder.mkdir(exist_ok=True)
        self._bound = bound_on_this_node(folder, most_bytes)
        self.was_given_to = self.was_taken_from = False

    def before_giving(self) -> None:
        """Called before other trials can see what this one has prepared."""
        self.was_given_to = True

    def table(self, key: str) -> Table:
        return Table([each for each in self.folder.glob(f"*.{key}.*") if each.suffix != _PARTIAL])

    def writer(self, key: str, step: int, part: str) -> "Writer | None":
        """A writer for one part of a table, or None if another trial is writing that part already."""
        with contextlib.suppress(OSError), self._alone():
            return Writer(self, self.folder / f"{step}.{key}.{part}{_PARTIAL}", step)
        return None

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            _lock(descriptor, wait=True)
            yield
        finally:
            os.close(descriptor)

    def grow(self, descriptor: int, size: int, step: int) -> bool:
        """Makes room at the cost of later epochs, since early stopping spends the most on the first."""
        with self._alone():
            sizes = {}
            for path in self.folder.iterdir():
                with contextlib.suppress(OSError):
                    if path.suffix == _PARTIAL and _is_abandoned(path):
                        _remove(path)
                    sizes[path] = path.stat().st_size
            excess = sum(sizes.values()) + size - os.fstat(descriptor).st_size - self._bound
            later = sorted((each for each in sizes if each.suffix != _PARTIAL and _step(each) > step), key=_step)
            if excess > sum(sizes[each] for each in later):
                return False
            while excess > 0:
                _remove(path := later.pop())
                excess -= sizes[path]
            os.ftruncate(descriptor, size)
            return True


def _step(path: Path) -> int:
    return int(first) if (first := path.name.partition(".")[0]).isdigit() else 0


def _is_abandoned(path: Path) -> bool:
    with open(path, "rb") as file, contextlib.suppress(BlockingIOError):
        _lock(file.fileno())
        return True
    return False


class Writer:
    """Nothing that it writes is seen until `publish`."""

    def __init__(self, store: Store, path: Path, step: int) -> None:
        self._store, self._path, self._step = store, path, step
        self._file = open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)  # noqa: SIM115
        try:
            _lock(self._file.fileno())
            self._file.truncate(0)
        except OSError:
            self._file.close()
            raise
        self._entries: list[tuple[int, int, int, int]] = []
        self._end = self._room = 0
        self.is_full = False

    def add(self, ids: Any, records: list[bytes]) -> None:
        data = b"".join(records)
        needed = self._end + len(data) + (len(self._entries) + len(records)) * _INDEX.itemsize + _TRAILER
        try:
            if needed > self._room:
                sizes = (needed + max(_LEAST_GROWTH, needed // 8), needed)
                self._room = next(
                    (each for each in sizes if self._store.grow(self._file.fileno(), each, self._step)), 0
                )
            self.is_full = needed > self._room or os.pwrite(self._file.fileno(), data, self._end) < len(data)
        except OSError:
            self.is_full = True
        for number, record in zip(ids.tolist(), records, strict=True) if not self.is_full else ():
            self._entries.append((number, self._end, len(record), zlib.crc32(record)))
            self._end += len(record)

    def publish(self, key: str, step: int, ids_modulo: int | None = None) -> None:
        index = np.array(self._entries, _INDEX)
        if ids_modulo:
            index["id"] %= ids_modulo
        tail = (data := index.tobytes()) + len(data).to_bytes(8, "little") + zlib.crc32(data).to_bytes(4, "little")
        with contextlib.suppress(OSError):
            if self._entries and os.pwrite(self._file.fileno(), tail, self._end) == len(tail):
                self._file.truncate(self._end + len(tail))
                self._path.rename(self._path.with_name(f"{step}.{key}.{secrets.token_hex(4)}"))
                self._file.close()

    def close(self) -> None:
        if not self._file.closed:
            _remove(self._path)
            self._file.close()
