"""The nodes of a running Ray: checking them before the start, and following them as they come and go."""

import time
from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.errors import InputError, SweepError
from sweeps.runtime import ray_private
from sweeps.runtime.job import Context, shared_folder
from sweeps.runtime.sizing import Node, Sizing, describe_nodes, refusal, workers_on
from sweeps.spec.sweep import Sweep

_JOINING_SECONDS = 15
_PROBE_SECONDS = 25
_LOOK_SECONDS = 1
_PATIENCE_SECONDS = 5
_MOST_NODES_OF_A_TYPE = 4096
_MOST_DEMANDED = 256


def live_nodes() -> dict[str, Node]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def possible_nodes() -> list[Node]:
    """Those that an autoscaler could provide."""
    types = ray_private.autoscaler_node_types()
    return [
        node
        for node, most in types
        for _ in range(_MOST_NODES_OF_A_TYPE if most < 0 else min(most, _MOST_NODES_OF_A_TYPE))
    ]


def _try_storage(output: str, probe: bytes, environment: dict[str, str]) -> str | None:
    try:
        name = f".locks/probe-{ray.get_runtime_context().get_node_id()}"
        folder = shared_folder(output, probe, environment)
        folder.write(name, b"")
        folder.delete(name)
    except SweepError as error:
        return str(error)
    return None


def _nothing() -> None:
    """A task whose only purpose is to be seen waiting."""


class Cluster:
    def __init__(self, sweep: Sweep, private: bool, say: Callable[[str], None]) -> None:
        self._sweep, self._private, self._say = sweep, private, say
        self._began, self._looked = time.time(), 0.0
        self._nodes, self._possible = live_nodes(), [] if private else possible_nodes()
        self.sizing = Sizing.of(sweep, [*self._nodes.values(), *self._possible])
        own = self._nodes[ray.get_runtime_context().get_node_id()]
        self.group_host = (
            next(name for name in own if name.startswith("node:") and "__" not in name) if self.sizing.grouped else None
        )
        self._demand: list[Any] = []
        self._waiting_since: float | None = None
        self._said_waiting = False

    @property
    def slots(self) -> int:
        return self.sizing.slots(list(self._nodes.values()))

    def check(self, context: Context) -> None:
        """Refuses a request that no node can meet, and a results folder that some node does not share."""
        deadline = time.monotonic() + (0 if self._private else _JOINING_SECONDS)
        said = False
        while shape := self.sizing.unmet(list(self._nodes.values())):
            if self._possible and not self.sizing.unmet(self._possible):
                break
            if time.monotonic() >= deadline:
                raise refusal(self._sweep, shape, list(self._nodes.values()))
            if not said:
                self._say(f"Waiting up to {_JOINING_SECONDS} s for nodes that can hold {shape}.")
                said = True
            time.sleep(0.5)
            self._nodes = live_nodes()
        if not self._private:
            self._check_storage(context)

    def _check_storage(self, context: Context) -> None:
        probe = ray.remote(num_cpus=0, max_retries=0)(_try_storage)
        usable = [
            name for name, node in self._nodes.items() if any(workers_on(node, shape) for shape in self.sizing.shapes)
        ]
        waiting = [
            probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(name, soft=False)).remote(
                context.output, context.probe, context.environment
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

    def watch(self, running: int, backlog: int, starting: bool) -> None:
        """Call it often. `starting` says that some trial has not reported yet."""
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self.look_again()
        groups = ray_private.placement_groups(self._began) if starting else []
        self._free(groups)
        self._explain_wait(any(group.pending for group in groups))
        if not self._private:
            room = (self.sizing.most_concurrent or _MOST_DEMANDED + running) - running
            self._demand_room(min(backlog, room, _MOST_DEMANDED) if running >= self.slots else 0)

    def _explain_wait(self, waiting: bool) -> None:
        if not waiting:
            self._waiting_since, self._said_waiting = None, False
        elif self._waiting_since is None:
            self._waiting_since = time.monotonic()
        elif time.monotonic() - self._waiting_since > _PATIENCE_SECONDS and not self._said_waiting:
            free, nodes = ray.available_resources(), describe_nodes(list(self._nodes.values()))
            self._say(
                f"Waiting for room for {self.sizing.largest}. The cluster has {nodes}, "
                f"of which {free.get('CPU', 0):g} CPUs and {free.get('GPU', 0):g} GPUs are free."
            )
            self._said_waiting = True

    def _demand_room(self, trials: int) -> None:
        """Shows an autoscaler the trials that wait, as pending tasks of their size.

        A pending trial would be drawn before it can run, and `request_resources` would outlive a killed driver.
        """
        shape = self.sizing.largest
        self._demand = ray.wait(self._demand, num_returns=len(self._demand), timeout=0)[1] if self._demand else []
        while len(self._demand) > trials * shape.workers:
            ray.cancel(self._demand.pop())
        if missing := trials * shape.workers - len(self._demand):
            task = ray.remote(num_cpus=shape.cpus, num_gpus=shape.gpus or 0, max_retries=0, max_calls=0)(_nothing)
            self._demand += [task.remote() for _ in range(missing)]

    @staticmethod
    def _free(groups: list[ray_private.GroupState]) -> None:
        for group in groups:
            if group.orphaned:
                ray.util.remove_placement_group(group.placement_group)

    def leave(self) -> None:
        """Gives back all that the sweep holds, also where the Ray job goes on."""
        if self._private:
            return
        self._demand_room(0)
        deadline = time.monotonic() + 5
        while (
            self.sizing.grouped
            and (groups := ray_private.placement_groups(self._began))
            and time.monotonic() < deadline
        ):
            self._free(groups)
            time.sleep(0.1)
