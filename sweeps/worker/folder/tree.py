"""A trial's tree: its own copy of the snapshot, in which it runs. Only what it wrote there is kept."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Container, Iterator
from functools import cached_property
from pathlib import Path

from sweeps.digests import is_results_or_environment
from sweeps.worker.folder.snapshot import Snapshot
from sweeps.worker.hooks.places import is_under

_MOST_CHECKED = 20_000


class Tree:
    def __init__(self, folder: str) -> None:
        self.folder = os.path.realpath(folder)
        self.root = f"{self.folder}/tree"
        """It stands for `/`, so that a relative path leads as far up as it does from `workdir`."""
        self._manifest = Path(self.folder, "copied.json")

    def build(self, snapshot: Snapshot, copy: str = "", without: Container[str] = ()) -> None:
        """On a node that cannot see the project, links lead to its `copy`."""
        copied, root = {}, self.root
        os.makedirs(root)
        for path in snapshot.folders[1:]:
            os.mkdir(root + path)
        for path, file in snapshot.files.items():
            if path not in without:
                with open(os.open(root + path, os.O_WRONLY | os.O_CREAT, file.mode), "wb") as opened:
                    opened.write(file.data)
                    opened.flush()
                    os.utime(opened.fileno(), ns=(file.modified, file.modified))
                    copied[path] = len(file.data), os.fstat(opened.fileno()).st_mtime_ns
        for path, target in snapshot.links.items():
            if path not in without:
                os.symlink(copy + target if copy and os.path.exists(copy + target) else target, root + path)
        inner = [path for path, target in snapshot.links.items() if not os.path.isabs(target)]
        partial = self._manifest.with_suffix(".partial")
        partial.write_text(json.dumps({"workdir": snapshot.workdir, "files": copied, "links": inner}))
        partial.replace(self._manifest)

    @property
    def is_built(self) -> bool:
        return self._manifest.exists()

    @cached_property
    def _copied(self) -> dict:
        return dict(json.loads(self._manifest.read_text()))

    @cached_property
    def cwd(self) -> str:
        return str(self.root + self._copied["workdir"]).rstrip("/")

    def holds(self, path: str | Path) -> bool:
        return is_under(str(path), self.root)

    def origin(self, path: str | Path) -> str:
        return str(path).removeprefix(self.root)

    def is_copy(self, path: str, stamp: list[int]) -> bool:
        """Whether a file with this size and time of change is still the snapshot's."""
        return bool(self._copied["files"].get(self.origin(path)) == stamp[:2])

    def was_written(self, path: str | Path) -> bool:
        """Of a file that no link leads to."""
        with contextlib.suppress(OSError):
            return not self.is_copy(str(path), [(status := os.stat(path)).st_size, status.st_mtime_ns])
        return False

    def _entries(self) -> Iterator[os.DirEntry[str]]:
        waiting = [self.root]
        while waiting:
            with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        yield entry
                    elif entry.name != "__pycache__":
                        waiting.append(entry.path)

    def written(self) -> list[str]:
        """The files and the links that the trial made or changed."""
        return sorted(
            entry.path
            for entry in self._entries()
            if (self._is_its_link(entry.path) if entry.is_symlink() else self.was_written(entry.path))
        )

    def _is_its_link(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            target = os.readlink(path)
            return self.holds(target) or not (os.path.isabs(target) or self.origin(path) in self._copied["links"])
        return False

    def changed_through_links(self, shared: list[str]) -> Iterator[str]:
        """The user's files that changed while the trial had followed a link to them, as a write from C code would.

        Following a link sets its time of access. Without that test, the user's own work would be taken for the trial's.
        """
        began, room = self._manifest.stat().st_mtime_ns, _MOST_CHECKED
        for entry in self._entries():
            if not (entry.is_symlink() and is_under(entry.path, self.cwd) and entry.name[0] != "."):
                continue
            if (link := entry.stat(follow_symlinks=False)).st_atime_ns == link.st_mtime_ns:
                continue
            for path in itertools.islice(_files_at(os.path.realpath(entry)), max(room, 1)):
                room -= 1
                with contextlib.suppress(OSError):
                    if os.stat(path).st_mtime_ns > began and not is_under(path, self.root, *shared):
                        yield path

    def names_in(self, trial_dir: str) -> dict[str, str]:
        """The path of each written file, by the name that it gets in the trial's folder."""
        names = {}
        for path in self.written():
            name = os.path.relpath(path, self.cwd).replace("../", "parent/")
            is_taken = os.path.lexists(f"{trial_dir}/{name}") or any(
                Path(trial_dir, parent).is_file() for parent in Path(name).parents
            )
            names[f"cwd/{name}" if is_taken else name] = path
        return names

    def remove(self) -> None:
        self._manifest.unlink(missing_ok=True)  # first, so that half a tree is never taken for a whole one
        shutil.rmtree(self.folder, ignore_errors=True)


def _files_at(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    elif not is_results_or_environment(path):
        with contextlib.suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                if not entry.is_symlink() and entry.name != "__pycache__":
                    yield from _files_at(entry.path) if entry.is_dir() else [entry.path]


def move(source: str, target: str, tree: Tree) -> None:
    """Into a tree or out of it. A link to a place in the tree becomes relative, so that it still leads there."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.islink(source) and tree.holds(leads_to := os.readlink(source)):
        os.unlink(source)
        os.symlink(os.path.relpath(leads_to, os.path.dirname(source)), source)
    shutil.move(source, target)
