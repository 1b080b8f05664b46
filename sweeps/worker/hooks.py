"""What every Python process of a trial does beside its own work: it notes the files that it opens and what it logs to
wandb, keeps to the launch's version of the code, and joins the sweep's Ray.

Notes are JSON lines in the file that NOTES names, which the host reads. site/sitecustomize.py loads this file into the
interpreters that a trial starts, so it imports only the standard library.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.machinery
import importlib.util
import io
import json
import marshal
import os
import runpy
import sys
import sysconfig
from collections.abc import Callable, Mapping
from typing import Any

NOTES, SCRATCH, RAY, SCRIPT = "SWEEPS_NOTES", "SWEEPS_SCRATCH", "SWEEPS_RAY_ADDRESS", "SWEEPS_SCRIPT"
CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
MOST_FILES = 1000
_OURS = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_INSTALLED = (
    *{sysconfig.get_path(name) + "/" for name in ("stdlib", "platstdlib")},
    f"{_OURS}/sweeps/",
    f"{_OURS}/trainables/",
)
_WRITING = os.O_WRONLY | os.O_RDWR
_open = open


def is_installed(path: str) -> bool:
    return path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path


def append(path: str, entry: Any) -> None:
    try:
        with _open(path, "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")
    except FileNotFoundError:  # the launch is over
        pass


def note(*entry: Any) -> None:
    if NOTES in os.environ:
        append(os.environ[NOTES], entry)


def log(metrics: Mapping[str, Any]) -> None:
    """Gives the sweep that runs this script some metrics, as `wandb.log` would take them. Outside one, does nothing."""
    _note_metrics("sweeps.log", metrics)


@functools.lru_cache(None)
def _number_reader() -> Callable[[Any], dict[str, float]]:
    return runpy.run_path(f"{_OURS}/trainables/logged.py")["plain_numbers"]


def _note_metrics(source: str, logged: Any) -> None:
    if NOTES in os.environ and os.environ.get("RANK", "0") == "0" and (metrics := _number_reader()(logged)):
        note("metrics", source, metrics)


class Watch:
    """The files that count are those under `workdir`, and Python code wherever it lies unless it is installed."""

    def __init__(self, scratch: str) -> None:
        self.scratch = scratch
        with _open(f"{scratch}/pinned", "rb") as file:
            self.workdir, self.pinned = marshal.load(file)
        self._noted: set[tuple[str, str]] = set()
        self._counts = {"read": 0, "written": 0}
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
            folder, name = os.path.split(os.path.abspath(os.fsdecode(file)))
            place = self._folder(folder)
        except (OSError, ValueError):
            return None
        return os.path.join(place[0], name) if place and (place[1] or name.endswith(".py")) else None

    def _is_news(self, kind: str, path: str) -> bool:
        if (kind, path) in self._noted or ("written", path) in self._noted:
            return False
        if not path.endswith((".py", *CONFIG_SUFFIXES)):
            self._counts[kind] += 1
            if self._counts[kind] > MOST_FILES:
                if self._counts[kind] == MOST_FILES + 1 and kind == "read":
                    note("many")
                return False
        self._noted.add((kind, path))
        return True

    def wrote(self, file: Any) -> None:
        if (path := self.counted(file)) and self._is_news("written", path):
            append(f"{self.scratch}/written", path)
            note("written", path)

    def read(self, file: Any) -> None:
        if (path := self.counted(file)) and self._is_news("read", path):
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
                if json.dumps(path).encode() + b"\n" in written or self._made_unseen(path):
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
    if event == "open":
        (watch.wrote if arguments[2] & _WRITING else watch.read)(arguments[0])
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


@functools.wraps(_open)
def _pinned_open(file: Any, mode: str = "r", *arguments: Any, **named: Any) -> Any:
    if watch and mode in ("r", "rb", "rt") and (data := watch.edited(file)) is not None:
        file = watch.copy_of(file, data)
    return _open(file, mode, *arguments, **named)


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


class _AfterImport:
    """A finder that finds nothing itself, and runs a function once a module has been imported."""

    def __init__(self, name: str, then: Callable[[Any], None]) -> None:
        self._name, self._then, self._looking = name, then, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self._looking:
            return None
        self._looking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._looking = False
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):  # which serves this module alone
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                spec.loader.exec_module = execute
                execute(module)
                self._then(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def after_import(name: str, then: Callable[[Any], None]) -> None:
    if name in sys.modules:
        then(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, then))


def _before(owner: Any, name: str, first: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def both(*arguments: Any, **named: Any) -> Any:
        first(*arguments, **named)
        return original(*arguments, **named)

    setattr(owner, name, both)


def _join_sweeps_ray(ray: Any) -> None:
    init = ray.init

    def join(*_: Any, **__: Any) -> Any:
        if RAY not in os.environ:
            raise RuntimeError("the task calls Ray where the sweep has none: at its import, or in a dry run")
        return init(os.environ[RAY], ignore_reinit_error=True, log_to_driver=False)

    ray.init = join


def _note_saves(torch: Any) -> None:
    """torch.save writes from C++, which no audit event shows."""
    _before(torch, "save", lambda obj=None, f=None, *_, **__: watch.wrote(f) if watch else None)


def _follow_wandb(wandb: Any) -> None:
    if SCRIPT not in os.environ or not hasattr(wandb, "sdk"):
        return
    init = wandb.init

    @functools.wraps(init)
    def offline(*arguments: Any, **named: Any) -> Any:
        note("wandb")
        return init(*arguments, **{**named, "mode": "offline"})

    wandb.init = offline
    wandb.login = lambda *_, **__: True  # an offline run needs no account, and asking for one would reach their servers
    _before(wandb.sdk.wandb_run.Run, "log", lambda run, data, *_, **__: _note_metrics("wandb.log", data))
    _before(wandb.sdk.wandb_summary.Summary, "update", lambda summary, d: _note_metrics("wandb.summary", d))


@functools.lru_cache(None)
def install() -> None:
    sys.addaudithook(_audit)
    builtins.open = io.open = _pinned_open
    _pin_imports()
    for name, hook in (("ray", _join_sweeps_ray), ("torch", _note_saves), ("wandb", _follow_wandb)):
        after_import(name, hook)


def begin() -> None:
    global watch
    install()
    watch = Watch(os.environ[SCRATCH])
