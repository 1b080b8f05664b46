"""Telling one version of a file from another."""

import ast
import hashlib
import itertools
import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import BinaryIO

TASK = "<task>"
"""Stands among a trial's files for the task's own code, wherever that lies."""
DECLARED = "<depends_on>"
"""Opens the name of an entry of `depends_on`."""
IMPORTED = "<import>"
"""Opens the name of code on a cluster node's PYTHONPATH, where Ray's uploads are. The driver has it on `sys.path`."""
ABSENT = "absent"
LARGEST_HASHED, _LARGEST_HASHED_ELSEWHERE = 256 * 2**20, 2**20
_LARGEST_PARSED, _MOST_ENTRIES = 2**20, 20_000
_NEVER = ("__pycache__", "node_modules")
_FOLDER_MARKS = ("pyvenv.cfg", "conda-meta", "record/format.json")

Versions = dict[str, str]
"""A digest for each path, which is relative to `workdir`."""


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class ChecksumWriter:
    """Passes bytes on to a file, and keeps their `checksum`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._hash, self.flush = file, hashlib.sha256(), file.flush
        self.error: OSError | None = None
        """`torch.save` would raise another in its place."""

    def write(self, data: bytes) -> int:
        self._hash.update(data)
        try:
            return self._file.write(data)
        except OSError as error:
            self.error = error
            raise

    @property
    def checksum(self) -> str:
        return self._hash.hexdigest()[:16]


def file_checksum(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def without_layout(source: bytes) -> str:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)


@lru_cache(1024)
def _code_digest(source: bytes) -> str:
    try:
        return checksum(without_layout(source).encode(errors="replace"))
    except (SyntaxError, ValueError, RecursionError):
        return checksum(source)


def digest_of(path: str, data: bytes) -> str:
    """The same for Python code that differs only in comments, docstrings and layout."""
    return _code_digest(data) if path.endswith(".py") and len(data) < _LARGEST_PARSED else checksum(data)


def listing_digest(names: Iterable[str], is_workdir: bool) -> str:
    """`workdir` itself also holds sweep files, notes and results, which come and go. The canary answers for those."""
    passing = (".py", ".yaml", ".yml", ".md", ".log", ".out", "results") if is_workdir else ()
    counted = (name for name in names if name[0] != "." and not name.endswith(("__pycache__", *passing)))
    return checksum(ascii(sorted(counted)).encode())


def stamp(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class Digests:
    """Of the files as a launch sees them: the pinned ones as they were when it began."""

    def __init__(self, pinned: Mapping[str, bytes], workdir: str) -> None:
        self._pinned, self._workdir = pinned, workdir.rstrip("/") + "/"
        self._known: dict[tuple[object, ...], str] = {}

    def of(self, path: str) -> str:
        return digest_of(path, self._pinned[path]) if path in self._pinned else self.on_disk(path)

    def on_disk(self, path: str) -> str:
        """A path that ends with a slash stands for the names in that folder."""
        try:
            status = os.stat(path)
            if path.endswith("/"):
                if (key := (path, *stamp(status))) not in self._known:
                    self._known[key] = listing_digest(os.listdir(path), path == self._workdir)
                return self._known[key]
            if status.st_size > (LARGEST_HASHED if path.startswith(self._workdir) else _LARGEST_HASHED_ELSEWHERE):
                return f"{status.st_size} bytes at {status.st_mtime:.0f}"
            if (key := (path, *stamp(status))) not in self._known:
                with open(path, "rb") as file:
                    small = status.st_size < _LARGEST_PARSED
                    found = digest_of(path, file.read()) if small else hashlib.file_digest(file, "sha256").hexdigest()
                self._known[key] = found[:16]
            return self._known[key]
        except OSError:
            return ABSENT


def files_under(path: str) -> list[str]:
    """A file itself, or all that a folder holds but hidden files, bytecode and results."""
    found = [path] if os.path.isfile(path) else []
    for parent, folders, names in os.walk(path):
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__pycache__")) and not os.path.exists(f"{parent}/{name}/record/format.json")
        ]
        found += filter(os.path.isfile, (os.path.join(parent, name) for name in names if not name.startswith(".")))
    return sorted(found)


def is_results_or_environment(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{mark}") for mark in _FOLDER_MARKS)


def nearest_files(top: str, most: int = _MOST_ENTRIES) -> Iterator[str]:
    """The nearest files first, so that a folder of data cannot crowd out the code."""
    waiting = deque([top])
    while waiting and most > 0:
        try:
            with os.scandir(waiting.popleft()) as listing:
                entries = [each for each in itertools.islice(listing, _MOST_ENTRIES) if each.name[0] != "."]
        except OSError:
            continue
        most -= min(len(entries), _MOST_ENTRIES // 20)
        for entry in entries:
            if entry.is_file():
                yield entry.path
            elif entry.is_dir(follow_symlinks=False) and entry.name not in _NEVER:
                waiting += [] if is_results_or_environment(entry.path) else [entry.path]
