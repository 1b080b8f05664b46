"""Carrying the task's code to the workers.

Ray's `working_dir` is not used: it can be set only once per job, so not under `ray job submit` or in a Ray that the
user has already started. This also pins the code, so that an edit in mid-sweep does not reach later trials.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

LARGEST_FILE = 10 * 2**20
LARGEST_TOTAL = 100 * 2**20
_NEVER = ("__pycache__", "node_modules")
_FOLDER_MARKS = ("pyvenv.cfg", "conda-meta", "record/format.json")  # environments and results folders


@dataclass(frozen=True)
class Shipment:
    task: str
    workdir: str
    code: dict[str, bytes]
    """The task and the modules that it imports, by absolute path."""
    others: dict[str, bytes]
    """The rest of `workdir`, for nodes that cannot see it."""

    @cached_property
    def unpacked(self) -> tuple[str, Path, Path]:
        """The task's name, the folder to import from, and the folder to work in."""
        workdir = Path(self.workdir)
        here = {path: _read(Path(path)) for path in self.code}
        visible = workdir.is_dir() and None not in here.values()
        if visible and here == self.code:
            return self.task, workdir, workdir
        root = Path(tempfile.mkdtemp(prefix="ray-sweeps-code-"))
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        for path, data in (self.others | self.code).items():
            target = root / path.lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)
        copy = root / self.workdir.lstrip("/")
        copy.mkdir(parents=True, exist_ok=True)
        return (f"{root}{self.task}" if os.path.isabs(self.task) else self.task), copy, workdir if visible else copy


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def small_files(workdir: Path) -> tuple[dict[str, bytes], list[str]]:
    """The files of `workdir` that travel, Python files and small ones first, and the names of those too large to."""
    sizes = {path: os.path.getsize(path) for path in _walk(workdir)}
    files, left, total = {}, [], 0
    for path in sorted(sizes, key=lambda path: (not path.endswith(".py"), sizes[path])):
        if sizes[path] > LARGEST_FILE or total + sizes[path] > LARGEST_TOTAL:
            left.append(os.path.relpath(path, workdir))
        elif (data := _read(Path(path))) is not None:
            files[path], total = data, total + len(data)
    return files, left


def _walk(workdir: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(workdir):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and name not in _NEVER
            and not any(os.path.exists(Path(parent, name, mark)) for mark in _FOLDER_MARKS)
        ]
        paths = (os.path.join(parent, name) for name in names if not name.startswith("."))
        yield from filter(os.path.isfile, paths)
