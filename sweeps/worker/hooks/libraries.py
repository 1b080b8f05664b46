"""What changes in Ray, torch and other libraries once a trial imports them."""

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

from . import auditing, hugging_face, lightning, tap, wandb_calls
from .files import Watch
from .noting import SCRATCH, SCRIPT, before, is_muted, mute, note

RAY = "SWEEPS_RAY_ADDRESS"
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


def _note_save(saved: Any = None, f: Any = None, *_: Any, filename: Any = None, **__: Any) -> None:
    """torch and safetensors write from C++ and Rust, which no audit event shows."""
    auditing.handle(Watch.wrote, f or filename)
    if tap.current and not is_muted():
        tap.current.on_save()


def _note_torch_saves(torch: Any) -> None:
    before(torch, "save", _note_save)
    if scripted := getattr(torch.jit, "RecursiveScriptModule", None):  # torch means to remove TorchScript
        before(scripted, "save", _note_save)


def _note_data_files(data_files: Any) -> None:
    """With a warm cache, Hugging Face's `datasets` only looks at a data file's time, and never opens it."""
    if resolve := getattr(data_files, "resolve_pattern", None):

        @functools.wraps(resolve)
        def noted(*arguments: Any, **named: Any) -> Any:
            paths = resolve(*arguments, **named)
            for path in paths:
                if "://" not in path:
                    auditing.handle(Watch.read, path)
            return paths

        data_files.resolve_pattern = noted


def _mute_other_ranks(distributed: Any) -> None:
    """Ranks that `torch.multiprocessing` starts have no RANK, and learn theirs only here."""
    if init := getattr(distributed, "init_process_group", None):

        @functools.wraps(init)
        def and_mute(*arguments: Any, **named: Any) -> Any:
            result = init(*arguments, **named)
            note("joined")
            if SCRIPT in os.environ and sys.modules["torch.distributed"].get_rank():
                mute()
            return result

        distributed.init_process_group = and_mute


def _number_own_versions(slurm: Any) -> None:
    """Lightning names its version folder after the Slurm job, which all of a lender's trials share."""
    slurm.SLURMEnvironment.job_id = staticmethod(lambda: None)


def _keep_sockets_in_scratch(util: Any) -> None:
    """multiprocessing removes its temporary folder only at an orderly exit, which a stopped trial never has.
    Child processes inherit the folder, and the launch's scratch folder is removed however the trial ends."""
    import tempfile

    chosen, tempfile.tempdir = tempfile.tempdir, os.environ[SCRATCH]
    with contextlib.suppress(OSError):  # the launch is over
        util.get_temp_dir()
    tempfile.tempdir = chosen


def install() -> None:
    after_import("multiprocessing.util", _keep_sockets_in_scratch)
    after_import("torch.distributed", _mute_other_ranks)
    after_import("torch.distributed.device_mesh", _mute_other_ranks)  # which holds the function under its own name
    for package in ("lightning.fabric", "lightning_fabric"):
        after_import(f"{package}.plugins.environments.slurm", _number_own_versions)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.trainer.trainer", lightning.follow)
    after_import("transformers.trainer", hugging_face.follow)
    after_import("sqlite3", auditing.follow_sqlite)
    after_import("datasets.data_files", _note_data_files)
    after_import("safetensors.torch", lambda module: before(module, "save_file", _note_save))
    for name, hook in (("ray", _join_sweeps_ray), ("torch", _note_torch_saves), ("wandb", wandb_calls.follow)):
        after_import(name, hook)
