"""From Python's audit events, and from the few writers that raise none, to the watch on files."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import files, tree
from .files import ANEW, KEPT, RENAMED, Watch
from .noting import NOTES

_SHELLS = ("sh", "bash", "dash", "zsh")
_SMALL_DATABASE = 10 * 2**20
_handling = threading.local()


def handle(handler: Callable[..., None], *arguments: Any) -> None:
    """The watch's own work on files raises events too, which are passed over."""
    if files.watch and not getattr(_handling, "now", False):
        _handling.now = True
        try:
            handler(files.watch, *arguments)
        finally:
            _handling.now = False


def _on_open(watch: Watch, file: Any, mode: Any, flags: int) -> None:
    if isinstance(file, int) or os.path.isdir(file):  # a temporary file with no name is opened by its folder
        return
    if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC) == os.O_RDWR:  # as `np.memmap` opens by default
        watch.read(file, "opened")
        if watch.is_a_trials(file):  # the user's own data is mostly just read that way, but a trial's file is not
            watch.wrote(file, KEPT)
        else:
            watch.changes_content(file, keeps_content=True)
    elif not flags & (os.O_WRONLY | os.O_RDWR):
        watch.read(file)
    elif not (flags & os.O_EXCL and os.path.exists(file)):  # else the call fails
        watch.wrote(file, ANEW if flags & (os.O_TRUNC | os.O_EXCL) else KEPT)
        if mode and flags & os.O_RDWR and not flags & os.O_EXCL:  # `w+` and `a+` can read it back
            watch.read(file, "opened")


def _on_rename(watch: Watch, source: Any, target: Any, *_: Any) -> None:
    watch.changes_entry(source)
    watch.wrote(target, RENAMED)


def _on_remove(watch: Watch, path: Any, folder: int) -> None:
    if folder == -1:  # else the path does not start at the working directory
        watch.replaces(path)
        watch.changes_entry(path)


def _on_remove_tree(watch: Watch, path: Any, *_: Any) -> None:
    watch.replaces(path)
    watch.changes_content(path, keeps_content=False)


def _on_touch(watch: Watch, file: Any, *_: Any) -> None:
    if (path := watch.places.locate(file)) and watch.places.is_own(path) and os.path.isfile(path):
        watch.changes_content(path, keeps_content=True)


def _on_listing(watch: Watch, folder: Any) -> None:
    caller = sys._getframe(3).f_code.co_filename
    if not isinstance(folder, int) and "importlib" not in caller:  # the import system lists all of sys.path
        watch.listed(folder or ".")


def _on_walk(watch: Watch, top: Any, follows_links: bool = False) -> None:
    path = watch.places.locate(top)
    if path and watch.places.is_own(path) and not follows_links:
        tree.unfold_below(watch.places, path)


def _on_glob(watch: Watch, top: Any, pattern: Any) -> None:
    if "**" in str(pattern):
        _on_walk(watch, os.path.join(top, re.split(r"[^/]*[*?\[]", str(pattern))[0]))


def note_command(watch: Watch, command: Any, kind: str = "opened") -> None:
    """Of a program in another language, only its command line tells which files it uses."""
    words = [os.fsdecode(each) for each in ([command] if isinstance(command, (str, bytes, os.PathLike)) else command)]  # noqa: UP038, RUF100
    program = os.path.basename(words[0]) if words else ""
    if program in _SHELLS and "-c" in words:
        import shlex

        lexer = shlex.shlex(" ".join(words[words.index("-c") + 1 :]), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with contextlib.suppress(ValueError):
            words = list(lexer)
    targets = set()
    for before, word in zip(["", *words], words):  # noqa: B905
        if program in _SHELLS and before in (">", ">>", "&>", ">|") and "$" not in word:
            watch.changes_content(word, keeps_content=True)  # the shell may never get this far
            watch.wrote(word, KEPT if before == ">>" else ANEW)
            targets.add(word)
        else:
            for path in (word, word.partition("=")[2]):
                if path in targets or os.path.isfile(path):
                    watch.read(path, kind)
    if kind == "opened" and not program.startswith("python"):
        with contextlib.suppress(OSError, KeyError):
            open(os.environ[NOTES] + ".spawned", "x").close()


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "cpython.run_file": Watch.read,
    "os.rename": _on_rename,
    "os.remove": _on_remove,
    "os.rmdir": _on_remove,
    "shutil.rmtree": _on_remove_tree,
    "os.mkdir": lambda watch, path, *_: watch.made_folder(path),
    "os.symlink": lambda watch, _, path, *__: watch.changes_entry(path),
    "os.link": lambda watch, _, path, *__: watch.changes_entry(path),
    "os.truncate": lambda watch, path, _: watch.wrote(path, KEPT),
    "os.utime": _on_touch,
    "os.chmod": _on_touch,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "os.walk": lambda watch, top, _, __, follows_links: _on_walk(watch, top, follows_links),
    "pathlib.Path.rglob": lambda watch, top, _: _on_walk(watch, top),
    "pathlib.Path.glob": _on_glob,
    "os.system": lambda watch, line: note_command(watch, ["sh", "-c", line]),
    "os.posix_spawn": lambda watch, _, words, __: note_command(watch, words),
    "os.exec": lambda watch, _, words, __: note_command(watch, words, "named"),
    "subprocess.Popen": lambda watch, _, words, *__: note_command(watch, words),
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS:
        handle(_HANDLERS[event], *arguments)


def follow_sqlite(sqlite3: Any) -> None:
    """SQLite opens its files in C. Its authorizer tells of a write before it happens."""
    connect = sqlite3.connect
    verbs = ("INSERT", "UPDATE", "DELETE", "ALTER_TABLE", "CREATE_TABLE", "CREATE_INDEX", "DROP_TABLE", "DROP_INDEX")
    writing = {getattr(sqlite3, f"SQLITE_{verb}") for verb in verbs}

    @functools.wraps(connect)
    def watched(database: Any, *arguments: Any, **named: Any) -> Any:
        path = re.sub(r"^file:(//)?|\?.*", "", os.fsdecode(database)) if named.get("uri") else os.fsdecode(database)
        if path in ("", ":memory:"):
            return connect(database, *arguments, **named)
        handle(_on_connect, path := os.path.abspath(path))
        connection, target = connect(database, *arguments, **named), os.path.realpath(path)

        def authorize(action: int, table: Any, column: Any, schema: Any, *_: Any) -> int:
            if action in writing and schema != "temp" and table != "sqlite_master":
                handle(Watch.wrote, target, KEPT)  # SQLite takes an exception for a denial
            return int(sqlite3.SQLITE_OK)

        connection.set_authorizer(authorize)
        return connection

    sqlite3.connect = sqlite3.dbapi2.connect = watched


def _on_connect(watch: Watch, path: str) -> None:
    watch.read(path, "opened")
    if watch.places.is_own(path) and not (os.path.exists(path) and os.path.getsize(path) > _SMALL_DATABASE):
        watch.changes_content(path, keeps_content=True)


def install() -> None:
    sys.addaudithook(_audit)
