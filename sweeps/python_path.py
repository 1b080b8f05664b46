"""How a process that we start finds this package."""

import os
from pathlib import Path

from sweeps.worker.hooks import is_installed

_ROOT = str(Path(__file__).parents[1])


def with_our_root(python_path: str | None) -> str:
    """Not if that is site-packages, where an old backport such as `pathlib` would hide the standard library's."""
    return os.pathsep.join(filter(None, [None if is_installed(f"{_ROOT}/") else _ROOT, python_path]))
