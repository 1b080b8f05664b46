"""The task as a launch carries it to the workers.

Ray's `working_dir` is not used: it can be set only once per job, so not under `ray job submit`.
"""

import os
import secrets
import socket
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from sweeps.digests import IMPORTED, nearest_files
from sweeps.errors import StorageError
from sweeps.record.storage import Folder
from sweeps.spec.metric import Metric
from sweeps.spec.schema import Resume
from sweeps.spec.sweep import Draft
from sweeps.spec.task.command import Command
from sweeps.worker.hooks import CONFIG_SUFFIXES, is_installed

PROBE_FILE = ".locks/probe"
EXAMPLES = "examples"  # in a node's scratch folder
LARGEST_FILE, LARGEST_TOTAL = 10 * 2**20, 100 * 2**20
_LARGEST_PINNED, _PINNED_TOTAL = 2**19, 20 * 2**20


@dataclass(frozen=True)
class Code:
    task: str
    file: str | None
    workdir: str
    functions: bytes | None
    command: Command | None
    metric: Metric
    in_trial_dir: bool
    """Whether a script runs in its trial's folder."""
    resume: Resume | None
    start_method: str
    pinned: dict[str, bytes]
    """The code and the config files as they were when the launch began, by absolute path."""
    others: dict[str, bytes] = field(default_factory=dict)
    """The rest of `workdir`, for nodes that cannot see it."""
    paths: list[str] = field(default_factory=list)
    """Where the caller imports from."""
    environment: dict[str, str] | None = None
    """The user's own, where the trials run on the user's machine."""
    token: str = field(default_factory=lambda: secrets.token_hex(6))
    copy: str = ""
    """The folder that the paths were moved under, on a node that cannot see them."""

    @classmethod
    def of(cls, draft: Draft) -> "Code":
        code, file, pinned, total = draft.code, draft.file, {}, 0
        source = str(code.file) if code.file and not is_installed(str(code.file)) else None
        beside = [path for path in nearest_files(os.path.dirname(source)) if path.endswith(".py")] if source else []
        for path in dict.fromkeys([*filter(None, [source]), *nearest_files(str(draft.workdir)), *beside]):
            if path.endswith((".py", *CONFIG_SUFFIXES)) and total < _PINNED_TOTAL:
                data = _read(path, LARGEST_FILE if path == source else _LARGEST_PINNED)
                if data is not None:
                    pinned[path], total = data, total + len(data)
        about = code.functions, code.command, file.metric, file.cwd == "trial", file.resume, file.resources.start_method
        return cls(
            code.name,
            source,
            str(draft.workdir),
            *about,
            pinned,
            paths=[each for each in map(os.path.abspath, sys.path) if not is_installed(f"{each}/")],
        )

    def with_others(self) -> tuple["Code", list[str]]:
        """With the files of `workdir` that travel, the small ones first, and the names of those too large to."""
        sizes = {
            path: os.path.getsize(path) for path in nearest_files(self.workdir, sys.maxsize) if path not in self.pinned
        }
        others, left, total = {}, [], 0
        for path in sorted(sizes, key=sizes.__getitem__):
            if (data := _read(path, min(LARGEST_FILE, LARGEST_TOTAL - total))) is None:
                left.append(os.path.relpath(path, self.workdir))
            else:
                others[path], total = data, total + len(data)
        return replace(self, others=others, environment=None), left

    def on_this_node(self, scratch: str) -> "Code":
        """As it is, or moved to a copy under `scratch` if this node cannot see it."""
        if os.path.isdir(self.workdir) and (self.file is None or os.path.exists(self.file)):
            return replace(self, others={})
        root = f"{scratch}/copy"
        os.makedirs(root + self.workdir, exist_ok=True)
        for path, data in (self.others | self.pinned).items():
            if not (target := Path(root + path)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                write_whole(str(target), data)
                target.chmod(0o700)
        return replace(
            self,
            task=root + self.task if os.path.isabs(self.task) else self.task,
            file=self.file and root + self.file,
            workdir=root + self.workdir,
            pinned={root + path: data for path, data in self.pinned.items()},
            others={},
            copy=root,
        )

    def cwd_of(self, trial_dir: str) -> str:
        return trial_dir if self.in_trial_dir else self.workdir

    def name_of(self, path: str) -> str:
        """What the record calls a file of this node, by which the driver finds its own copy."""
        if self.environment is None and not Path(path).is_relative_to(self.workdir):
            for entry in filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
                if Path(path).is_relative_to(folder := os.path.realpath(entry)):
                    return IMPORTED + os.path.relpath(path, folder)
        return os.path.relpath(path.removeprefix(self.copy), self.workdir.removeprefix(self.copy))


@dataclass(frozen=True)
class Output:
    """The results folder, as workers find it."""

    location: str
    probe: bytes
    """What PROBE_FILE holds for a node that really shares the folder."""
    environment: dict[str, str]
    patience: float

    def open(self) -> Folder:
        for name, value in self.environment.items():
            os.environ.setdefault(name, value)
        folder = Folder(self.location)
        folder.patience = self.patience
        return folder

    def open_checked(self) -> Folder:
        if (folder := self.open()).read(PROBE_FILE) != self.probe:
            raise StorageError(
                f"the node {socket.gethostname()} does not see the driver's {folder.shown}. "
                "Give --output a folder that all nodes share, or an s3:// URI."
            )
        return folder


def write_whole(path: str, data: bytes) -> None:
    """For a file that the hosts of one node may write at the same time."""
    partial = Path(f"{path}.{secrets.token_hex(4)}")
    partial.write_bytes(data)
    partial.replace(path)


def _read(path: str, most: int) -> bytes | None:
    try:
        return Path(path).read_bytes() if os.path.getsize(path) <= most else None
    except OSError:
        return None
