"""The Tune trainable: an actor that is reused from trial to trial, and hands on one report per step."""

import queue
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from sweeps.runtime.job import REPORT_KEY, Context, Job, Report

if TYPE_CHECKING:
    from sweeps.runtime.group import WarmGroup


class OwnProcess:
    """Runs jobs in a thread of the actor, so that an epoch can train while the last one's report is under way."""

    def __init__(self, context: Context) -> None:
        from sweeps.runtime.process import Station  # torch stays out of the driver, which imports this module too

        self._station = Station(context)
        self._thread = ThreadPoolExecutor(1)

    def begin(self, job: Job) -> None:
        import torch

        from sweeps.runtime.worker import run_job
        from trainables.devices import best_device

        reports, verdicts = self._reports, self._verdicts = queue.SimpleQueue[Report](), queue.SimpleQueue[bool]()
        self._answer_due = False

        def deliver(report: Report) -> bool:
            reports.put(report)
            goes_on = verdicts.get()
            if not goes_on:
                verdicts.put(False)  # and so for anything that it delivers later
            return goes_on

        device = best_device() if job.gpus else torch.device("cpu")
        self._thread.submit(run_job, job, self._station, device, ray.util.get_node_ip_address(), deliver)

    def next_report(self) -> Report:
        if self._answer_due:
            self._verdicts.put(True)
        self._answer_due = True
        return self._reports.get()

    def end(self) -> None:
        self._verdicts.put(False)

    close = end


class SweepTrainable(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        job = Job.from_config(config)
        # A group reserves its own CPUs. If its Tune actor held any, it could starve its own workers.
        return tune.PlacementGroupFactory(
            [{job.group_host: 0.001} if job.group_host else {"CPU": job.cpus, "GPU": job.gpus}]
        )

    def setup(self, config: dict[str, Any], context: Context | None = None) -> None:
        assert context
        job = Job.from_config(config)
        self._executor: OwnProcess | WarmGroup
        if job.group_host:
            from sweeps.runtime import group

            self._executor = group.WarmGroup(context)
        else:
            self._executor = OwnProcess(context)
        self._executor.begin(job)

    def step(self) -> dict[str, Any]:
        report = self._executor.next_report()
        return {REPORT_KEY: [report]}  # in a list, which Tune does not flatten

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._executor.begin(Job.from_config(new_config))
        return True

    def release(self) -> None:
        """The trial is over. The driver calls this at once, since Tune's next call may be long in coming."""
        self._executor.end()

    def cleanup(self) -> None:
        self._executor.close()
