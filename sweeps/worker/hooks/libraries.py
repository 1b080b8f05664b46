"""What changes in Ray, torch, wandb and multiprocessing once a trial imports them."""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import files
from .noting import SCRATCH, note, note_metrics

RAY, SCRIPT, WANDB_MODE = "SWEEPS_RAY_ADDRESS", "SWEEPS_SCRIPT", "SWEEPS_WANDB_MODE"
RAY_FILE = "ray"
"""In the scratch folder: Ray's address, for a process that has no job yet. It is empty while Ray starts."""


class _AfterImport:
    """A finder that finds nothing itself, and runs functions once a module has been imported."""

    def __init__(self, name: str) -> None:
        self._name, self._looking = name, False
        self.functions: list[Callable[[Any], None]] = []
        sys.meta_path.insert(0, self)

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
                for function in self.functions:
                    function(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


_finder_for = functools.lru_cache(None)(_AfterImport)


def after_import(name: str, then: Callable[[Any], None]) -> None:
    if name in sys.modules:
        then(sys.modules[name])
    else:
        _finder_for(name).functions.append(then)


def _before(owner: Any, name: str, first: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def both(*arguments: Any, **named: Any) -> Any:
        first(*arguments, **named)
        return original(*arguments, **named)

    setattr(owner, name, both)


def _ray_address() -> str:
    while not (address := os.environ.get(RAY)):
        try:
            if address := Path(os.environ[SCRATCH], RAY_FILE).read_text():
                break
        except FileNotFoundError:
            raise RuntimeError("the task calls Ray, which a dry run does not start. Run the sweep itself") from None
        time.sleep(0.05)
    return address


def _join_sweeps_ray(ray: Any) -> None:
    init = ray.init

    def join(*_: Any, **__: Any) -> Any:
        return init(_ray_address(), ignore_reinit_error=True, log_to_driver=False)

    ray.init = join


def _note_saves(torch: Any) -> None:
    """torch.save writes from C++, which no audit event shows."""
    _before(torch, "save", lambda obj=None, f=None, *_, **__: files.watch.wrote(f) if files.watch else None)


def _follow_wandb(wandb: Any) -> None:
    if SCRIPT not in os.environ or not hasattr(wandb, "sdk"):
        return
    init, login = wandb.init, wandb.login

    @functools.wraps(init)
    def as_the_file_says(*arguments: Any, **named: Any) -> Any:
        note("wandb")
        return init(*arguments, **{**named, "mode": os.environ.get(WANDB_MODE, "offline")})

    wandb.init = as_the_file_says
    # An offline run needs no account, and asking for one would reach their servers.
    wandb.login = lambda *given, **named: os.environ.get(WANDB_MODE) != "online" or login(*given, **named)
    _before(wandb.sdk.wandb_run.Run, "log", lambda run, data, *_, **__: note_metrics("wandb.log", data))
    _before(wandb.sdk.wandb_summary.Summary, "update", lambda summary, d: note_metrics("wandb.summary", d))


def _keep_sockets_in_scratch(util: Any) -> None:
    """multiprocessing removes its temporary folder only at an orderly exit, which a stopped trial never has.
    Child processes inherit the folder, and the launch's scratch folder is removed however the trial ends."""
    import tempfile

    before, tempfile.tempdir = tempfile.tempdir, os.environ[SCRATCH]
    with contextlib.suppress(OSError):  # the launch is over
        util.get_temp_dir()
    tempfile.tempdir = before


def install() -> None:
    after_import("multiprocessing.util", _keep_sockets_in_scratch)
    for name, hook in (("ray", _join_sweeps_ray), ("torch", _note_saves), ("wandb", _follow_wandb)):
        after_import(name, hook)
