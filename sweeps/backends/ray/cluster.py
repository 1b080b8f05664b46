"""The nodes of a running Ray: waiting for them, checking them, and following them as they come and go."""

import math
import sys
import threading
import time
from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.backends.ray import private
from sweeps.backends.ray.demand import MOST_DEMANDED, Demand
from sweeps.backends.ray.faulty_gpus import FaultyGpus
from sweeps.backends.ray.protocol import LENDER, Context, Lenders, Lent, Slots, Unmet
from sweeps.backends.sizing import APPLE_NOTICE, Node, Sizing, describe_nodes, trials_on, workers_on
from sweeps.errors import InputError, SweepError
from sweeps.messages import Notice
from sweeps.spec.space.trial_spec import TrialResources
from sweeps.wording import duration
from sweeps.worker.code import Output
from trainables.accelerators import works
from trainables.failures import Failure

_PROBE_SECONDS = 25
_LOOK_SECONDS = 1
_PATIENCE_SECONDS = 5
_LEAST_WAIT_FOR_GPUS = 15
_DRAINING_SECONDS = 120  # a spot machine's notice
_GROUP_OVERHEAD_BYTES = 400 * 2**20


def _try_storage(output: Output) -> str | None:
    try:
        name = f".locks/probe-{ray.get_runtime_context().get_node_id()}"
        folder = replace(output, patience=0).open_checked()
        folder.write(name, b"")
        folder.delete(name)
    except SweepError as error:
        return str(error)
    return None


def _pending_groups() -> set[str]:
    return {name for name, each in ray.util.placement_group_table().items() if each["state"] == "PENDING"}


class Cluster:
    def __init__(self, sizing: Sizing, context: Context, send: Callable[[Any], None]) -> None:
        self._asked, self._context, self._send = sizing, context, send
        self._own, self._looked, self._slots = ray.get_runtime_context().get_node_id(), 0.0, 0
        self._frees_orphans = sizing.grouped and works(
            "the table of placement groups", private.orphaned_placement_groups
        )
        self._sees_draining = not context.private and works("the list of draining nodes", private.draining_nodes)
        self._drained: dict[str, float] = {}  # the nodes that Ray has said are about to go, and when
        self._demand, self.faulty_gpus = Demand(), FaultyGpus(sizing.node_timeout, send)
        self._waiting_since: float | None = None
        self._unmet_since: float | None = None
        self._said_waiting, self._lent = False, list[Lent]()
        self.leaving = set[str]()
        """The names of the lenders that have asked to be drained."""
        self._read_nodes()

    def _read_nodes(self) -> None:
        for name in private.draining_nodes() if self._sees_draining else ():
            self._drained.setdefault(name, time.monotonic())
        nodes = ray.nodes()
        alive = {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}
        names = {node["NodeID"]: node["NodeName"] for node in nodes if node["NodeName"].startswith(LENDER)}
        for node, name in names.items():
            if name.removeprefix(LENDER) in self.leaving and node not in self._drained:
                self._drained[node] = time.monotonic()
                private.drain(node)
        self._lenders = {
            node: (name.removeprefix(LENDER), alive[node]) for node, name in names.items() if node in alive
        }
        if self._own not in alive:
            raise RuntimeError("Ray has ended on the driver's node")
        self._own_node = alive[self._own]
        self._nodes = {name: node for name, node in alive.items() if name not in self._drained}

    @property
    def nodes(self) -> list[Node]:
        return list(self._nodes.values())

    def is_drained(self, nodes: list[str]) -> bool:
        """Whether any of a job's nodes is being drained. A job that has named no node yet may be on any."""
        if not nodes:
            return any(time.monotonic() - since < _DRAINING_SECONDS for since in self._drained.values())
        return any(node in self._drained for node in nodes)

    def tell_of_lenders(self, busy: Container[str] | None) -> None:
        """`busy` are the nodes with a job. It is None while some job has not said where it runs."""
        lent = []
        for node, (name, has) in sorted(self._lenders.items(), key=lambda pair: pair[1][0]):
            fits = any(workers_on(has, request) for request in self._asked.on([has, *self.nodes]).requests)
            state = fits, fits and (busy is None or node in busy), node in self._drained
            lent.append(Lent(name, has.get("CPU", 0), has.get("GPU", 0), *state))
        if lent != self._lent:
            self._lent = lent
            self._send(Lenders(lent))

    def _say(self, text: str) -> None:
        self._send(Notice(text))

    def check(self) -> None:
        """Waits for nodes that can hold every kind of trial, and refuses a results folder that one does not share."""
        self.sizing = self._settle_auto()
        while self._is_waiting_for(request := self.sizing.unmet(self.nodes)) and request:
            self._pause([request])
        self._demand.show([], set())
        if not (self._context.private or self._context.is_lent):  # a lender is checked as it joins
            self._check_storage()
        self.look_again()

    def _pause(self, trials: list[TrialResources]) -> None:
        if not self._context.is_lent:
            self._demand.show(trials, _pending_groups())
        time.sleep(0.2)
        self._read_nodes()
        self.tell_of_lenders(())

    def _settle_auto(self) -> Sizing:
        """Ray does not say what a cluster can grow into. With no worker up, both kinds are asked for."""
        asked = self._asked
        if asked.has_auto and self._context.is_lent:  # the first machine that can train decides
            while self._is_waiting_for(asked.with_auto(0).unmet(self.nodes)):
                self._pause([])
        elif asked.has_auto and not self._context.private:
            on_cpus, on_gpus = asked.with_auto(0).largest, asked.with_auto(1).largest
            began = deadline = time.monotonic()
            while not any(node.get("GPU") for node in self.nodes):
                if not trials_on(self.nodes, on_cpus):
                    self._is_waiting_for(on_cpus, "a GPU is asked for too, since gpus_per_worker is auto")
                    # A GPU node gets as long again as the other took.
                    deadline = time.monotonic() + max(time.monotonic() - began, _LEAST_WAIT_FOR_GPUS)
                elif time.monotonic() >= min(deadline, began + asked.node_timeout):
                    self._say(
                        "No node has a GPU, so gpus_per_worker: auto uses the CPUs. "
                        "Set it to 1 to wait for GPU nodes, or to 0 not to look for them."
                    )
                    break
                self._pause([on_gpus, *[on_cpus] * (not trials_on(self.nodes, on_cpus))])
        if asked.has_auto and self._context.is_lent and not any(node.get("GPU") for node in self.nodes):
            self._say("No machine has a GPU yet, so gpus_per_worker: auto uses the CPUs. Set it to 1 to wait for GPUs.")
        if asked.has_auto and sys.platform == "darwin" and any(node.get("GPU") for node in self.nodes):
            self._say(APPLE_NOTICE)
        return asked.on(self.nodes)

    def _is_waiting_for(self, request: TrialResources | None, remark: str = "") -> bool:
        """Notes the wait for a request that the nodes cannot hold. Too long a wait ends the launch."""
        if request is None:
            self._unmet_since = None
            return False
        longest = 0 if self._context.private else self._asked.node_timeout
        if self._unmet_since is None and longest == math.inf:
            self._say(f"Waiting for lenders that can hold {request}.")
        elif self._unmet_since is None and longest:
            self._say(
                f"Waiting up to {duration(longest)} (resources.node_timeout) for nodes that can hold {request}"
                f"{remark and f'; {remark}'}. The cluster has {describe_nodes(self.nodes)}."
            )
        self._unmet_since = self._unmet_since or time.monotonic()
        if time.monotonic() - self._unmet_since >= longest:
            self._send(Unmet(request, self.nodes, longest))
            threading.Event().wait()  # the driver now ends this process
        return True

    def fits_without(self, fault: Failure, resources: TrialResources) -> bool:
        """Whether such a trial would still have room if the fault's GPU were set aside."""
        return bool(trials_on(self.faulty_gpus.usable(self._nodes, fault, min(resources.gpus or 1, 1)), resources))

    def give_up_gpus(self, cause: str) -> None:
        """Makes `auto` mean the CPUs, once a trial has found its GPU of no use."""
        if self.sizing.auto_gpus:
            self.sizing = self._asked.with_auto(0)
            self.faulty_gpus.release_all()
            self._say(f"{cause}. So gpus_per_worker: auto uses the CPUs.")
            self.look_again()

    def packs(self, resources: TrialResources) -> bool:
        """Whether such trials can each keep to one node, with no fewer of them at a time."""
        return 0 < sum(trials_on([node], resources) for node in self.nodes) == trials_on(self.nodes, resources)

    @property
    def group_host(self) -> dict[str, Any] | None:
        """Where a group's Tune actor goes, which Train's controller follows: on the workers' nodes."""
        if not self.sizing.grouped:
            return None
        place: dict[str, Any] = {"bundles": [{"memory": 1 if self._context.private else _GROUP_OVERHEAD_BYTES}]}
        if not any(workers_on(self._own_node, request) for request in self.sizing.requests):
            place["bundle_label_selector"] = [{"ray.io/node-id": f"!{self._own}"}]
        return place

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
        self._read_nodes()
        self._looked = time.monotonic()
        self.faulty_gpus.forget_released()
        if (slots := self.sizing.slots(self.faulty_gpus.usable(self._nodes))) != self._slots:
            self._slots = slots
            self._send(Slots(slots))

    def watch(self, running: int, backlog: int, starting: list[TrialResources]) -> None:
        """Call it often. `starting` has what each job that has said nothing yet asks for."""
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self.look_again()
        for orphan in private.orphaned_placement_groups() if starting and self._frees_orphans else ():
            ray.util.remove_placement_group(orphan)
        pending = _pending_groups() if starting or self._demand.ids else set()
        unmet = next((each for each in starting if not trials_on(self.nodes, each)), None)
        usable = self.faulty_gpus.usable(self._nodes)
        self.faulty_gpus.watch(lacks_gpus := not unmet and not all(trials_on(usable, each) for each in starting))
        is_explained = self._is_waiting_for(unmet) or lacks_gpus
        self._explain_wait(not is_explained and bool(starting and pending - self._demand.ids))
        if not (self._context.private or self._context.is_lent):
            room = (self.sizing.most_concurrent or MOST_DEMANDED + running) - running
            waiting = [self.sizing.largest] * (min(backlog, room) if running >= self._slots else 0)
            # A group asks for its workers only once its Tune actor has a node.
            self._demand.show([unmet, *waiting] if unmet and self.sizing.grouped else waiting, pending)

    def _explain_wait(self, waiting: bool) -> None:
        if not waiting:
            self._waiting_since, self._said_waiting = None, False
        elif self._waiting_since is None:
            self._waiting_since = time.monotonic()
        elif time.monotonic() - self._waiting_since > _PATIENCE_SECONDS and not self._said_waiting:
            free = ray.available_resources()
            left = f"of which {free.get('CPU', 0):g} CPUs and {free.get('GPU', 0):g} GPUs are free"
            self._say(
                f"Waiting for room for {self.sizing.largest}. The cluster has {describe_nodes(self.nodes)}, {left}."
            )
            self._said_waiting = True
