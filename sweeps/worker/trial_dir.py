"""A trial's own folder. It must be on a disk, so for results on an object store it is a copy on the node."""

import contextlib
import os
import shutil
import time
from pathlib import Path

from sweeps.messages import Job
from sweeps.record.checkpoints import UnusableCheckpoint
from sweeps.record.folder import TRIAL_DIRS
from sweeps.record.lock import LOCKS
from sweeps.record.storage import Folder
from sweeps.runners import RUNNERS
from sweeps.worker.assignment import Placement
from sweeps.worker.links import linked
from sweeps.worker.provenance.code import Code
from sweeps.worker.resuming.copies import checkpoints_in, files_in, read_manifest, remove, restore_copy
from trainables.failures import Failure, TrialEnded

_SECONDS_BETWEEN_UPLOADS = 2


class TrialDir:
    """Of the ranks that see one folder, the first looks after it, and the others wait until it is ready."""

    def __init__(self, job: Job, placement: Placement, code: Code, folder: Folder, scratch: str) -> None:
        self._job, self._code, self._folder, self._rank = job, code, folder, placement.rank
        self._name = f"{TRIAL_DIRS}/{job.trial_id}"
        self.path = f"{scratch}/{self._name}" if folder.remote else folder.path(self._name)
        self._is_used = not RUNNERS[job.runner].follows_training
        self._leads = self._is_used and (placement.local_rank if folder.remote else placement.rank) == 0
        self._mark = Path(scratch if folder.remote else folder.path(LOCKS), f"{job.trial_id}.ready")
        self._uploaded: dict[Path, int] = {}
        self._uploaded_at, self._links = time.monotonic(), contextlib.ExitStack()

    def prepare(self) -> None:
        """Leaves it as it was at the job's checkpoint, or empty if the trial starts over."""
        if not self._leads:
            return
        if self._job.checkpoint is None or self._folder.remote:
            shutil.rmtree(self.path, ignore_errors=True)
        if self._job.checkpoint:
            self._download()
            self._restore()
        elif self._folder.remote and self._rank == 0:
            self._folder.delete(self._name)
        if self._code.in_trial_dir:
            self._links.enter_context(linked(self._code.workdir, self.path, self._job.writers))
        if self._job.workers > 1:
            self._mark.write_text(self._job.token)

    @property
    def is_ready(self) -> bool:
        if self._leads or not self._is_used:
            return True
        # Listing the folder makes a network file system look again.
        return self._mark.name in os.listdir(self._mark.parent) and self._mark.read_text() == self._job.token

    def _download(self) -> None:
        for name in self._folder.walk(self._name, files_only=True) if self._folder.remote else ():
            if self._folder.read_into(f"{self._name}/{name}", path := Path(self.path, name)):
                self._uploaded[path] = path.stat().st_mtime_ns

    def _restore(self) -> None:
        """A function gets a copy of its own instead."""
        if not (self._job.checkpoint and self._code.resume):
            return
        try:
            present = set(read_manifest(self._job.checkpoint, self._folder).present)
            for path in checkpoints_in(self.path, self._code.resume.checkpoint):
                if str(path.relative_to(self.path)) not in present:
                    remove(path)
            restore_copy(self._job.checkpoint, self._folder, Path(self.path))
        except UnusableCheckpoint as error:
            raise TrialEnded(Failure("not_resumed", str(error))) from None

    def upload(self, last: bool = False) -> None:
        if not (self._leads and self._folder.remote):
            return
        if not last and time.monotonic() - self._uploaded_at < _SECONDS_BETWEEN_UPLOADS:
            return
        files = [path for path in files_in(Path(self.path)) if not path.is_symlink()]
        for path in files:
            with contextlib.suppress(FileNotFoundError):  # a script goes on meanwhile, and may delete it
                if self._uploaded.get(path) != (changed := path.stat().st_mtime_ns):
                    self._folder.write_from(f"{self._name}/{path.relative_to(self.path)}", path)
                    self._uploaded[path] = changed
        for path in self._uploaded.keys() - set(files):
            self._folder.delete(f"{self._name}/{path.relative_to(self.path)}")
            del self._uploaded[path]
        self._uploaded_at = time.monotonic()

    def close(self) -> None:
        self._links.close()
        if self._leads and self._folder.remote and self._job.workers == 1:  # else another rank may still be at work
            shutil.rmtree(self.path, ignore_errors=True)
