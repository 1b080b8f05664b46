"""Which checkpoints the results folder holds, and deleting those that nothing needs."""

import contextlib
import itertools
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePath

from sweeps.digests import checksum
from sweeps.errors import StorageError, SweepError
from sweeps.record.checkpoints import BEST, CHECKPOINTS, REFIT, SCORED, WEIGHTS, Checkpoint, UnusableCheckpoint
from sweeps.record.state import Record
from sweeps.record.storage import Folder, is_inside
from sweeps.record.trial import Trial


def scoring_checkpoint(trial: Trial) -> Checkpoint | None:
    return trial.scoring_epoch.checkpoint if trial.scoring_epoch else None


class MissingWeights(SweepError):
    pass


def read_weights(folder: Folder, trial: Trial) -> bytes | None:
    """The weights of the trial's scoring epoch, or None if its runner gives no weights."""
    if (checkpoint := scoring_checkpoint(trial)) is None:
        return None
    if not folder.exists(checkpoint.path(WEIGHTS)):
        raise MissingWeights(f"the weights of {trial.id} were pruned")
    try:
        return checkpoint.read(folder, WEIGHTS)
    except UnusableCheckpoint as error:
        raise MissingWeights(str(error)) from None


def export_name(trial: Trial) -> str:
    return REFIT if trial.is_refit else BEST


def read_export(folder: Folder, trial: Trial) -> bytes | None:
    """best.pt or refit.pt, if a worker made it for this trial."""
    exported = trial.scoring_epoch and trial.scoring_epoch.exported
    data = folder.read(export_name(trial)) if exported else None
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
        for name in self._folder.walk(CHECKPOINTS):
            self._files.setdefault(name.partition(".")[0], set()).add(f"{CHECKPOINTS}/{name}")
        self.delete(name for name in self._files.pop("", ()) if name.endswith(".partial"))

    def delete_unrecorded(self, job_id: str) -> None:
        """Deletes the checkpoints of a job that the record does not know."""
        self.delete(f"{CHECKPOINTS}/{name}" for name in self._folder.list(CHECKPOINTS) if name.startswith(f"{job_id}."))
        self._deleter.submit(int).result()  # its next job has the same folder

    def incomplete(self, ended: Container[str]) -> Iterator[str]:
        """A notice for each trial that would go on from a checkpoint, if that had not lost a file.

        `ended` has the ids of the trials that had ended before this launch, which may have reopened some.
        """
        self.rescan()
        for trial in self._record.members.values():
            last = trial.epochs[-1].checkpoint if trial.epochs else None
            if not (last and last.is_resumable and (missing := last.paths - self._files.get(trial.id, set()))):
                continue
            # Pruning leaves at most the weights, and only happens to a trial that has ended or paused.
            may_be_pruned = trial.id in ended or trial.passed == len(trial.epochs)
            if not may_be_pruned or last.paths - missing - last.scored_paths:
                yield (
                    f"The checkpoint {last.name} cannot be used ({self._folder.show(min(missing))} is missing), "
                    "so its trial starts over."
                )

    def add(self, trial_id: str, checkpoint: Checkpoint) -> None:
        self._files.setdefault(trial_id, set()).update(checkpoint.paths)

    def weights_of(self, trial: Trial) -> str | None:
        """The file of its scoring epoch, unless that was pruned."""
        checkpoint = scoring_checkpoint(trial)
        is_whole = checkpoint and checkpoint.scored_paths <= self._files.get(trial.id, set())
        return checkpoint.path(WEIGHTS) if checkpoint and is_whole else None

    def drop_if_damaged(self, trial: Trial) -> str | None:
        """The name of its weights, if they are not as they were written."""
        name, checkpoint = self.weights_of(trial), scoring_checkpoint(trial)
        if name is None or checkpoint is None:
            return None
        with contextlib.suppress(UnusableCheckpoint):
            for file in sorted(checkpoint.files.keys() & SCORED):
                name = checkpoint.path(file)
                checkpoint.read(self._folder, file)
            return None
        self._delete_all_but(files := self._files[trial.id], files - {name})
        files.remove(name)
        return name

    def resumable(self, trial: Trial) -> list[Checkpoint]:
        """A task's own checkpoint may turn out unusable, so the one before it is kept too."""
        files = self._files.get(trial.id, set())
        whole = (saved for saved in trial.checkpoints if saved.is_resumable and saved.paths <= files)
        return list(itertools.islice(whole, 2))

    def resume_point(self, trial: Trial) -> Checkpoint | None:
        return next(iter(self.resumable(trial)), None)

    def prune(self, trial: Trial, keep_weights: bool) -> None:
        """Leaves what an unfinished trial resumes from, and the scoring epoch's weights if they are wanted."""
        paused = trial.id in self.paused
        scored = scoring_checkpoint(trial) if (keep_weights or paused) and self.weights_of(trial) else None
        needed = scored.scored_paths if scored else set()
        for saved in self.resumable(trial) if trial.may_go_on or paused else ():
            needed |= saved.paths
        files = self._files.get(trial.id, set())
        self._delete_all_but(files, needed)
        files &= needed

    def discard(self, trial: Trial) -> None:
        """Deletes the trial's checkpoints, so that it starts over in this launch or in any later one."""
        self._delete_all_but(self._files.pop(trial.id, set()), set())

    def delete_checkpoint(self, trial_id: str, checkpoint: Checkpoint) -> None:
        self._files.get(trial_id, set()).difference_update(checkpoint.paths)
        self._delete_all_but(checkpoint.paths, set())

    def _delete_all_but(self, files: set[str], needed: set[str]) -> None:
        """A directory goes whole, unless it holds a file that is needed."""
        kept = set(map(_directory_of, needed))
        self.delete({name if _directory_of(name) in kept else _directory_of(name) for name in files - needed} - kept)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            self._deleter.submit(self._try_delete, name, self._record.events)

    def delete_matches(self, top: str, pattern: str) -> None:
        """Deletes what a glob matches in a subfolder."""
        self._deleter.submit(self._try_delete_matches, top, pattern)

    def _try_delete_matches(self, top: str, pattern: str) -> None:
        with contextlib.suppress(StorageError):
            for match in matches_in(self._folder, top, pattern):
                if self._folder.remote or is_inside(self._folder.path(f"{top}{match}"), self._folder.path(top)):
                    self._folder.delete(f"{top}{match}")

    def _try_delete(self, name: str, seq: int) -> None:
        with contextlib.suppress(StorageError):  # the next launch finds it again
            self._wait_until_stored(seq)  # until then, a resume would look for this file
            self._folder.delete(name)

    def close(self) -> None:
        self._deleter.shutdown()


def matches_in(folder: Folder, top: str, pattern: str) -> set[PurePath]:
    """What a glob matches in a subfolder, as paths that start with a slash."""
    paths = (PurePath("/", name) for name in folder.walk(top))
    return {part for path in paths for part in (path, *path.parents[:-1]) if _matches(part, pattern)}


def _matches(path: PurePath, pattern: str) -> bool:
    return path.match(pattern.rpartition("**/")[2] if "**/" in pattern else f"/{pattern}")


def _directory_of(path: str) -> str:
    """A file of formats 1 and 2 lies in no directory, and stands for itself."""
    return "/".join(path.split("/")[:2])
