"""A Ray Train worker group that outlives its trial and takes the next one."""

import contextlib
import os
import shutil
import tempfile
import threading
import time
from typing import Any

import ray
import ray.train
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.runtime.job import Context, Job, Report, failure_report, loss_of_worker
from sweeps.runtime.mailbox import Mailbox
from sweeps.runtime.ray_private import lean_torch_trainer

IDLE_SECONDS = 20
START_SECONDS = 1800
_TRAIN_SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a pre-empted node is a lost one, which the driver retries
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TORCH_PROCESS_GROUP_SHUTDOWN_TIMEOUT_S": "2",
}


def serve_jobs(config: dict[str, Any]) -> None:
    """The group's train_loop_per_worker. It ends when its placement group is removed."""
    import torch.distributed
    from ray.train.torch import get_device

    from sweeps.runtime.process import Station
    from sweeps.runtime.worker import run_job

    mailbox, station = config["mailbox"], Station(ray.get(config["context"][0]))
    rank, placement_group = ray.train.get_context().get_world_rank(), ray.util.get_current_placement_group()
    if meeting := config["meeting"]:
        os.environ.update(dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)))
        os.environ.update(dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(meeting["world_size"])))
        torch.distributed.init_process_group(**meeting, rank=rank)
    while True:
        number, job = ray.get(mailbox.next_job.remote(rank, placement_group))

        def deliver(report: Report, number: int = number) -> bool:
            return bool(ray.get(mailbox.deliver.remote(number, report)))

        run_job(job, station, get_device(), ray.util.get_node_ip_address(), deliver)


def _torch_config(backend: str, private: bool) -> Any:
    """Train's workers meet at a store that listens on every interface, and that asks DNS for each client's name.
    Those of a private Ray meet in a file instead, in `serve_jobs`."""
    from ray.train.torch import TorchConfig

    class Unconnected(TorchConfig().backend_cls):  # type: ignore[misc]
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            pass

    class PrivateConfig(TorchConfig):
        backend_cls = Unconnected

    return (PrivateConfig if private else TorchConfig)(backend=backend)


class _Group:
    """One `TorchTrainer.fit()`."""

    def __init__(self, job: Job, context: Any, private: bool) -> None:
        self.shape, self.opened = (job.workers, job.cpus, job.gpus), time.monotonic()
        self.error: str | None = None
        # Beside this actor, but outside its placement group, which has room for nothing else.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self.mailbox: Any = ray.remote(Mailbox).options(num_cpus=0, scheduling_strategy=here).remote(job.workers)
        threading.Thread(target=self._fit, args=(job, context, private), daemon=True).start()

    def _fit(self, job: Job, context: Any, private: bool) -> None:
        scratch = tempfile.mkdtemp(prefix="ray-sweeps-train-")
        try:
            backend = "nccl" if job.gpus >= 1 else "gloo"  # NCCL needs a GPU for each rank
            meeting = {"backend": backend, "init_method": f"file://{scratch}/store", "world_size": job.workers}
            per_worker = {"CPU": job.cpus} | ({"GPU": job.gpus} if job.gpus else {})
            lean_torch_trainer(
                serve_jobs,
                train_loop_config={"mailbox": self.mailbox, "context": [context], "meeting": private and meeting},
                scaling_config=ray.train.ScalingConfig(
                    num_workers=job.workers, use_gpu=job.gpus > 0, resources_per_worker=per_worker
                ),
                torch_config=_torch_config(backend, private),
                run_config=ray.train.RunConfig(
                    storage_path=scratch, failure_config=ray.train.FailureConfig(max_failures=0)
                ),
            ).fit()
            self.error = "the worker group ended"
        except BaseException as error:
            self.error = str(error)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def placement_group(self) -> Any:
        with contextlib.suppress(RayError):
            return ray.get(self.mailbox.placement_group.remote(), timeout=5)

    def close(self) -> None:
        """Removing the placement group ends the workers wherever they are, in a collective too."""
        if placement_group := self.placement_group():
            ray.util.remove_placement_group(placement_group)
        ray.kill(self.mailbox)


class WarmGroup:
    def __init__(self, context: Context) -> None:
        os.environ.update(_TRAIN_SETTINGS)
        self._context, self._private = ray.put(context), context.private
        self._group: _Group | None = None
        self._number = 0
        self._idle_timer: threading.Timer | None = None

    def begin(self, job: Job) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
            self._idle_timer.join()
            self._idle_timer = None
        if self._group and (self._group.error or self._group.shape != (job.workers, job.cpus, job.gpus)):
            self.close()
        self._group = self._group or _Group(job, self._context, self._private)
        self._number += 1
        self._group.mailbox.begin.remote(self._number, job)

    def next_report(self) -> Report:
        group = self._group
        assert group
        pending, started = group.mailbox.next_report.remote(self._number), False
        while not ray.wait([pending], timeout=0.25)[0]:
            if group.error:
                self.close()
                return failure_report(loss_of_worker(group.error))
            if (
                not started
                and time.monotonic() - group.opened > START_SECONDS
                and not (started := bool(group.placement_group()))
            ):
                # Raising ends this actor and Train's controller with it, which would otherwise try for ever.
                raise TimeoutError(f"the worker group did not start within {START_SECONDS} s")
        report: Report = ray.get(pending)
        if report.get("broken"):
            if report["failure"]["kind"] == "lost":
                report = self._with_trains_diagnosis(group, report)
            self.close()
        return report

    @staticmethod
    def _with_trains_diagnosis(group: _Group, report: Report) -> Report:
        """A rank sees only a closed link. Train soon learns whether the memory monitor closed it."""
        deadline = time.monotonic() + 5
        while group.error is None and time.monotonic() < deadline:
            time.sleep(0.1)
        return failure_report(loss_of_worker(group.error or report["failure"]["message"]))

    def end(self) -> None:
        if self._group and self._idle_timer is None:
            ray.get(self._group.mailbox.end.remote(self._number))
            # An idle group must not hold for good what another one is waiting for.
            self._idle_timer = threading.Timer(IDLE_SECONDS, self.close)
            self._idle_timer.daemon = True
            self._idle_timer.start()

    def close(self) -> None:
        group, self._group = self._group, None
        if group:
            group.close()
