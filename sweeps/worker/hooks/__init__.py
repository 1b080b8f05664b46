"""What every Python process of a trial does beside its own work: it notes the files that it opens and what it logs,
taps its optimizer, keeps to its own tree and its own GPUs, and joins the sweep's Ray.

site/sitecustomize.py loads this package, under another name, into the interpreters that a trial starts. So it imports
only the standard library, and itself relatively.
"""

import atexit
import functools
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import (
    adapting,
    auditing,
    devices,
    files,
    gate,
    launchers,
    libraries,
    parsers,
    pinning,
    seeds_and_signals,
    surveying,
    tap,
    tree,
)
from .files import CONFIG_SUFFIXES, MOST_FILES
from .libraries import RAY, RAY_FILE, after_import
from .noting import NOTES, SCRATCH, SCRIPT, TRAINABLES, TRIAL, is_muted, mute, note, note_imports, numbers_to_note
from .places import FOLDERS, Places, is_installed

__all__ = [
    "CONFIG_SUFFIXES", "FOLDERS", "MOST_FILES", "NOTES", "RAY", "RAY_FILE", "SCRATCH", "SCRIPT", "TRAINABLES", "TRIAL",
    "Places", "after_import", "begin", "enter", "is_installed", "log", "note", "note_imports", "resume_from",
]  # fmt: skip


@functools.lru_cache(None)
def _install() -> None:
    launchers.restore_rank()
    after_import("torch.distributed.launcher.api", launchers.follow)
    after_import("torch.backends.mps", devices.hide_mps)
    devices.install()
    auditing.install()
    pinning.install()
    libraries.install()
    if SCRIPT in os.environ or surveying.SURVEY in os.environ:
        parsers.install(after_import)
    if surveying.SURVEY in os.environ:
        surveying.install(after_import)


def begin() -> None:
    _install()
    files.watch = files.Watch(os.environ[SCRATCH])
    if files.watch.places.root:
        tree.import_from_tree(files.watch.places)
    if SCRIPT in os.environ and is_muted():
        mute()
    if gate.GATE in os.environ:
        follow_script()


def follow_script() -> None:
    atexit.register(note_imports)
    tap.begin(after_import)
    seeds_and_signals.begin(after_import)


def log(metrics: "Mapping[str, Any]", step: "float | None" = None, checkpoint: "str | Path | None" = None) -> None:
    """Gives the sweep that runs this script some metrics, and the file or the folder from which it could go on.
    Outside a sweep it does nothing."""
    if checkpoint is not None and gate.is_open() and not os.path.exists(checkpoint):
        raise FileNotFoundError(f"sweeps.log was given the checkpoint {checkpoint}, which is not there. Save it first.")
    if numbers := numbers_to_note(metrics):
        note("metrics", numbers, None if step is None else float(step))
    if checkpoint is not None and gate.GATE in os.environ:
        running = sys.modules.get("sweeps_hooks.tap", tap)  # the copy that site/sitecustomize.py has started
        running.current.on_checkpoint(checkpoint, "log")


def resume_from() -> "Path | None":
    """A copy of the last checkpoint that this trial gave to `log`, if it is to go on from there."""
    plan = adapting.plan()
    return Path(plan["checkpoint"]) if plan.get("teller") == "log" else None


def enter(folders: "dict[str, Any]") -> Places:
    """Gives a process that began before its trial did, and all that it starts, that trial's folders."""
    assert files.watch
    os.environ[FOLDERS] = json.dumps(folders)
    places = files.watch.places = Places(files.watch.places.scratch, files.watch.places.workdir, folders)
    if places.root:
        os.chdir(places.cwd)
        os.environ.update(PWD=places.cwd, GIT_OPTIONAL_LOCKS="0")  # `git status` would rewrite the user's index
        tree.import_from_tree(places)
    return places
