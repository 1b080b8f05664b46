"""Our copy of a task's own checkpoint. The task may overwrite the original at any time, and be killed halfway."""

import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from sweeps.record.checkpoints import Checkpoint
from sweeps.record.storage import Folder, is_inside
from sweeps.worker.folder.tree import Tree

_MANIFEST, _FILES, _IN_TREE = "manifest.json", "files/", ".tree/"
_UP = ".parent/"
SAVING, RESTORED = "saving", "restored"
"""In a job's folder: where a framework saves for us, and where a checkpoint that was handed over comes back."""
_LOG = re.compile(r"\.(log|csv|tsv|jsonl|out|err)$|tfevents|(log|std(out|err)|output).*\.txt$")


class Manifest(NamedTuple):
    path: str
    """The file or the folder that the task is to go on from. Like the others, it starts at the copied folder."""
    present: list[str]
    """All the checkpoints that the task had then. Any other is later, and may be half written."""
    others: list[str] = []  # noqa: RUF012
    """What to try if it cannot go on from `path`."""
    teller: str = ""
    """`log` or `trainer`, for a checkpoint that a script handed over."""


def path_of(name: str, trial_dir: str, cwd: str) -> Path:
    return (
        Path(os.path.normpath(f"{cwd}/{name.removeprefix(_IN_TREE).replace(_UP, '../')}"))
        if name.startswith(_IN_TREE)
        else Path(trial_dir, name)
    )


class OwnFiles:
    """What a script has written, in its trial's folder and in its tree, each under a name that holds in every job."""

    def __init__(self, trial_dir: str, tree: Tree | None = None) -> None:
        self._trial_dir, self._tree = trial_dir, tree

    def path_of(self, name: str) -> Path:
        return path_of(name, self._trial_dir, self._tree.cwd if self._tree else "")

    def name_of(self, path: Path) -> str:
        return _IN_TREE * self._is_in_tree(path) + str(self.relative(path)).replace("../", _UP)

    def _is_in_tree(self, path: Path) -> bool:
        return bool(self._tree and self._tree.holds(path))

    def relative(self, path: Path) -> Path:
        return Path(os.path.relpath(path, self._tree.cwd if self._tree and self._tree.holds(path) else self._trial_dir))

    def holds(self, real_path: Path) -> bool:
        return self._is_in_tree(real_path) or real_path.is_relative_to(os.path.realpath(self._trial_dir))

    def files(self) -> list[Path]:
        paths = [*files_in(Path(self._trial_dir)), *map(Path, self._tree.written() if self._tree else ())]
        return sorted(path for path in paths if not path.is_symlink())

    def files_in(self, match: Path) -> list[Path]:
        files, tree = files_in(match), self._tree
        return (
            [file for file in files if self.holds(real := file.resolve()) and tree.was_written(real)]
            if tree and tree.holds(match)
            else files
        )

    def checkpoints(self, pattern: str | None) -> list[Path]:
        """What the pattern matches. With none, any file may be part of a checkpoint, but for logs."""
        if pattern is None:
            return [path for path in self.files() if not is_log(self.relative(path))]
        tops = [self._trial_dir, *([self._tree.cwd] if self._tree else [])]
        try:
            found = [path for top in tops for path in Path(top).glob(pattern) if is_inside(path, top)]
        except OSError:  # the script has just deleted a folder
            return []
        return sorted(path for path in found if not self._is_in_tree(path) or self.files_in(path))

    def remove(self, path: Path) -> None:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def is_log(path: Path) -> bool:
    return bool(_LOG.search(path.name) or {"wandb", ".hydra"} & set(path.parts))


def files_in(path: Path) -> list[Path]:
    inside = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    return [path] if path.is_file() else [file for file in inside if file.is_file()]


def write_copy(saved: Checkpoint, folder: Folder, files: dict[str, Path], manifest: Manifest) -> int:
    """Gives its size."""
    size = sum(saved.write_from(folder, f"{_FILES}{name}", file) for name, file in files.items())
    saved.write(folder, _MANIFEST, json.dumps(manifest._asdict()).encode())
    return size


def write_handed_over(saved: Checkpoint, folder: Folder, path: Path, teller: str = "") -> int:
    named = {str(file.relative_to(path.parent)): file for file in files_in(path)}
    return write_copy(saved, folder, named, Manifest(path.name, [], [], teller))


def read_manifest(saved: Checkpoint, folder: Folder) -> Manifest:
    return Manifest(**json.loads(saved.read(folder, _MANIFEST)))


def restore_copy(saved: Checkpoint, folder: Folder, target_of: Callable[[str], Path]) -> None:
    """Raises UnusableCheckpoint for a file that is not as it was written."""
    for file in saved.files.keys() - {_MANIFEST}:
        saved.read_into(folder, file, target_of(file.removeprefix(_FILES)))
