"""What every Python process of a trial does beside its own work: it notes the files that it opens and what it logs to
wandb, keeps to the launch's version of the code and to its own GPUs, and joins the sweep's Ray.

site/sitecustomize.py loads this package, under another name, into the interpreters that a trial starts. So it imports
only the standard library, and itself relatively.
"""

import functools
import os

from . import devices, files, libraries, options
from .files import CONFIG_SUFFIXES, MOST_FILES, is_installed
from .libraries import RAY, RAY_FILE, after_import
from .noting import NOTES, SCRATCH, SCRIPT, TRAINABLES, TRIAL, is_muted, log, mute, note

__all__ = [
    "CONFIG_SUFFIXES", "MOST_FILES", "NOTES", "RAY", "RAY_FILE", "SCRATCH", "SCRIPT", "TRAINABLES", "TRIAL",
    "after_import", "begin", "is_installed", "log", "note",
]  # fmt: skip


@functools.lru_cache(None)
def _install() -> None:
    devices.install()
    files.install()
    libraries.install()
    if options.SURVEY in os.environ:
        options.install(after_import)


def begin() -> None:
    _install()
    files.watch = files.Watch(os.environ[SCRATCH])
    if SCRIPT in os.environ and is_muted():
        mute()
