"""Our copy of a task's own checkpoint. The task may overwrite the original at any time, and be killed halfway."""

import json
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sweeps.record.checkpoints import Checkpoint
from sweeps.record.storage import Folder, is_inside

_MANIFEST, _FILES = "manifest.json", "files/"
_LOG = re.compile(r"\.(log|csv|tsv|jsonl|out|err)$|tfevents|(log|std(out|err)|output).*\.txt$")


class Manifest(NamedTuple):
    path: str
    """The file or the folder that the task is to go on from. Like the others, it starts at the copied folder."""
    present: list[str]
    """All the checkpoints that the task had then. Any other is later, and may be half written."""


def checkpoints_in(folder: str, pattern: str | None) -> list[Path]:
    """What the pattern matches. With none, any file may be part of a checkpoint, but for logs."""
    try:
        found = [path for path in Path(folder).glob(pattern or "**/*") if is_inside(path, folder)]
    except OSError:  # the script has just deleted a folder
        return []
    return sorted(found if pattern else (path for path in found if not is_log(path.relative_to(folder))))


def is_log(path: Path) -> bool:
    return bool(_LOG.search(path.name) or {"wandb", ".hydra"} & set(path.parts))


def files_in(path: Path) -> list[Path]:
    inside = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    return [path] if path.is_file() else [file for file in inside if file.is_file()]


def write_copy(saved: Checkpoint, folder: Folder, top: Path, files: Iterable[Path], manifest: Manifest) -> int:
    """Gives its size."""
    size = sum(saved.write_from(folder, f"{_FILES}{file.relative_to(top)}", file) for file in files)
    saved.write(folder, _MANIFEST, json.dumps(manifest._asdict()).encode())
    return size


def read_manifest(saved: Checkpoint, folder: Folder) -> Manifest:
    return Manifest(**json.loads(saved.read(folder, _MANIFEST)))


def restore_copy(saved: Checkpoint, folder: Folder, top: Path) -> None:
    """Raises UnusableCheckpoint for a file that is not as it was written."""
    for file in saved.files.keys() - {_MANIFEST}:
        saved.read_into(folder, file, top / file.removeprefix(_FILES))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
