"""Going on from a checkpoint, and the two halves of a rehearsal, which `sweeps.controller.resumes` compares."""

import math

from sweeps.messages import Job, Rehearsed
from sweeps.record.checkpoints import STATE, WEIGHTS, WITNESS
from sweeps.record.storage import Folder
from sweeps.worker.assignment import Send
from sweeps.worker.runners.loop.files import copy_files, list_every_ranks_files, load_file, name_checkpoint, write_files
from trainables.failures import Failure, TrialEnded, text_of
from trainables.loop import checkpoint, witness
from trainables.loop.trainer import Trainer
from trainables.outcome import tolerance
from trainables.state.task_state import names_of

_REHEARSED_UPDATES = 25


def resume(job: Job, trainer: Trainer, folder: Folder) -> None:
    """Raises a `not_resumed` failure unless the trainer goes on as the one that wrote the checkpoint did."""
    seen = _restore(job, trainer, folder)
    trainer.process_group.meter.restart()
    if not seen:
        return
    try:
        _, gap, lacking = witness.compare_with(trainer, seen)
    except TrialEnded as ended:
        if ended.failure.kind != "diverged" or not seen["trace"]:
            raise
        gap, lacking = math.inf, set()
    gaps, places = zip(*trainer.process_group.gather((gap, lacking)), strict=True)
    if any(places) or max(gaps) > tolerance(job.loop.noise, *_numerics(trainer)):
        raise TrialEnded(Failure("not_resumed", names_of(set().union(*places))))


def _numerics(trainer: Trainer) -> tuple[bool, bool]:
    """Whether it trains on a CPU, and whether it computes in float32 or better."""
    sizes = [trainer.dtype.itemsize, *(parameter.element_size() for parameter in trainer.model.parameters())]
    return trainer.process_group.device.type == "cpu", min(sizes) >= 4


def _restore(job: Job, trainer: Trainer, folder: Folder) -> witness.Witness:
    """Gives this rank's witness, which checkpoints of formats 1 and 2 lack. If the files cannot be used, say after an
    edit kept by --keep-trials, the trainer is left as it is, to start over."""
    assert job.checkpoint
    saved, problem = [], None
    with trainer.process_group.together():
        try:
            saved = [
                load_file(job, folder, file) for file in (WEIGHTS, checkpoint.progress_file(trainer), STATE, WITNESS)
            ]
            checkpoint.check(trainer, saved[0])
        except TrialEnded:
            raise
        except Exception as error:
            problem = text_of(error).partition("\n")[0]
    if problem := next(filter(None, trainer.process_group.gather(problem)), None):
        trainer.notices.append(
            f"The checkpoint {job.checkpoint.name} cannot be used ({problem}), so its trial starts over."
        )
        return {}
    with trainer.process_group.together():
        checkpoint.restore(trainer, *saved[:3])
    return dict(checkpoint.own_part(trainer, saved[3]))


def _parts_of_a_stretch(trainer: Trainer) -> int:
    return max(int(trainer.windows.updates_per_stretch / _REHEARSED_UPDATES), 1)


def rehearse(job: Job, trainer: Trainer, folder: Folder, send: Send) -> None:
    """Trains two short stretches unbroken, each with a whole evaluation, and writes a checkpoint between them."""
    assert job.checkpoint
    parts, process_group = _parts_of_a_stretch(trainer), trainer.process_group
    if parts > 1 or job.checkpoint.step + 2 <= trainer.settings.training.evaluations:  # else a schedule would run out
        _restore(job, trainer, folder)
    trainer.windows.evaluations_per_epoch *= parts
    trainer.step *= parts
    trainer.advance()
    saved, states = name_checkpoint(job, trainer, plain=False), checkpoint.gather_states(trainer)
    files = copy_files(trainer, states, resumable=True)
    seen = witness.take_witness(trainer, states[process_group.rank].get("changes", {}))
    witnesses, metrics = process_group.gather(seen), trainer.advance().metrics
    write_files(saved, folder, files if process_group.rank else files | {WITNESS: witnesses})
    list_every_ranks_files(saved, process_group)
    if process_group.rank == 0:
        send(Rehearsed(seen["trace"], metrics, *_numerics(trainer), checkpoint=saved))


def repeat(job: Job, trainer: Trainer, folder: Folder, send: Send) -> None:
    """Trains a rehearsal's second stretch again, from its checkpoint."""
    trainer.windows.evaluations_per_epoch *= _parts_of_a_stretch(trainer)
    if seen := _restore(job, trainer, folder):
        trace, _, lacking = witness.compare_with(trainer, seen)
        metrics = trainer.advance().metrics
        if trainer.process_group.rank == 0:
            send(Rehearsed(trace, metrics, *_numerics(trainer), lacking=names_of(lacking)))
