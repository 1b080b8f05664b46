"""Telling one version of a file from another."""

import ast
import hashlib
import os
import warnings
from collections.abc import Mapping
from functools import lru_cache

TASK = "<task>"
"""Stands among a trial's files for the task's own code, wherever that lies."""
DECLARED = "<depends_on>"
"""Opens the name of an entry of `depends_on`."""
IMPORTED = "<import>"
"""Opens the name of code on a cluster node's PYTHONPATH, where Ray's uploads are. The driver has it on `sys.path`."""
ABSENT = "absent"
LARGEST_HASHED = 256 * 2**20
_LARGEST_PARSED = 2**20

Versions = dict[str, str]
"""A digest for each path, which is relative to `workdir`."""


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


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


def stamp(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class Digests:
    """Of the files as a launch sees them: the pinned ones as they were when it began."""

    def __init__(self, pinned: Mapping[str, bytes]) -> None:
        self._pinned = pinned
        self._known: dict[tuple[object, ...], str] = {}

    def of(self, path: str) -> str:
        return digest_of(path, self._pinned[path]) if path in self._pinned else self.on_disk(path)

    def on_disk(self, path: str) -> str:
        try:
            status = os.stat(path)
            if status.st_size > LARGEST_HASHED:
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
