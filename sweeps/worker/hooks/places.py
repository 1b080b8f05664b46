"""Where a path lies: in the trial's tree, in the project, among the installed packages, or elsewhere."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import sysconfig
from collections.abc import Mapping
from typing import Any

from .noting import SWEEPS_FOLDER, TRAINABLES_FOLDER

FOLDERS = "SWEEPS_FOLDERS"
"""A trial's own folders, as JSON. `Places` has the keys."""
_INSTALLED = tuple(
    f"{spelling}/"
    for folder in (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), SWEEPS_FOLDER, TRAINABLES_FOLDER)
    for spelling in {folder, os.path.realpath(folder)}
)
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/bin", "/sbin", "/lib", "/usr/bin", "/usr/sbin", "/usr/lib", "/var/cache")
_CACHE_VARIABLES = (
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME",
    "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "MPLCONFIGDIR", "YOLO_CONFIG_DIR", "WANDB_CACHE_DIR",
)  # fmt: skip
_MARKS = ("record/format.json", "pyvenv.cfg", "conda-meta")


def is_installed(path: str) -> bool:
    return path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path


def is_under(path: str, *folders: str) -> bool:
    return any(folder and f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders)


class LibraryCaches:
    """Where libraries keep their downloads, settings and compiled kernels. A project may lie there too."""

    def __init__(self, environment: Mapping[str, str], workdir: str) -> None:
        home = os.path.realpath(environment.get("HOME") or os.path.expanduser("~"))
        folders = [f"{home}/.cache", *filter(None, map(environment.get, _CACHE_VARIABLES))]
        self._starts, self._workdir = (f"{home}/.", *(os.path.realpath(each) + "/" for each in folders)), workdir

    def __contains__(self, path: str) -> bool:
        is_project = f"{self._workdir}/".startswith(self._starts) and is_under(path, self._workdir)
        return (path.startswith(self._starts) and not is_project) or "/torchinductor_" in path


class Places:
    def __init__(self, scratch: str, workdir: str, given: dict[str, Any]) -> None:
        self.scratch, self.workdir = scratch, workdir
        self.trial_dir: str = given.get("trial_dir", "")
        self.root: str = given.get("root", "")
        """The tree's stand-in for `/`. It is empty if the trial has no tree."""
        self.cwd: str = given.get("cwd", "")
        """The tree's stand-in for `workdir`."""
        self.shared: list[str] = given.get("shared", [])
        self.protected: str = given.get("protected", "")
        """The folder whose files the trial must not change."""
        self.outputs: list[str] = given.get("outputs", [])
        """The files in that folder which earlier trials made."""
        self.caches = LibraryCaches(os.environ, workdir)
        self._folder = functools.lru_cache(4096)(self._locate_folder)

    def locate(self, file: Any) -> str | None:
        """The path under which a file is noted, or None for one that is neither an input nor an output."""
        if not isinstance(file, (str, bytes, os.PathLike)):  # noqa: UP038, RUF100
            return None
        with contextlib.suppress(OSError, ValueError):
            folder, name = os.path.split(os.path.abspath(os.fsdecode(file)))
            if (place := self._folder(folder)) is None:
                return None
            path = os.path.join(place, name)
            if self.shared and self.is_own(path) and is_under(real := os.path.realpath(path), *self.shared):
                return real
            return path
        return None

    def is_own(self, path: str) -> bool:
        return is_under(path, self.root)

    def _locate_folder(self, folder: str) -> str | None:
        if not is_under(folder, self.root, self.workdir):
            folder = os.path.realpath(folder)
        if is_installed(f"{folder}/") or folder.endswith("__pycache__") or "/.git/" in f"{folder}/":
            return None
        if self.is_own(folder):
            return folder
        if is_under(folder, self.trial_dir) or (is_under(folder, self.scratch) and "/copy/" not in folder):
            return None
        prefix = "" if is_under(self.workdir, sys.prefix) or sys.prefix == "/usr" else sys.prefix
        if not is_under(folder, self.workdir) and is_under(folder, prefix, *_SYSTEM) and "/dev/shm" not in folder:
            return None
        parent = folder
        while not is_under(self.workdir, parent):
            if any(os.path.exists(f"{parent}/{mark}") for mark in _MARKS):
                return None
            parent = os.path.dirname(parent)
        return folder
