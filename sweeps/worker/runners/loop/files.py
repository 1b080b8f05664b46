"""A trainer's checkpoint as files of the results folder."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from sweeps.errors import SweepError
from sweeps.messages import Job
from sweeps.record.checkpoints import (
    STATE,
    WEIGHTS,
    WITNESS,
    Checkpoint,
    UnusableCheckpoint,
    new_checkpoint,
)
from sweeps.record.storage import Folder
from trainables.failures import Failure, TrialEnded
from trainables.loop import checkpoint
from trainables.loop.trainer import Trainer
from trainables.saving import load, snapshot


@contextlib.contextmanager
def storage_errors() -> Iterator[None]:
    """So that every rank learns that the results folder is at fault, and not the trial."""
    try:
        yield
    except UnusableCheckpoint as error:
        raise ValueError(str(error)) from None
    except SweepError as error:
        raise TrialEnded(Failure("storage", str(error))) from None


def copy_files(trainer: Trainer, states: list[Any], resumable: bool, whole: bool = False) -> dict[str, Any]:
    """Snapshots of the files that this rank writes, but for the witness, which comes later. All ranks call this."""
    process_group, files = trainer.process_group, dict[str, Any]()
    if process_group.rank == 0 or process_group.is_sharded:
        files = {checkpoint.progress_file(trainer): checkpoint.copy_progress(trainer)} if resumable else {}
        weights = checkpoint.copy_weights(trainer, whole)
        if process_group.rank == 0:
            files |= {WEIGHTS: weights} | ({STATE: snapshot(states)} if any(states) else {})
    return files


def name_checkpoint(job: Job, trainer: Trainer, plain: bool) -> Checkpoint:
    """The same on every rank."""
    return trainer.process_group.gather(new_checkpoint(job.trial_id, trainer.step, plain))[0]


def write_files(saved: Checkpoint, folder: Folder, files: dict[str, Any]) -> None:
    """Empties `files` as it goes, to free their memory."""
    with storage_errors():
        while files:
            name = next(reversed(files))
            saved.write_by(folder, name, partial(torch.save, files.pop(name)))


def list_every_ranks_files(saved: Checkpoint, process_group: Any) -> None:
    """Waits until all ranks of a sharded model have written theirs."""
    for files in process_group.gather_beside(saved.files) if process_group.is_sharded else ():
        saved.files.update(files)


def load_file(job: Job, folder: Folder, file: str) -> Any:
    """None for an optional file that the job's checkpoint does not have."""
    assert job.checkpoint
    if file in (STATE, WITNESS) and file not in job.checkpoint.files:
        return None
    with storage_errors():
        return load(job.checkpoint.read(folder, file))
