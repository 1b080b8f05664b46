"""A process's side of its trial's tree: it imports from there, and never writes through a link to the user's files."""

from __future__ import annotations

import contextlib
import fcntl
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Iterator
from typing import Any

from .places import Places, is_installed, is_under

LARGEST_COPIED = 2**30


def make_own(places: Places, path: str, keeps_content: bool) -> bool:
    """Replaces the links on the way to a path, and the path if it is one. False if that is too large to copy."""
    if not _leads_out(places, path):
        return True
    with _alone(places):
        _unfold_parents(places, path)
        if not (os.path.islink(path) and _leads_out(places, path)):
            return True
        if os.path.isdir(path):
            _unfold(path)
        elif not (keeps_content and os.path.isfile(path)):
            os.unlink(path)
        elif os.path.getsize(path) > LARGEST_COPIED:
            return False
        else:
            import shutil

            os.replace(shutil.copyfile(path, f"{path}.{os.getpid()}"), path)
    return True


def make_parents_own(places: Places, path: str) -> None:
    """For a change to the folder that holds a path, as when the path is made, renamed or removed."""
    if _leads_out(places, os.path.dirname(path)):
        with _alone(places):
            _unfold_parents(places, path)


def unfold_below(places: Places, top: str) -> None:
    """`os.walk` and `rglob` do not enter a link, and would silently leave out a linked folder's files."""
    if _leads_out(places, top):  # all that lies below is the original
        return
    with _alone(places):
        for parent, folders, _ in os.walk(top):
            for path in (os.path.join(parent, name) for name in folders):
                is_ours = os.path.islink(path) and not os.path.islink(os.readlink(path))
                if is_ours and _leads_out(places, path) and not os.path.exists(f"{path}/record/format.json"):
                    _unfold(path)


def _leads_out(places: Places, path: str) -> bool:
    return not is_under(os.path.realpath(path), places.root, places.trial_dir, *places.shared)


def _unfold_parents(places: Places, path: str) -> None:
    folder = places.root
    for name in path[len(folder) + 1 :].split("/")[:-1]:
        folder = f"{folder}/{name}"
        if os.path.islink(folder) and os.path.isdir(folder) and _leads_out(places, folder):
            _unfold(folder)


def _unfold(link: str) -> None:
    """Turns a link to a folder into a folder of links."""
    target, partial = os.path.realpath(link), f"{link}.{os.getpid()}"
    os.mkdir(partial)
    for name in os.listdir(target):
        os.symlink(f"{target}/{name}", f"{partial}/{name}")
    os.unlink(link)
    os.rename(partial, link)


@contextlib.contextmanager
def _alone(places: Places) -> Iterator[None]:
    """A trial's ranks and loader processes share its tree."""
    with open(f"{places.root}.lock", "ab") as lock:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class _EditableInstalls:
    """Asks the finders that installers add, and loads the tree's copy of what they find in `workdir`."""

    def __init__(self, places: Places) -> None:
        self._places = places

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := hasattr(finder, "find_spec") and finder.find_spec(name, path, target):
                moved = spec.origin and in_tree(self._places, spec.origin)
                return spec if moved == spec.origin else importlib.util.spec_from_file_location(name, moved)
        return None


def in_tree(places: Places, path: str) -> str:
    """The tree's copy of a path of `workdir`. Any other path stays as it is."""
    real = os.path.realpath(path) if os.path.isabs(path) else ""
    if not is_under(real, places.workdir) or is_under(real, places.root) or is_installed(f"{real}/"):
        return path
    moved = places.cwd + real[len(places.workdir.rstrip("/")) :]
    return moved if os.path.exists(moved) else path


def import_from_tree(places: Places) -> None:
    sys.path[:] = [in_tree(places, each) for each in sys.path]
    sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder) + 1, _EditableInstalls(places))
