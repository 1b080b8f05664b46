"""Noting the files that a process opens, and serving it the launch's version of those that have been edited."""

from __future__ import annotations

import builtins
import collections
import contextlib
import functools
import importlib.machinery
import importlib.util
import io
import json
import marshal
import os
import re
import sys
import sysconfig
import time
from typing import Any

from .noting import NOTES, SWEEPS_FOLDER, TRAINABLES_FOLDER, TRIAL, append, is_muted, note

CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
MOST_FILES = 1000
LINKED = "SWEEPS_LINKED"
"""Under `cwd: trial`, the trial's folder, which holds links to the files of `workdir`."""
_METRICS_FILE = re.compile(r"tfevents|\.(csv|tsv|jsonl|ndjson|json|txt|log)$")
_WEIGHTS_FILE = re.compile(
    r"\.(pt|pth|ckpt|safetensors)(\.tar)?$|(ckpt|checkpoint|weights|(best|last|latest)[._-]|model\.)[^/]*$"
)
_INSTALLED = tuple(
    f"{spelling}/"
    for folder in (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), SWEEPS_FOLDER, TRAINABLES_FOLDER)
    for spelling in {folder, os.path.realpath(folder)}
)
_WRITING = os.O_WRONLY | os.O_RDWR
_open = open


def is_installed(path: str) -> bool:
    return path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path


def may_hold_weights(path: str) -> bool:
    return bool(_WEIGHTS_FILE.search(path)) and not path.endswith((".py", ".lock", ".log", ".csv", ".yaml", ".yml"))


def _linked(file: Any) -> str | None:
    """The file's path, if it lies in a trial's folder of links."""
    with contextlib.suppress(TypeError, KeyError, OSError):
        if (path := os.path.abspath(os.fsdecode(file))).startswith(os.environ[LINKED] + "/"):
            return path
    return None


class Watch:
    """The files that count are those under `workdir`, and Python code wherever it lies unless it is installed."""

    def __init__(self, scratch: str) -> None:
        self.scratch = scratch
        with _open(f"{scratch}/pinned", "rb") as file:
            self.workdir, self.pinned = marshal.load(file)
        self._noted: set[tuple[str, str]] = set()
        self._counts: dict[tuple[str, bool], int] = collections.Counter()
        self._folder = functools.lru_cache(4096)(self._place_of)

    def _place_of(self, folder: str) -> tuple[str, bool] | None:
        """Its name as `workdir` has it, and whether all its files count or only the code. None if none does."""
        inside = self.workdir.rstrip("/") + "/"
        if not f"{folder}/".startswith(inside):
            folder = os.path.realpath(folder)
        if is_installed(f"{folder}/") or folder.endswith("__pycache__"):
            return None
        if not f"{folder}/".startswith(inside):
            return None if folder.startswith(self.scratch) and "/copy/" not in folder else (folder, False)
        parent = folder
        while len(parent) >= len(inside):
            marked = any(os.path.exists(f"{parent}/{mark}") for mark in ("record/format.json", "pyvenv.cfg"))
            if marked or parent == self.scratch:
                return None
            if os.path.basename(parent).startswith("."):
                return folder, False
            parent = os.path.dirname(parent)
        return folder, True

    def counted(self, file: Any) -> str | None:
        if not isinstance(file, (str, bytes, os.PathLike)):  # noqa: UP038, RUF100
            return None
        try:
            path = os.path.realpath(file) if _linked(file) else os.path.abspath(file)
            folder, name = os.path.split(os.fsdecode(path))
            place = self._folder(folder)
        except (OSError, ValueError):
            return None
        return os.path.join(place[0], name) if place and (place[1] or name.endswith(".py")) else None

    def _is_news(self, kind: str, path: str) -> bool:
        if (kind, path) in self._noted or ("written", path) in self._noted:
            return False
        if not path.endswith(".py"):
            group = kind, path.endswith(CONFIG_SUFFIXES)  # so that a dataset's files do not crowd out a config
            self._counts[group] += 1
            if self._counts[group] > MOST_FILES:
                if self._counts[group] == MOST_FILES + 1 and kind == "read":
                    note("many")
                return False
        self._noted.add((kind, path))
        return True

    def wrote(self, file: Any, keeps_content: bool = False) -> None:
        """The node's ledger gets every write of what may be weights, since another trial may read them back."""
        before = self.counted(file)
        begins_anew = before is not None and not keeps_content and ("read", before) not in self._noted
        if (link := _linked(file)) and os.path.islink(link):
            self._make_own(link, keeps_content)
        name = os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else ""  # noqa: UP038, RUF100
        if _METRICS_FILE.search(name) and self._is_news("metrics_file", path := os.path.abspath(name)):
            note("metrics_file", path, not is_muted(), begins_anew)
        if (counted := self.counted(file)) and (self._is_news("written", counted) or may_hold_weights(counted)):
            append(f"{self.scratch}/written", [counted, os.environ.get(TRIAL), time.time()])
            note("written", counted)

    def _make_own(self, link: str, keeps_content: bool) -> None:
        """Writing through the link would change the user's file."""
        import shutil

        target = os.path.realpath(link)
        if ("read", target) in self._noted and may_hold_weights(target):
            note("replaced", target)
        os.unlink(link)
        if keeps_content and os.path.isfile(target):
            with _open(target, "rb") as source, _open(link, "wb") as copy:
                shutil.copyfileobj(source, copy)

    def opened(self, file: Any) -> None:
        """For reading and writing both, as `np.memmap` opens by default. The host sees whether it then changes."""
        if (path := self.counted(file)) and self._is_news("opened", path):
            note("opened", path)

    def read(self, file: Any) -> None:
        if (path := self.counted(file)) is None:
            return
        if (is_news := self._is_news("read", path)) or may_hold_weights(path):
            note("used", path, time.time())
        if is_news:
            try:
                status = os.stat(path)
            except OSError:
                note("read", path, None)
                return
            if os.path.isfile(path) and not self._made_unseen(path):
                note("read", path, [status.st_size, status.st_mtime_ns, status.st_ctime_ns])

    def _made_unseen(self, path: str) -> bool:
        """Whether the trial itself may have written it: in another program or, unless it is text, in C code."""
        since = ".spawned" if path.endswith((".py", *CONFIG_SUFFIXES)) else ".began"
        try:
            return os.stat(path).st_ctime_ns >= os.stat(os.environ[NOTES] + since).st_mtime_ns
        except (OSError, KeyError):
            return False

    def edited(self, file: Any) -> bytes | None:
        """The launch's version of a file that is about to be read, if the user has changed it since."""
        path = self.counted(file)
        if path is None or path not in self.pinned or ("written", path) in self._noted:
            return None
        first = ("read", path) not in self._noted
        self._noted.add(("read", path))
        try:
            with _open(path, "rb") as now:
                same = now.read() == self.pinned[path]
        except OSError:
            same = False
        if not same:
            with _open(f"{self.scratch}/written", "rb") as written:
                if any(line.startswith(f"[{json.dumps(path)},".encode()) for line in written) or self._made_unseen(
                    path
                ):
                    return None
        if first:
            note("pinned", path)
        return None if same else self.pinned[path]

    def copy_of(self, file: Any, data: bytes) -> str:
        folder = f"{self.scratch}/versions/{os.getpid()}-{abs(hash(data))}"
        os.makedirs(folder, exist_ok=True)
        with _open(path := f"{folder}/{os.path.basename(os.fsdecode(file))}", "wb") as copy:
            copy.write(data)
        return path


watch: Watch | None = None


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or watch is None:
        return
    if event == "open" and arguments[2] & (_WRITING | os.O_CREAT | os.O_TRUNC) == os.O_RDWR:
        watch.opened(arguments[0])
    elif event == "open" and arguments[2] & _WRITING:
        watch.wrote(arguments[0], keeps_content=not arguments[2] & os.O_TRUNC)
    elif event == "open":
        watch.read(arguments[0])
    elif event == "os.rename":
        watch.wrote(arguments[1])
    elif event == "cpython.run_file":
        watch.read(arguments[0])
    else:  # another program, which may be a script of `workdir` in any language
        given = arguments[0] if event == "os.system" else arguments[1]
        command = [given] if isinstance(given, (str, bytes, os.PathLike)) else list(given)  # noqa: UP038, RUF100
        note_scripts(command)
        if command and not os.path.basename(os.fsdecode(command[0])).startswith("python"):
            with contextlib.suppress(OSError, KeyError):
                _open(os.environ[NOTES] + ".spawned", "x").close()


_EVENTS = frozenset(
    ("open", "os.rename", "cpython.run_file", "subprocess.Popen", "os.system", "os.posix_spawn", "os.exec")
)


def note_scripts(command: Any) -> None:
    """A Python script notes itself. Of the others, only the command line tells."""
    for word in (part for each in command for part in os.fsdecode(each).split()):
        if watch and word.endswith((".py", ".sh", ".bash", ".R", ".jl", ".js", ".pl")) and os.path.isfile(word):
            watch.read(word)


class _PinnedOpen:
    """Replaces `open`. It is not a function, since a function that a class holds would bind as a method."""

    def __init__(self) -> None:
        functools.update_wrapper(self, _open)
        self.__module__ = "builtins"

    def __call__(self, file: Any, mode: str = "r", *arguments: Any, **named: Any) -> Any:
        if watch and mode in ("r", "rb", "rt") and (data := watch.edited(file)) is not None:
            file = watch.copy_of(file, data)
        return _open(file, mode, *arguments, **named)

    def __reduce__(self) -> str:
        return "open"


def _pin_imports() -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def pinned_code(self: Any, name: str) -> Any:
        if watch is None or watch.counted(self.path) is None:
            return get_code(self, name)
        source = watch.edited(self.path)
        watch.read(self.path)
        if source is None and not _bytecode_may_be_stale(self.path):
            return get_code(self, name)
        return self.source_to_code(self.get_data(self.path) if source is None else source, self.path)

    loader.get_code = pinned_code


def _bytecode_may_be_stale(path: str) -> bool:
    """Python misses an edit that keeps a file's size and falls in the same second."""
    try:
        return os.stat(importlib.util.cache_from_source(path)).st_mtime < os.stat(path).st_ctime + 2
    except OSError:
        return False


def install() -> None:
    sys.addaudithook(_audit)
    builtins.open = io.open = _PinnedOpen()
    _pin_imports()
