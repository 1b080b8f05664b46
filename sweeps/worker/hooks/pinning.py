"""Serving the launch's version of code and config files that lie outside a tree, if the user has edited them since.

A tree holds its own copies. This is for the built-in loop, for `cwd: workdir`, and for a script outside `workdir`.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.machinery
import importlib.util
import io
import marshal
import os
import sys
from types import CodeType
from typing import Any

from . import files

_open = open


class _PinnedOpen:
    """Replaces `open`. It is not a function, since a function that a class holds would bind as a method."""

    def __init__(self) -> None:
        functools.update_wrapper(self, _open)
        self.__module__ = "builtins"

    def __call__(self, file: Any, mode: str = "r", *arguments: Any, **named: Any) -> Any:
        if files.watch and mode in ("r", "rb", "rt") and (data := files.watch.edited(file)) is not None:
            name = f"versions/{importlib.util.source_hash(data).hex()}/{os.path.basename(os.fsdecode(file))}"
            _write_whole(file := f"{files.watch.places.scratch}/{name}", data)
        return _open(file, mode, *arguments, **named)

    def __reduce__(self) -> str:
        return "open"


def _write_whole(path: str, data: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with _open(partial := f"{path}.{os.urandom(4).hex()}", "wb") as file:
        file.write(data)
    os.replace(partial, path)


def _pin_imports() -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def pinned_code(self: Any, name: str) -> Any:
        if (watch := files.watch) is None or watch.places.locate(self.path) is None:
            return get_code(self, name)
        source = watch.edited(self.path)
        watch.read(self.path)
        if source is None and not watch.places.root and not _bytecode_may_be_stale(self.path):
            return get_code(self, name)
        return _compiled(self, self.get_data(self.path) if source is None else source, watch.places.scratch)

    loader.get_code = pinned_code


def _compiled(loader: Any, source: bytes, scratch: str) -> CodeType:
    """Each tree is new, so its modules' bytecode is kept for the whole launch, under the hash of their source."""
    path = f"{scratch}/bytecode/{importlib.util.source_hash(source).hex()}-{sys.flags.optimize}"
    with contextlib.suppress(OSError), _open(path, "rb") as file:
        return _renamed(marshal.loads(file.read()), loader.path)
    code: CodeType = loader.source_to_code(source, loader.path)
    with contextlib.suppress(OSError):
        _write_whole(path, marshal.dumps(code))
    return code


def _renamed(code: CodeType, path: str) -> CodeType:
    inner = tuple(_renamed(each, path) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=path, co_consts=inner)


def _bytecode_may_be_stale(path: str) -> bool:
    """Python misses an edit that keeps a file's size and falls in the same second."""
    try:
        return os.stat(importlib.util.cache_from_source(path)).st_mtime < os.stat(path).st_ctime + 2
    except OSError:
        return False


def install() -> None:
    builtins.open = io.open = _PinnedOpen()
    _pin_imports()
