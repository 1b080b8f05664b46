"""What every Python process of a trial does beside its own work: it notes the files that it opens and what it logs to
wandb, keeps to its own tree and its own GPUs, and joins the sweep's Ray.

site/sitecustomize.py loads this package, under another name, into the interpreters that a trial starts. So it imports
only the standard library, and itself relatively.
"""

import functools
import json
import os
from typing import Any

from . import auditing, devices, files, libraries, options, pinning, tree
from .files import CONFIG_SUFFIXES, MOST_FILES
from .libraries import RAY, RAY_FILE, after_import
from .noting import NOTES, SCRATCH, SCRIPT, TRAINABLES, TRIAL, is_muted, log, mute, note
from .places import FOLDERS, Places, is_installed

__all__ = [
    "CONFIG_SUFFIXES", "FOLDERS", "MOST_FILES", "NOTES", "RAY", "RAY_FILE", "SCRATCH", "SCRIPT", "TRAINABLES", "TRIAL",
    "Places", "after_import", "begin", "enter", "is_installed", "log", "note",
]  # fmt: skip


@functools.lru_cache(None)
def _install() -> None:
    devices.install()
    auditing.install()
    pinning.install()
    libraries.install()
    if options.SURVEY in os.environ:
        options.install(after_import)


def begin() -> None:
    _install()
    files.watch = files.Watch(os.environ[SCRATCH])
    if files.watch.places.root:
        tree.import_from_tree(files.watch.places)
    if SCRIPT in os.environ and is_muted():
        mute()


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
