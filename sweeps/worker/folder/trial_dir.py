"""A trial's folder in the results and its tree, from the start of a job to its end.

Both must be on a disk. For results on an object store they are on the node, and what the trial writes is uploaded.
"""

import contextlib
import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

from sweeps.digests import checksum
from sweeps.messages import Job
from sweeps.record.checkpoints import UnusableCheckpoint
from sweeps.record.ownership import TREES, TRIAL_DIRS
from sweeps.record.storage import Folder
from sweeps.runners import RUNNERS
from sweeps.worker import hooks
from sweeps.worker.assignment import Placement
from sweeps.worker.code import Code, write_whole
from sweeps.worker.folder.tree import Tree, move
from sweeps.worker.forking.scratch import PrivateFolder
from sweeps.worker.resuming.copies import RESTORED, OwnFiles, files_in, read_manifest, restore_copy
from trainables.failures import Failure, TrialEnded

_SECONDS_BETWEEN_UPLOADS = 2


class TrialDir:
    """Of the ranks that see one folder, the first makes it ready, and the last to end clears it away."""

    def __init__(self, job: Job, placement: Placement, code: Code, folder: Folder) -> None:
        self._job, self._code, self._folder, self._rank = job, code, folder, placement.rank
        self._name, self._is_used = f"{TRIAL_DIRS}/{job.trial_id}", not RUNNERS[job.runner].follows_training
        top, self._seat, self._seats = folder.root, placement.rank, job.workers
        self._on_node: PrivateFolder | None = None
        if folder.remote and self._is_used:
            # The same path in every job, since a checkpoint may hold it.
            key = folder.location, os.environ.get("AWS_ENDPOINT_URL"), job.trial_id, placement.node_rank, os.getuid()
            self._on_node = PrivateFolder(checksum(repr(key).encode()))
            top, self._seat, self._seats = self._on_node.path, placement.local_rank, placement.local_ranks
        self.path, self._tree = f"{top}/{self._name}", Tree(f"{top}/{TREES}/{job.trial_id}")
        self.tree, self.job_dir = self._tree if code.in_tree else None, self._tree.folder
        self._present = Path(self._tree.folder, f"ranks-{job.token}")
        self._uploaded: dict[str, int] = {}
        self._uploaded_at, self._origins = time.monotonic(), dict[str, str]()

    @property
    def folders(self) -> dict[str, Any]:
        """What `hooks.enter` takes."""
        outputs = [os.path.normpath(f"{self._code.workdir}/{name}") for name in self._job.files.writers]
        return {"trial_dir": os.path.realpath(self.path), "outputs": outputs} | self._code.folders_of(self.tree)

    def prepare(self) -> None:
        """Leaves both as they were at the job's checkpoint, or new if the trial starts over."""
        if self._seat or not self._is_used:
            return
        job, folder = self._job, self._folder
        if job.checkpoint and not folder.remote:
            keep_written(folder, job.trial_id)
        else:
            shutil.rmtree(self.path, ignore_errors=True)
        self._tree.remove()
        if self.tree:
            assert self._code.snapshot
            hidden = {os.path.normpath(f"{self._code.snapshot.workdir}/{name}") for name in job.files.hidden}
            self.tree.build(self._code.snapshot, self._code.copy, hidden)
        if job.checkpoint:
            self._bring_back()
            self._restore()
        elif folder.remote and self._rank == 0:
            folder.delete(self._name)
        self._write_config()
        (partial := self._present.with_suffix(".partial")).mkdir(parents=True)
        for seat in range(self._seats):
            (partial / str(seat)).touch()
        partial.rename(self._present)

    @property
    def config(self) -> str | None:
        """Where the trial's version of the config lies: in its tree at the original's place, or else in its folder."""
        if not (self._code.command and (config := self._code.command.config)):
            return None
        if self.tree is None:
            return f"{os.path.realpath(self.path)}/{os.path.basename(config.name)}"
        return self.tree.root + os.path.normpath(os.path.join(self.tree.origin(self.tree.cwd), config.name))

    def _write_config(self) -> None:
        if not ((command := self._code.command) and (path := self.config)):
            return
        if self.tree:
            hooks.tree.make_own(hooks.Places("", self._code.workdir, self.folders), path, keeps_content=False)
        settings = self._job.settings
        text = command.config_text(settings["arguments"].get("train", {}), settings["seed"])
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write_whole(path, text.encode(errors="surrogateescape"))

    @property
    def is_ready(self) -> bool:
        with contextlib.suppress(FileNotFoundError):  # listing the folder makes a network file system look again
            return not self._is_used or self._present.name in os.listdir(self._present.parent)
        return False

    def _bring_back(self) -> None:
        folder = self._folder
        for name in folder.walk(self._name, files_only=True) if folder.remote else ():
            if folder.read_into(f"{self._name}/{name}", path := Path(self.path, name)):
                self._uploaded[name] = path.stat().st_mtime_ns
        if not (tree := self.tree):
            return
        places = hooks.Places("", self._code.workdir, self.folders)
        for name, origin in _read_origins(folder, self._job.trial_id).items():
            if os.path.lexists(source := f"{self.path}/{name}"):
                hooks.tree.make_parents_own(places, target := os.path.normpath(f"{tree.cwd}/{origin}"))
                move(source, target, tree)
                with contextlib.suppress(OSError):
                    os.removedirs(os.path.dirname(source))

    def _restore(self) -> None:
        """A function gets a copy of its own instead."""
        if not (self._job.checkpoint and self._code.command):
            return
        own, places = OwnFiles(self.path, self.tree), hooks.Places("", self._code.workdir, self.folders)

        def target_of(name: str) -> Path:
            if places.is_own(str(path := own.path_of(name))):
                hooks.tree.make_parents_own(places, str(path))
            return path

        try:
            if (manifest := read_manifest(self._job.checkpoint, self._folder)).teller:
                restore_copy(self._job.checkpoint, self._folder, Path(self.job_dir, RESTORED).joinpath)
                return
            if not self._code.resume:
                raise UnusableCheckpoint("the sweep file no longer has `resume`")
            for path in own.checkpoints(self._code.resume.checkpoint):
                if own.name_of(path) not in manifest.present or path.is_symlink():  # a link may lead to a later one
                    own.remove(path)
            restore_copy(self._job.checkpoint, self._folder, target_of)
        except UnusableCheckpoint as error:
            raise TrialEnded(Failure("not_resumed", str(error))) from None

    def upload(self, last: bool = False) -> None:
        if self._seat or not (self._on_node and self._present.exists()):
            return
        if not last and time.monotonic() - self._uploaded_at < _SECONDS_BETWEEN_UPLOADS:
            return
        paths = {str(path.relative_to(self.path)): str(path) for path in files_in(Path(self.path))}
        if self.tree and (written := self.tree.names_in(self.path)):
            paths |= written
            if (origins := _origins(self.tree, written)) != self._origins and self._rank == 0:
                _write_origins(self._folder, self._job.trial_id, origins)
                self._origins = origins
        for name, path in paths.items():
            with contextlib.suppress(FileNotFoundError):  # a script goes on meanwhile, and may delete it
                if self._uploaded.get(name) != (changed := os.stat(path).st_mtime_ns) and not os.path.islink(path):
                    self._folder.write_from(f"{self._name}/{name}", Path(path))
                    self._uploaded[name] = changed
        for name in self._uploaded.keys() - paths.keys():
            self._folder.delete(f"{self._name}/{name}")
            del self._uploaded[name]
        self._uploaded_at = time.monotonic()

    def close(self) -> None:
        is_last = False
        with contextlib.suppress(OSError):
            (self._present / str(self._seat)).unlink()
            self._present.rmdir()
            is_last = True
        if self._on_node:
            self._on_node.remove() if is_last else self._on_node.release()
        elif is_last:
            keep_written(self._folder, self._job.trial_id)


def keep_written(folder: Folder, trial_id: str) -> None:
    """Moves what a trial wrote in its tree to its folder, and removes the tree. A kill may cut this short."""
    tree, trial_dir = Tree(folder.path(f"{TREES}/{trial_id}")), folder.path(f"{TRIAL_DIRS}/{trial_id}")
    if tree.is_built and (written := tree.names_in(trial_dir)):
        earlier = _read_origins(folder, trial_id)
        still_there = {name: origin for name, origin in earlier.items() if os.path.lexists(f"{trial_dir}/{name}")}
        _write_origins(folder, trial_id, still_there | _origins(tree, written))
        for name, path in written.items():
            move(path, f"{trial_dir}/{name}", tree)
    tree.remove()


def keep_all_written(folder: Folder) -> None:
    """For the trees of jobs that were killed."""
    for path in () if folder.remote else Path(folder.path(TREES)).glob("*/"):
        if path.is_dir():
            with contextlib.suppress(OSError):
                keep_written(folder, path.name)


def _origins(tree: Tree, written: dict[str, str]) -> dict[str, str]:
    return {name: os.path.relpath(path, tree.cwd) for name, path in written.items()}


def _read_origins(folder: Folder, trial_id: str) -> dict[str, str]:
    """Where in its tree the trial wrote each file of its folder. They go back there when it resumes."""
    return dict(json.loads(folder.read(f"{TREES}/{trial_id}.json") or b"{}"))


def _write_origins(folder: Folder, trial_id: str, origins: dict[str, str]) -> None:
    folder.write(f"{TREES}/{trial_id}.json", json.dumps(origins).encode())
