"""A file of metrics, in CSV or JSON lines, read as it grows."""

import contextlib
import csv
import json
import os
import re
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

from sweeps.worker.metrics.rows import NUMBER, SECONDS_TO_GATHER, Origin, Row, Unreadable, counters_in
from trainables.task.logged import plain_numbers

_CELL = re.compile(rf"\s*(?:tensor\(|np\.float\d+\()?({NUMBER})(?:\)|, (?:device|grad_fn|dtype).*)?\s*", re.IGNORECASE)
_LONGEST_LINE, _LARGEST_JSON, _BYTES_COMPARED = 2**20, 16 * 2**20, 256
_MOST_ROWS_COMPARED = 1000


class TableFile:
    """A file that is written anew, as Lightning does when it adds a column, is read again without its known rows."""

    def __init__(self, path: str, origin: Origin, is_older: bool, metric: str = "") -> None:
        """`is_older` says that the rows which the file holds now are not this trial's."""
        self._path, self._origin, self._metric = path, origin, ""
        self._known = 0
        self._hashes: list[int] = []
        """Those of the first row and of older ones, by which other content is told from the same rows again."""
        self._gathered: Row | None = None
        self._grew = time.monotonic()
        self._rewind()
        for values in self._read(ended=False) if is_older else ():
            if 1 < self._count <= _MOST_ROWS_COMPARED:
                self._hashes.append(_hash(values))
        self._metric = metric  # only now, since a fault in an older row is not this trial's

    def _rewind(self) -> None:
        self._offset = self._line = self._count = 0
        self._ends, self._header, self._delimiter = b"", list[str](), ","

    def rows(self, ended: bool, is_waiting: bool = False) -> Iterator[tuple[float, Row]]:
        """Rows of one step that give different metrics are joined, since Lightning writes one for each hook."""
        for values in self._read(ended):
            row, last, self._grew = Row(self._origin, values, f"line {self._line}"), self._gathered, time.monotonic()
            counters = counters_in(values)
            if (
                last
                and counters
                and counters == counters_in(last.values)
                and last.values.keys() & values == {*counters}
            ):
                last.values.update(values)
                continue
            self._gathered = row
            if last:
                yield 0, last
        waits = self._gathered and counters_in(self._gathered.values) and not (ended or is_waiting)
        if self._gathered and not (waits and time.monotonic() - self._grew < SECONDS_TO_GATHER):
            yield 0, self._gathered
            self._gathered = None

    def _read(self, ended: bool) -> Iterator[dict[str, float]]:
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            if self._ends != self._ends_of(file):
                self._rewind()
            for values in self._parse(file, ended):
                if self._count < len(self._hashes) and self._hashes[self._count] != _hash(values):
                    self._hashes, self._known = self._hashes[: self._count], self._count
                self._hashes = self._hashes or [_hash(values)]
                self._count += 1
                if self._count > self._known:
                    self._known = self._count
                    yield values
            self._ends = self._ends_of(file)

    def _ends_of(self, file: BinaryIO) -> bytes:
        """The first and the last bytes of what has been read."""
        size = min(self._offset, _BYTES_COMPARED)
        return b"".join(os.pread(file.fileno(), size, start) for start in (0, self._offset - size))

    def _parse(self, file: BinaryIO, ended: bool) -> Iterator[dict[str, float]]:
        file.seek(self._offset)
        while line := file.readline(_LONGEST_LINE):
            if bare := re.search(rb"\r(?=[^\r\n])", line):  # a line end of its own
                line = line[: bare.start()] + b"\n"
                file.seek(self._offset + len(line))
            if self._offset == 0 and (line.startswith(b"[") or line.strip() == b"{"):
                yield from _whole_json(line + file.read(_LARGEST_JSON)) if ended else ()
                return
            while (
                self._header
                and line.count(b'"') % 2
                and len(line) < _LONGEST_LINE
                and (more := file.readline(_LONGEST_LINE))
            ):
                line += more  # a quoted cell may hold a line end
            is_whole = line.endswith(b"\n") and not (self._header and line.count(b'"') % 2)
            if not (is_whole or ended or len(line) >= _LONGEST_LINE):
                return
            self._offset, self._line = self._offset + len(line), self._line + line.count(b"\n", 0, -1) + 1
            if len(line) < _LONGEST_LINE and (
                values := self._values(line.decode("utf-8-sig", "replace").strip("\r\n"), is_whole)
            ):
                yield values

    def _values(self, line: str, is_whole: bool) -> dict[str, float]:
        if line.lstrip().startswith("{"):
            with contextlib.suppress(ValueError, RecursionError, OverflowError):
                return plain_numbers(json.loads(line))
            return {}
        if self._count == 0 and (len(self._header) < 2 or not self._has_metric(self._header)):
            self._delimiter = max(self._delimiter + ",\t;", key=line.count)
        try:
            cells = next(csv.reader([line], delimiter=self._delimiter), [])
        except csv.Error:
            return {}
        numbers = [_CELL.fullmatch(_with_point(cell) if self._delimiter == ";" else cell) for cell in cells]
        names = [cell.strip() for cell in cells]
        if not any(numbers) and (self._is_header(names) or not self._count):  # a title may come before the header
            self._header = names if self._is_header(names) or not self._has_metric(self._header) else self._header
            if self._header is names or not self._has_metric(self._header):
                return {}
        if not is_whole and len(cells) < len(self._header):  # the script ended in the middle of it
            return {}
        values = {}
        for name, text, number in zip(self._header, names, numbers, strict=False):
            name = self._metric if self._metric not in self._header and self._has_metric([name]) else name
            if name and number:
                values[name] = float(number[1].replace(",", ""))
            elif name and name == self._metric and re.search(r"\d", text):
                raise Unreadable(
                    f"wrote {text[:40]!r} as `{name}` in {self._origin.run}, line {self._line}, and that is no number. "
                    "Have it write numbers such as 1250.75."
                )
        return values

    def _has_metric(self, names: list[str]) -> bool:
        return bool(self._metric) and self._metric.casefold() in map(str.casefold, names)

    def _is_header(self, names: list[str]) -> bool:
        return self._has_metric(names) or not set(filter(None, names)).isdisjoint(self._header)


def _with_point(cell: str) -> str:
    """Beside semicolons, a comma is the decimal mark, and points before it group the digits."""
    return cell.replace(".", "").replace(",", ".") if re.search(r",\d+\s*$", cell) else cell


def _hash(values: dict[str, float]) -> int:
    return hash(repr(sorted(values.items())))


def _whole_json(data: bytes) -> list[dict[str, float]]:
    """A file that is one JSON value can be read only once it is whole. A Trainer's state lists its rows."""
    try:
        parsed: Any = json.loads(data)
        entries = parsed if isinstance(parsed, list) else parsed.get("log_history", [parsed])
        return [plain_numbers(entry) for entry in entries if isinstance(entry, dict)]
    except (ValueError, RecursionError, OverflowError):
        return []
