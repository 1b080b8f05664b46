"""The task as a launch carries it to the workers.

Ray's `working_dir` is not used: it can be set only once per job, so not under `ray job submit`.
"""

import contextlib
import os
import pickletools
import re
import secrets
import socket
import sys
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeps.digests import IMPORTED, is_results_or_environment, nearest_files
from sweeps.errors import StorageError
from sweeps.masking import Mask
from sweeps.record.storage import Folder
from sweeps.spec.metric import Metric
from sweeps.spec.schema import Resume
from sweeps.spec.sweep import Draft
from sweeps.spec.task.command import Command
from sweeps.worker.folder.snapshot import LARGEST_FILE, LARGEST_TOTAL, Snapshot, is_too_wide, take_snapshot
from sweeps.worker.folder.tree import Tree
from sweeps.worker.hooks import CONFIG_SUFFIXES, is_installed
from sweeps.worker.hooks.places import LibraryCaches
from trainables.task.loading import split_entry

PROBE_FILE = ".locks/probe"
EXAMPLES = "examples"  # in a node's scratch folder
_LARGEST_PINNED, _PINNED_TOTAL = 2**19, 20 * 2**20


@dataclass(frozen=True)
class Code:
    task: str
    file: str | None
    workdir: str
    functions: bytes | None
    command: Command | None
    metric: Metric
    resume: Resume | None
    start_method: str
    pinned: dict[str, bytes]
    """The code and the config files as they were when the launch began, by absolute path."""
    share: list[str] = field(default_factory=list)
    snapshot: Snapshot | None = None
    """Only a trial's host has it."""
    in_tree: bool = False
    """Whether each trial runs in a tree of its own. Until the task has been imported, this is a guess."""
    libraries: list[str] = field(default_factory=list)
    """The installed modules that `functions` use."""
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
    def of(cls, draft: Draft, results: Folder | None = None) -> "Code":
        code, file, pinned, total = draft.code, draft.file, {}, 0
        source = str(code.file) if code.file and not is_installed(str(code.file)) else None
        beside = [path for path in nearest_files(os.path.dirname(source)) if path.endswith(".py")] if source else []
        for path in dict.fromkeys([*filter(None, [source]), *nearest_files(str(draft.workdir)), *beside]):
            if path.endswith((".py", *CONFIG_SUFFIXES)) and total < _PINNED_TOTAL:
                data = _read(path, LARGEST_FILE if path == source else _LARGEST_PINNED)
                if data is not None:
                    pinned[path], total = data, total + len(data)
        about = code.functions, code.command, file.metric, file.resume, file.resources.start_method
        made = cls(
            code.name,
            source,
            str(draft.workdir),
            *about,
            pinned,
            share=[os.path.normpath(draft.workdir / os.path.expanduser(path)) for path in file.share],
            libraries=_libraries_in(code.functions or b""),
            paths=[each for each in map(os.path.abspath, sys.path) if not is_installed(f"{each}/")],
        )
        for index, path in enumerate(made.shared if results and not results.remote else ()):
            if results and Path(os.path.realpath(results.root)).is_relative_to(path):
                problem = f"{file.share[index]} holds the results, {results.shown}"
                raise draft.document.error(
                    ("share", index), f"{problem}. Share a folder beside them, or move them with --output"
                )
        has_train = re.search(rb"(?m)^(def train\b|train *=|from .* import .*\btrain\b)", pinned.get(source or "", b""))
        is_likely = "train" in code.signatures if code.signatures else bool(has_train or split_entry(code.name)[1])
        return made.with_trees(is_likely and file.cwd != "workdir", results)

    def with_trees(self, wanted: bool, results: Folder | None) -> "Code":
        """Takes the snapshot if it is needed. A `workdir` with too many entries can have no trees."""
        if not wanted or self.snapshot or is_too_wide(self.workdir):
            return replace(self, in_tree=wanted and bool(self.snapshot), snapshot=self.snapshot if wanted else None)
        for path in self.share:
            with contextlib.suppress(OSError):  # a trial that needs it says so
                os.makedirs(os.path.dirname(path) if Path(path).suffix else path, exist_ok=True)
        own = os.path.realpath(results.root) if results and not results.remote else "/dev/null"
        is_home = Path.home().is_relative_to(self.workdir)  # whose hidden folders hold keys
        snapshot = take_snapshot(self.workdir, self.file or "", self.share, own, self.pinned, not is_home)
        return replace(self, in_tree=True, snapshot=snapshot)

    @cached_property
    def shared(self) -> list[str]:
        """Where the paths of `share` really are."""
        return [os.path.realpath(path) for path in self.share]

    @cached_property
    def mask(self) -> Mask:
        return Mask(dict(self.command.variables if self.command else ()), self.environment or os.environ)

    @cached_property
    def caches(self) -> LibraryCaches:
        """A private Ray's processes have another HOME than the trials."""
        return LibraryCaches(self.environment or os.environ, self.workdir)

    def folders_of(self, tree: Tree | None) -> dict[str, Any]:
        """What the hooks need to know of a tree."""
        return {"shared": self.shared} | (
            {"root": tree.root, "cwd": tree.cwd, "protected": self.workdir} if tree else {}
        )

    def in_folder(self, cwd: str) -> "Code":
        """With its paths into `workdir` leading to a tree's `cwd` instead."""
        original = self.workdir.removeprefix(self.copy)
        inside = re.compile(
            rf"(?<![\w./~-])(?:{re.escape(self.copy)})?{re.escape(original)}(?![^/\s\"':,])([^\s\"':,]*)"
        )

        def moved(text: str) -> str:
            return inside.sub(lambda found: found[0] if _stays(found[0]) else cwd + found[1], text)

        command = self.command and replace(
            self.command,
            words=tuple(map(moved, self.command.words)),
            resume_words=tuple(map(moved, self.command.resume_words)),
            program=self.command.program and moved(self.command.program),
        )
        metric = self.metric.model_copy(update={"file": self.metric.file and moved(self.metric.file)})
        return replace(self, task=moved(self.task), command=command, metric=metric, workdir=cwd)

    def with_others(self) -> tuple["Code", list[str]]:
        """With the files of `workdir` that travel, the small ones first, and the names of those too large to."""
        sizes = {
            path: os.path.getsize(path) for path in nearest_files(self.workdir, sys.maxsize) if path not in self.pinned
        }
        others, left, total, copied = {}, [], 0, self.snapshot.files if self.snapshot else {}
        for path in sorted(sizes, key=sizes.__getitem__):
            if (data := _read(path, min(LARGEST_FILE, LARGEST_TOTAL - total))) is None:
                left.append(os.path.relpath(path, self.workdir))
            else:
                others[path], total = copied[path].data if path in copied else data, total + len(data)
        snapshot = self.snapshot and self.snapshot.without_hidden()
        return replace(self, others=others, snapshot=snapshot, environment=None), left

    def on_this_node(self, scratch: str) -> "Code":
        """As it is, or moved to a copy under `scratch` if this node cannot see it."""
        if os.path.isdir(self.workdir) and (self.file is None or os.path.exists(self.file)):
            return replace(self, others={})
        root = f"{scratch}/copy"
        os.makedirs(root + self.workdir, exist_ok=True)
        for path in (path for path in self.share if not Path(path).suffix):
            os.makedirs(root + path, exist_ok=True)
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
            share=[root + path for path in self.share],
            pinned={root + path: data for path, data in self.pinned.items()},
            others={},
            copy=root,
        )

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


def _stays(path: str) -> bool:
    """Whether a path leads into an environment or a results folder."""
    return any(is_results_or_environment(str(parent)) for parent in Path(path).parents)


def _libraries_in(pickled: bytes) -> list[str]:
    texts = [text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)] if pickled else []
    return [
        name for name in dict.fromkeys(texts) if is_installed(getattr(sys.modules.get(name), "__file__", None) or "")
    ]


def _read(path: str, most: int) -> bytes | None:
    try:
        return Path(path).read_bytes() if os.path.getsize(path) <= most else None
    except OSError:
        return None
