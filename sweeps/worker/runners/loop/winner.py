"""The jobs for a sweep's winner: making best.pt, and scoring the test set."""

from sweeps.digests import checksum
from sweeps.messages import Job, Tested
from sweeps.record.checkpoints import STATE, WEIGHTS
from sweeps.record.storage import Folder
from sweeps.worker.assignment import Send
from sweeps.worker.runners.loop.files import load_file, storage_errors
from trainables.loop import checkpoint
from trainables.loop.trainer import Trainer
from trainables.saving import dump
from trainables.state.task_state import names_of


def export(job: Job, trainer: Trainer, folder: Folder, send: Send) -> None:
    process_group = trainer.process_group
    with process_group.together():
        if process_group.rank == 0 or process_group.is_sharded:
            checkpoint.restore(trainer, load_file(job, folder, WEIGHTS))
            weights = checkpoint.copy_model(trainer)
        if process_group.rank == 0:
            with storage_errors():
                folder.write(job.loop.export_to, data := dump(weights), durable=True)
    if process_group.rank == 0:
        send(Tested({}, exported=checksum(data)))


def test(job: Job, trainer: Trainer, folder: Folder, send: Send) -> None:
    """Also scores the validation set again, which shows whether this is the model that was scored."""
    with trainer.process_group.together():
        states = load_file(job, folder, STATE)
        checkpoint.restore(trainer, load_file(job, folder, WEIGHTS), states=states)
        lacking = trainer.state.differing(checkpoint.own_part(trainer, states).get("changes", {}))
    sets = {"test_": trainer.datasets.test, "val_": trainer.datasets.validation}
    tested, validated = ({} if dataset is None else trainer.score(dataset, prefix) for prefix, dataset in sets.items())
    if trainer.process_group.rank == 0:
        send(Tested(tested, validation=validated, lacking=names_of(lacking)))
