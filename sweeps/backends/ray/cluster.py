"""The nodes of a running Ray: checking them before the start, and following them as they come and go."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.backends.ray import private
from sweeps.backends.ray.protocol import Context, Slots, Unmet
from sweeps.backends.sizing import Node, Sizing, describe_nodes, workers_on
from sweeps.errors import InputError, SweepError
from sweeps.messages import Notice
from sweeps.worker.code import Output
from trainables.accelerators import works

_JOINING_SECONDS = 15
_PROBE_SECONDS = 25
_LOOK_SECONDS = 1
_PATIENCE_SECONDS = 5
_MOST_DEMANDED = 256


def live_nodes() -> dict[str, Node]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def _try_storage(output: Output) -> str | None:
    try:
        name = f".locks/probe-{ray.get_runtime_context().get_node_id()}"
        folder = replace(output, patience=0).open_checked()
        folder.write(name, b"")
        folder.delete(name)
    except SweepError as error:
        return str(error)
    return None


def _nothing() -> None:
    """A task whose only purpose is to be seen waiting."""


class Cluster:
    def __init__(self, sizing: Sizing, context: Context, send: Callable[[Any], None]) -> None:
        self._context, self._send = context, send
        self._nodes, self._looked, self._slots = live_nodes(), 0.0, 0
        self.sizing, self._own = sizing.on(list(self._nodes.values())), ray.get_runtime_context().get_node_id()
        own = (name for name in self._nodes[self._own] if name.startswith("node:") and "__" not in name)
        self.group_host = next(own) if sizing.grouped else None
        self._frees_orphans = sizing.grouped and works(
            "the table of placement groups", private.orphaned_placement_groups
        )
        self._demand: list[Any] = []
        self._waiting_since: float | None = None
        self._said_waiting = False

    def check(self) -> bool:
        """Refuses a request that no node can meet, and a results folder that some node does not share."""
        deadline, said = time.monotonic() + (0 if self._context.private else _JOINING_SECONDS), False
        while request := self.sizing.unmet(list(self._nodes.values())):
            if time.monotonic() >= deadline:
                self._send(Unmet(request, list(self._nodes.values())))
                return False
            if not said:
                self._send(Notice(f"Waiting up to {_JOINING_SECONDS} s for nodes that can hold {request}."))
                said = True
            time.sleep(0.5)
            self._nodes = live_nodes()
        if not self._context.private:
            self._check_storage()
        self.look_again()
        return True

    def _check_storage(self) -> None:
        probe = ray.remote(num_cpus=0, max_retries=0)(_try_storage)
        usable = [
            name
            for name, node in self._nodes.items()
            if any(workers_on(node, resources) for resources in self.sizing.requests)
        ]
        waiting = [
            probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(name, soft=False)).remote(
                self._context.output
            )
            for name in usable
        ]
        deadline = time.monotonic() + _PROBE_SECONDS
        while waiting and time.monotonic() < deadline:  # a node that stays silent is checked by its first worker
            answered, waiting = ray.wait(waiting, timeout=0.5)
            try:
                problems = [problem for problem in ray.get(answered) if problem]
            except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
                cause = str(error).strip().rpartition("\n")[2]
                problems = [
                    f"a node cannot run ray-sweeps ({cause}). Install ray-sweeps and its dependencies on every node."
                ]
            except ray.exceptions.RayError:  # the node has just gone
                continue
            if problems:
                raise InputError(problems[0])

    def look_again(self) -> None:
        self._nodes, self._looked = live_nodes(), time.monotonic()
        if self._own not in self._nodes:
            raise RuntimeError("Ray has ended on the driver's node")
        if (slots := self.sizing.slots(list(self._nodes.values()))) != self._slots:
            self._slots = slots
            self._send(Slots(slots))

    def watch(self, running: int, backlog: int, starting: bool) -> None:
        """Call it often. `starting` says that some job has said nothing yet."""
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self.look_again()
        for orphan in private.orphaned_placement_groups() if starting and self._frees_orphans else ():
            ray.util.remove_placement_group(orphan)
        self._explain_wait(
            starting and any(each["state"] == "PENDING" for each in ray.util.placement_group_table().values())
        )
        if not self._context.private:
            room = (self.sizing.most_concurrent or _MOST_DEMANDED + running) - running
            self._demand_room(min(backlog, room, _MOST_DEMANDED) if running >= self._slots else 0)

    def _explain_wait(self, waiting: bool) -> None:
        if not waiting:
            self._waiting_since, self._said_waiting = None, False
        elif self._waiting_since is None:
            self._waiting_since = time.monotonic()
        elif time.monotonic() - self._waiting_since > _PATIENCE_SECONDS and not self._said_waiting:
            free, nodes = ray.available_resources(), describe_nodes(list(self._nodes.values()))
            left = f"of which {free.get('CPU', 0):g} CPUs and {free.get('GPU', 0):g} GPUs are free"
            self._send(Notice(f"Waiting for room for {self.sizing.largest}. The cluster has {nodes}, {left}."))
            self._said_waiting = True

    def _demand_room(self, trials: int) -> None:
        """Shows an autoscaler the trials that wait, as pending tasks of their size.

        A pending trial would be drawn before it can run, and `request_resources` would outlive a killed driver.
        """
        resources = self.sizing.largest
        self._demand = ray.wait(self._demand, num_returns=len(self._demand), timeout=0)[1] if self._demand else []
        while len(self._demand) > trials * resources.workers:
            ray.cancel(self._demand.pop())
        if missing := trials * resources.workers - len(self._demand):
            task = ray.remote(num_cpus=resources.cpus, num_gpus=resources.gpus or 0, max_retries=0, max_calls=0)(
                _nothing
            )
            self._demand += [task.remote() for _ in range(missing)]
