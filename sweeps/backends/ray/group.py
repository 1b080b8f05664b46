"""A Ray Train worker group that outlives its job and takes the next one. Each worker is the host of one rank."""

import contextlib
import os
import secrets
import shutil
import tempfile
import threading
import time
from dataclasses import replace
from typing import Any

import ray
import ray.train
from ray.exceptions import RayError
from ray.train.backend import Backend, BackendConfig
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.backends.ranks import Rendezvous, as_rank, one_ending, seconds_for_the_others
from sweeps.backends.ray import private
from sweeps.backends.ray.hosting import gpu_ids, new_host, place
from sweeps.backends.ray.mailbox import Mailbox
from sweeps.backends.ray.protocol import NO_ROOM, Context
from sweeps.lending.addresses import interfaces
from sweeps.messages import Ended, Failed, Heartbeat, Job, Message, Report, Saved
from sweeps.runners import RUNNERS
from sweeps.worker.assignment import Placement, free_port
from sweeps.worker.endings import loss_of_worker
from sweeps.worker.host import Batches, Host

IDLE_SECONDS = 20
START_SECONDS = 1800
_TRAIN_SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # the engine watches for all groups
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def serve_jobs(config: dict[str, Any]) -> None:
    """The group's train_loop_per_worker. It ends when its placement group is removed."""
    mailbox, context = config["mailbox"], ray.get(config["context"][0])
    host, rank = new_host(context), ray.train.get_context().get_world_rank()
    # As under torchrun, a rank sees the GPUs of its node's other ranks. Train would do that only for NVIDIA's.
    seen = ray.get(mailbox.gpus_on.remote(ray.get_runtime_context().get_node_id(), gpu_ids()))
    while True:
        job = ray.get(mailbox.next_job.remote(rank, ray.util.get_current_placement_group()))
        aborted, answer = mailbox.aborted.remote(), None
        batches, batch = host.run(job, _place_rank(job, host, seen, mailbox, context.private)), list[Message]()
        while Ended() not in batch:
            batch, answer = batches.send(answer), None
            if (batch and not ray.get(mailbox.deliver.remote(rank, batch))) or ray.wait([aborted], timeout=0)[0]:
                answer = False


def _place_rank(job: Job, host: Host, seen: list[str], mailbox: Any, on_one_machine: bool) -> Placement:
    placement, train = place(job, host, seen), ray.train.get_context()
    if job.workers == 1:
        return placement
    if not os.environ.get("GLOO_SOCKET_IFNAME") and (name := interfaces().get(placement.node)):
        # Gloo would take the address of the host's name, which is often 127.0.1.1.
        placement = replace(placement, environment=placement.environment | {"GLOO_SOCKET_IFNAME": name})
    rank, offer = train.get_world_rank(), None
    if rank == 0:
        store = f"{host.templates.scratch}/store-{secrets.token_hex(6)}" if on_one_machine else None
        offer = Rendezvous(placement.node, free_port(placement.node), store)
    on_node = train.get_local_rank(), train.get_local_world_size(), train.get_node_rank()
    return as_rank(placement, job, rank, on_node, ray.get(mailbox.meet.remote(offer)))


class _Unconnected(Backend):
    """Train places the workers and gives them ranks and devices. The trials' processes make the process group."""


class _Config(BackendConfig):
    backend_cls = _Unconnected


class _Group:
    """The workers of one Ray Train `fit()`, which runs in a thread."""

    def __init__(self, job: Job, context: Any) -> None:
        self.resources, self.opened = job.resources, time.monotonic()
        self.error: str | None = None
        self.nodes: list[str] = []
        # Beside this actor, but outside its placement group, which has room for nothing else.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self.mailbox: Any = ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=here).remote(job.workers)
        threading.Thread(target=self._fit, args=(job, context), daemon=True).start()

    def _fit(self, job: Job, context: Any) -> None:
        scratch = tempfile.mkdtemp(prefix="ray-sweeps-train-")
        try:
            per_worker = {"CPU": job.cpus} | ({"GPU": job.gpus} if job.gpus else {})
            settings: dict[str, Any] = {
                "train_loop_config": {"mailbox": self.mailbox, "context": [context]},
                "scaling_config": ray.train.ScalingConfig(
                    num_workers=job.workers,
                    use_gpu=bool(job.gpus),
                    resources_per_worker=per_worker,
                    placement_strategy="STRICT_PACK" if job.packed else "PACK",
                ),
                "run_config": ray.train.RunConfig(
                    storage_path=scratch, failure_config=ray.train.FailureConfig(max_failures=0)
                ),
            }
            (private.lean_trainer(serve_jobs, backend_config=_Config(), **settings) or _torch_trainer(settings)).fit()
            self.error = "the worker group ended"
        except BaseException as error:
            self.error = str(error)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def placement_group(self) -> Any:
        with contextlib.suppress(RayError):
            return ray.get(self.mailbox.placement_group.remote(), timeout=5)

    def next_batch(self, answer: bool | None) -> tuple[int, list[Message]] | None:
        """The next rank to speak and its messages, or None if the group has broken."""
        pending, started = self.mailbox.next_batch.remote(answer), False
        while not ray.wait([pending], timeout=0.25)[0]:
            if self.error:
                return None
            if (
                not started
                and time.monotonic() - self.opened > START_SECONDS
                and not (started := bool(self.placement_group()))
            ):
                # Raising ends this actor and Train's controller with it, which would otherwise try for ever.
                raise TimeoutError(NO_ROOM)
        rank, batch = ray.get(pending)
        if not self.nodes and (placed := self.placement_group()):
            self.nodes = list(ray.util.placement_group_table(placed)["bundles_to_node_id"].values())
        return rank, batch

    def close(self) -> None:
        """Removing the placement group ends the workers wherever they are."""
        if placement_group := self.placement_group():
            ray.util.remove_placement_group(placement_group)
        ray.kill(self.mailbox)


def _torch_trainer(settings: dict[str, Any]) -> Any:
    from ray.train.torch import TorchConfig, TorchTrainer

    class Config(TorchConfig):
        backend_cls = _Unconnected
        train_func_context = contextlib.nullcontext

    return TorchTrainer(serve_jobs, torch_config=Config(), **settings)


class WarmGroup:
    def __init__(self, context: Context) -> None:
        os.environ.update(_TRAIN_SETTINGS)
        self._context = ray.put(context)
        self._group: _Group | None = None
        self._idle_timer: threading.Timer | None = None

    @property
    def nodes(self) -> list[str]:
        return self._group.nodes if self._group else []

    def run(self, job: Job) -> Batches:
        """Runs a job as `Host.run` does, with one ending for all the ranks."""
        group = self._group_for(job)
        ray.get(group.mailbox.begin.remote(job))
        ended, stopped, answer = 0, False, None
        closing: list[tuple[int, Message]] = []
        while ended < job.workers:
            if (received := group.next_batch(answer)) is None:
                closing.append((0, Failed(loss_of_worker(group.error or ""))))
                self.close()
                break
            (rank, batch), answer = received, None
            if Ended() in batch:
                ended += 1
                closing += [(rank, each) for each in batch[:-1]]
                if (seconds := seconds_for_the_others(batch, stopped)) is not None:
                    group.mailbox.abort.remote(seconds)
                continue
            if (yield batch) is False:
                stopped = True
                if not RUNNERS[job.runner].is_overheard:
                    group.mailbox.abort.remote(0)
            answer = not stopped if isinstance(batch[-1], Report | Saved | Heartbeat) else None
        if any(isinstance(message, Failed) and message.failure.gpu for _, message in closing):
            self.close()  # so that the next group gets other GPUs
        if self._group:
            group.mailbox.abort.remote(0)  # which lets the workers' waits for it end
            # An idle group must not hold for good what another one is waiting for.
            self._idle_timer = threading.Timer(IDLE_SECONDS, self.close)
            self._idle_timer.daemon = True
            self._idle_timer.start()
        yield [*one_ending(job, closing, stopped), Ended()]

    def _group_for(self, job: Job) -> _Group:
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer.join()
        if self._group and (self._group.error or self._group.resources != job.resources):
            self.close()
        self._group = self._group or _Group(job, self._context)
        return self._group

    def close(self) -> None:
        group, self._group = self._group, None
        if group:
            group.close()
