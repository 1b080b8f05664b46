"""A task of three functions, in the built-in loop: on one worker, or as one rank of several."""

from functools import partial

import torch

from sweeps.errors import StorageError
from sweeps.messages import Job, Notice
from sweeps.worker.assignment import Assignment, Placement, Send
from sweeps.worker.preparation import Preparation, return_large_blocks, use_threads
from sweeps.worker.runners.loop import winner
from sweeps.worker.runners.loop.examples import open_store
from sweeps.worker.runners.loop.resuming import rehearse, repeat
from sweeps.worker.runners.loop.training import train
from trainables.failures import WorkerLost
from trainables.goal import Goal
from trainables.loop.trainer import Trainer
from trainables.parallel.joining import join_process_group
from trainables.parallel.process_group import ProcessGroup
from trainables.runtime.devices import best_device
from trainables.runtime.numerics import tensor_float_32
from trainables.task.routing import Settings


def run(given: Assignment, preparation: Preparation, send: Send) -> None:
    job, settings = given.job, Settings.from_json(given.job.settings)
    if job.gpus and torch.cuda.is_available():  # first, since load_data may call .cuda()
        torch.cuda.set_device(given.placement.gpu_index)
    preparation.load_data(settings.arguments_of("load_data"))  # on one thread, as in a template, for the same bits
    use_threads(given.threads)
    goal, store = Goal(job.metric, job.loop.maximize), open_store(job, settings)
    process_group = _process_group(job, given.placement, settings.training.strategy)
    if process_group.is_sharded:
        return_large_blocks()
    spare_cores = given.placement.cores - 1 if process_group.device.type == "cuda" else 0
    trainer = Trainer(preparation.task, settings, process_group, goal, store, spare_cores, job.loop.with_validation)
    if job.gpus and trainer.process_group.device.type == "cpu":
        trainer.notices.append("The built-in loop trains on CUDA, and on MPS with one worker. This is on the CPU.")
    folder = given.output.open()
    folder.keep_waiting = partial(_ask_for_room, send)
    purposes = {"test": winner.test, "export": winner.export, "rehearse": rehearse, "repeat": repeat}
    with tensor_float_32(settings.training.tf32):
        purposes.get(job.purpose, train)(job, trainer, folder, send)


def _ask_for_room(send: Send, error: StorageError) -> bool:
    if error.is_disk_full:
        send(Notice("The disk of the results folder is full, and trials wait for room.", disk_full=True))
    return True


def _process_group(job: Job, placement: Placement, strategy: str) -> ProcessGroup:
    device = best_device() if job.gpus else torch.device("cpu")
    if placement.rendezvous is None:
        return ProcessGroup(device, placement.node)
    if device.type == "mps":  # neither Gloo nor NCCL can reduce its tensors
        device = torch.device("cpu")
    backend = "nccl" if device.type == "cuda" and (job.gpus or 0) >= 1 else "gloo"  # NCCL needs a GPU for each rank
    try:
        torch.distributed.init_process_group(backend, rank=placement.rank, **placement.rendezvous)
    except RuntimeError as error:
        raise WorkerLost(f"rank {placement.rank} could not meet the other workers: {error}") from error
    return join_process_group(device, placement.node, strategy)
