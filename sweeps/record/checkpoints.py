"""Checkpoint files: their names, and deleting those that nothing needs.

A checkpoint is written once, under a name of its own, and counts only when the record names it.
"""

import contextlib
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from sweeps.errors import StorageError
from sweeps.record.state import Trial
from sweeps.record.storage import Folder

CHECKPOINTS = "checkpoints"


def new_checkpoint(trial_id: str, epoch: int) -> str:
    return f"{trial_id}.epoch{epoch}.{uuid.uuid4().hex[:8]}"


def weights_file(checkpoint: str) -> str:
    return f"{CHECKPOINTS}/{checkpoint}.weights.pt"


def progress_file(checkpoint: str) -> str:
    return f"{CHECKPOINTS}/{checkpoint}.progress.pt"


def scoring_weights(trial: Trial) -> str | None:
    epoch = trial.scoring_epoch
    return weights_file(epoch.checkpoint) if epoch and epoch.checkpoint else None


class CheckpointKeeper:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._deleter = ThreadPoolExecutor(1)  # off the driver's thread: on an object store each takes a round trip
        self._files: dict[str, set[str]] = {}
        self.rescan()

    def rescan(self) -> None:
        """Finds what the record never heard of too: files that a killed worker had just written."""
        self._files = {}
        for name in self._folder.list(CHECKPOINTS):
            self._files.setdefault(name.partition(".")[0], set()).add(f"{CHECKPOINTS}/{name}")
        self._delete(name for name in self._files.pop("", ()) if name.endswith(".partial"))

    def add(self, trial_id: str, checkpoint: str) -> None:
        self._files.setdefault(trial_id, set()).update((weights_file(checkpoint), progress_file(checkpoint)))

    def has_weights(self, trial: Trial) -> bool:
        return scoring_weights(trial) in self._files.get(trial.id, ())

    def resume_point(self, trial: Trial) -> str | None:
        last = trial.epochs[-1].checkpoint if trial.epochs else None
        return last if last and {weights_file(last), progress_file(last)} <= self._files.get(trial.id, set()) else None

    def prune(self, trial: Trial, keep_weights: bool) -> None:
        """Leaves what an unfinished trial resumes from, and the scoring epoch's weights if they are wanted."""
        needed = {scoring_weights(trial)} if keep_weights else set()
        if trial.may_go_on and (last := self.resume_point(trial)):
            needed |= {weights_file(last), progress_file(last)}
        files = self._files.get(trial.id, set())
        self._delete(files - needed)
        files &= needed

    def _delete(self, names: Iterable[str]) -> None:
        for name in names:
            self._deleter.submit(self._try_delete, name)

    def _try_delete(self, name: str) -> None:
        with contextlib.suppress(StorageError):  # the next launch finds it again
            self._folder.delete(name)

    def close(self) -> None:
        self._deleter.shutdown()
