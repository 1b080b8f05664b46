"""What every Python process of a trial does beside its own work: it notes the files that it opens and what it logs to
wandb, keeps to the launch's version of the code, and joins the sweep's Ray.

site/sitecustomize.py loads this package, under another name, into the interpreters that a trial starts. So it imports
only the standard library, and itself relatively.
"""

import functools
import os

from . import files, libraries
from .files import CONFIG_SUFFIXES, MOST_FILES, is_installed
from .libraries import RAY, RAY_FILE, SCRIPT, after_import
from .noting import NOTES, SCRATCH, TRAINABLES, log, note

__all__ = [
    "CONFIG_SUFFIXES", "MOST_FILES", "NOTES", "RAY", "RAY_FILE", "SCRATCH", "SCRIPT", "TRAINABLES",
    "after_import", "begin", "is_installed", "log", "note",
]  # fmt: skip


@functools.lru_cache(None)
def _install() -> None:
    files.install()
    libraries.install()


def begin() -> None:
    _install()
    files.watch = files.Watch(os.environ[SCRATCH])
