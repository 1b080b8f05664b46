"""Checkpoint files: their names, their checksums, and deleting those that nothing needs.

A checkpoint is written once, under a name of its own, and counts only when the record names it.
"""

import contextlib
import io
import uuid
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from sweeps.digests import checksum
from sweeps.errors import StorageError, SweepError
from sweeps.record.state import Record
from sweeps.record.storage import Folder
from sweeps.record.trial import TRAINED_ONLY, Checkpoint, Trial

CHECKPOINTS = "checkpoints"
BEST = "best.pt"


def new_checkpoint(trial_id: str, step: int, plain: bool) -> str:
    return f"{trial_id}.epoch{step}.{uuid.uuid4().hex[:8]}{'' if plain else TRAINED_ONLY}"


def weights_file(checkpoint: str) -> str:
    return f"{CHECKPOINTS}/{checkpoint}.weights.pt"


def progress_file(checkpoint: str) -> str:
    return f"{CHECKPOINTS}/{checkpoint}.progress.pt"


def is_whole(checkpoint: Checkpoint, name: str, data: bytes) -> bool:
    if name in checkpoint.checksums:
        return checksum(data) == checkpoint.checksums[name]
    try:  # format 1 has no checksums, but torch's files are zip archives, which have their own
        return zipfile.ZipFile(io.BytesIO(data)).testzip() is None
    except Exception:
        return False


def scoring_checkpoint(trial: Trial) -> Checkpoint | None:
    return trial.scoring_epoch.checkpoint if trial.scoring_epoch else None


class MissingWeights(SweepError):
    pass


def read_weights(folder: Folder, trial: Trial) -> bytes | None:
    """Those of its scoring epoch. None for a loop of the task's own, which has none."""
    if (checkpoint := scoring_checkpoint(trial)) is None:
        return None
    data = folder.read(name := weights_file(checkpoint.name))
    if data is None:
        raise MissingWeights(f"the weights of {trial.id} were pruned")
    if not is_whole(checkpoint, name, data):
        raise MissingWeights(f"{folder.show(name)} is damaged")
    return data


def read_export(folder: Folder, trial: Trial) -> bytes | None:
    """best.pt, if a worker made it for this trial."""
    exported = trial.scoring_epoch and trial.scoring_epoch.exported
    data = folder.read(BEST) if exported else None
    return data if data and checksum(data) == exported else None


def needs_export(trial: Trial) -> bool:
    return (checkpoint := scoring_checkpoint(trial)) is not None and not checkpoint.is_plain


class CheckpointKeeper:
    def __init__(self, folder: Folder, record: Record, wait_until_stored: Callable[[int], None]) -> None:
        self._folder, self._record, self._wait_until_stored = folder, record, wait_until_stored
        self._deleter = ThreadPoolExecutor(1)  # off the driver's thread: on an object store each takes a round trip
        self._files: dict[str, set[str]] = {}
        self.paused: set[str] = set()
        """The paused trials that keep their checkpoint."""

    def rescan(self) -> None:
        """Finds what the record never heard of too: files that a killed worker had just written."""
        self._deleter.submit(int).result()
        self._files = {}
        for name in self._folder.list(CHECKPOINTS):
            self._files.setdefault(name.partition(".")[0], set()).add(f"{CHECKPOINTS}/{name}")
        self.delete(name for name in self._files.pop("", ()) if name.endswith(".partial"))

    def add(self, trial_id: str, checkpoint: Checkpoint) -> None:
        self._files.setdefault(trial_id, set()).update(checkpoint.checksums)

    def weights_of(self, trial: Trial) -> str | None:
        """The file of its scoring epoch, unless that was pruned."""
        checkpoint = scoring_checkpoint(trial)
        name = checkpoint and weights_file(checkpoint.name)
        return name if name and name in self._files.get(trial.id, ()) else None

    def drop_if_damaged(self, trial: Trial) -> str | None:
        """The name of its weights, if they are not as they were written."""
        name, checkpoint = self.weights_of(trial), scoring_checkpoint(trial)
        if name is None or checkpoint is None or is_whole(checkpoint, name, self._folder.read(name) or b""):
            return None
        self._files[trial.id].remove(name)
        self.delete([name])
        return name

    def resume_point(self, trial: Trial) -> Checkpoint | None:
        last = trial.epochs[-1].checkpoint if trial.epochs else None
        return last if last and _both(last) <= self._files.get(trial.id, set()) else None

    def prune(self, trial: Trial, keep_weights: bool) -> None:
        """Leaves what an unfinished trial resumes from, and the scoring epoch's weights if they are wanted."""
        paused = trial.id in self.paused
        needed = {self.weights_of(trial)} if keep_weights or paused else set()
        if (trial.may_go_on or paused) and (last := self.resume_point(trial)):
            needed |= _both(last)
        files = self._files.get(trial.id, set())
        self.delete(files - needed)
        files &= needed

    def discard(self, trial: Trial) -> None:
        """So that it starts over, in this launch or in any later one."""
        self.delete(self._files.pop(trial.id, ()))

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            self._deleter.submit(self._try_delete, name, self._record.events)

    def _try_delete(self, name: str, seq: int) -> None:
        with contextlib.suppress(StorageError):  # the next launch finds it again
            self._wait_until_stored(seq)  # until then, a resume would look for this file
            self._folder.delete(name)

    def close(self) -> None:
        self._deleter.shutdown()


def _both(checkpoint: Checkpoint) -> set[str]:
    return {weights_file(checkpoint.name), progress_file(checkpoint.name)}
