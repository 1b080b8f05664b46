"""The Tune trainable: an actor that is reused from job to job, and hands on what its job says. It runs no task code."""

import json
import sys
from dataclasses import asdict
from typing import Any

import ray
from ray import tune

from sweeps.backends.ray.hosting import new_host, place
from sweeps.backends.ray.protocol import Context
from sweeps.messages import Job
from sweeps.worker.host import Batches

JOB_KEY, MESSAGES_KEY = "_job", "_messages"


def job_config(job: Job, group_host: dict[str, Any] | None) -> str:
    """`group_host` is the placement of the Tune actor of a job that runs in a Ray Train group."""
    return json.dumps([asdict(job), group_host])


def read_job(config: dict[str, Any]) -> tuple[Job, dict[str, Any] | None]:
    fields, group_host = json.loads(config[JOB_KEY])
    return Job.from_json(fields), group_host


class SweepTrainable(tune.Trainable):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        is_hidden = sys.modules.setdefault("IPython", None) is None  # type: ignore[arg-type]
        super().__init__(*arguments, **named)  # which would import it, only to mute it
        if is_hidden:
            del sys.modules["IPython"]

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        job, group_host = read_job(config)
        # A group reserves its own CPUs. If its Tune actor held any, it could starve its own workers.
        return tune.PlacementGroupFactory(**group_host or {"bundles": [{"CPU": job.cpus, "GPU": job.gpus or 0}]})

    def setup(self, config: dict[str, Any], context: Context | None = None) -> None:
        assert context
        self._runner: Any
        self._node = ray.get_runtime_context().get_node_id()
        if read_job(config)[1]:
            from sweeps.backends.ray.group import WarmGroup

            self._runner = WarmGroup(context)
        else:
            self._runner = new_host(context)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        job, group_host = read_job(new_config)
        self._batches: Batches = (
            self._runner.run(job) if group_host else self._runner.run(job, place(job, self._runner))
        )
        self._answer: bool | None = None
        self._introduction = ray.get_runtime_context().current_actor
        return True

    def step(self) -> dict[str, Any]:
        """Tune has no way to answer a result but to ask for the next, so the first brings a handle for `stop_job`."""
        batch = self._batches.send(self._answer)
        while not batch:
            batch = next(self._batches)
        handle, self._introduction, self._answer = self._introduction, None, None
        nodes = [self._node, *getattr(self._runner, "nodes", ())]
        return {MESSAGES_KEY: [handle, batch, nodes]}  # in a list, which Tune does not flatten

    def stop_job(self) -> None:
        self._answer = False

    def cleanup(self) -> None:
        self._batches.close()
        self._runner.close()
