"""Noting the seeds that a script sets itself, and a SIGTERM that it handles, after which it may exit with 0."""

from __future__ import annotations

import functools
import os
import signal
from typing import Any

from .noting import before, note

FIRST_PROCESS = "SWEEPS_FIRST_PROCESS"
_MOST_SEEDS = 20
_seeds: list[str] = []


def _note_seed(generator: str, seed: Any = None, *_: Any, **__: Any) -> None:
    if len(_seeds) < _MOST_SEEDS and isinstance(seed, int) and os.environ[FIRST_PROCESS] == str(os.getpid()):
        _seeds.append(generator)
        note("seed", generator, seed)


def _follow_seeder(name: str, module: Any) -> None:
    before(module, name, functools.partial(_note_seed, module.__name__))
    seeder = getattr(module, name)
    seeder.__module__, seeder.__qualname__ = module.__name__, name  # by which pickle finds it


class _Noting:
    def __init__(self, handler: Any) -> None:
        self.handler = handler

    def __call__(self, *arguments: Any) -> Any:
        if os.environ[FIRST_PROCESS] == str(os.getpid()):  # a script may end its own helpers that way
            note("terminated")
        return self.handler(*arguments)


def begin(after_import: Any) -> None:
    os.environ.setdefault(FIRST_PROCESS, str(os.getpid()))
    install, installed = signal.signal, signal.getsignal

    def noting(number: Any, handler: Any) -> Any:
        earlier = install(number, _Noting(handler) if number == signal.SIGTERM and callable(handler) else handler)
        return getattr(earlier, "handler", earlier) if isinstance(earlier, _Noting) else earlier

    def plain(number: Any) -> Any:
        return found.handler if isinstance(found := installed(number), _Noting) else found

    signal.signal, signal.getsignal = noting, plain  # type: ignore[assignment]
    for name, seeder in (("random", "seed"), ("numpy.random", "seed"), ("torch", "manual_seed")):
        after_import(name, functools.partial(_follow_seeder, seeder))
