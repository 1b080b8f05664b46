"""Every use of a private Ray API. Each is an accelerator: where it fails, Ray's public way is taken.

tests/test_ray_private.py pins each one.
"""

import contextlib
import os
import shlex
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import ray
from ray.util.placement_group import PlacementGroup

from sweeps.backends.ray import fork_server
from trainables.accelerators import works

# The raylet insists on its agents and ends when one does. This one waits on the raylet's pipe, and ends with it.
_IDLE_AGENT = "/bin/sh -c 'read nothing'"
_NO_PRESTART = {"RAY_prestart_worker_first_driver": "0", "RAY_enable_worker_prestart": "0"}


def start_lean(stack: contextlib.ExitStack, scratch: str, grouped: bool, import_train: Callable[[], None]) -> None:
    """Makes a `ray.init` within `stack` lean. If that Ray does not come up, the driver starts a plain one."""
    prefix: list[str] = []

    def fork_workers() -> None:
        prefix.extend(fork_server.start(f"{scratch}/forks", import_train if grouped else lambda: None))
        os.environ.update(_NO_PRESTART)  # `ray.init` would wait for workers started ahead, and a fork is quick anyway

    needs_agent = grouped or not works("Tune's actors with no runtime environment", _actors_without_runtime_env)
    works("forked Ray workers", fork_workers)
    works("a lean Ray", lambda: stack.enter_context(_lean_processes(prefix, needs_agent)))


@contextlib.contextmanager
def _lean_processes(worker_prefix: list[str], runtime_envs: bool) -> Iterator[None]:
    """Within this, `ray.init` starts only the processes that a sweep needs."""
    from ray._private import node, ray_constants, services, utils

    start_process = services.start_ray_process
    unneeded = ("--dashboard_agent_command=", *(() if runtime_envs else ("--runtime_env_agent_command=",)))
    # The raylet waits for an agent to say its port, unless it is given one. Nothing listens on port 1.
    unused_ports: tuple[str, ...] = (
        "--metrics-agent-port=",
        "--metrics_export_port=",
        "--dashboard_agent_listen_port=",
    )
    unused_ports += () if runtime_envs else ("--runtime_env_agent_port=",)

    def without_agents(command: list[str], process_type: str, *arguments: Any, **named: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_RAYLET:
            command = [each for each in command if not each.startswith(unneeded + unused_ports)]
            flag = "--python_worker_command="
            command = [each.replace(flag, f"{flag}{shlex.join(worker_prefix)} ", 1) for each in command]
            command += [f"{flag}1" for flag in unused_ports] + [flag + _IDLE_AGENT for flag in unneeded]
        return start_process(command, process_type, *arguments, **named)

    with contextlib.ExitStack() as stack:
        for starter in ("start_api_server", "start_monitor", "start_log_monitor"):
            stack.enter_context(mock.patch.object(node.Node, starter, lambda *_, **__: None))
        stack.enter_context(mock.patch.object(services, "start_ray_process", without_agents))
        # It imports a web server, only to choose a flag for the dashboard's agent.
        stack.enter_context(mock.patch.object(utils, "get_dashboard_dependency_error", ImportError))
        yield


def _actors_without_runtime_env() -> None:
    """Tune hands its actors some environment variables, for which Ray starts an agent and new worker processes.
    On one machine the workers inherit those."""
    from ray.tune.execution import class_cache

    mock.patch.multiple(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=set()).start()


def survive_any_loss() -> None:
    """Tune ends the whole experiment when an actor is lost in an unexpected way, as to the memory monitor. Without
    this, the driver then starts another engine, which costs the running trials an epoch."""
    works("Tune's survival of any lost actor", _any_loss_as_actor_death)


def _any_loss_as_actor_death() -> None:
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import RayActorError, RayError, RayTaskError
    from ray.tune.experiment import Trial

    handle, ask = RayActorManager._actor_task_failed, Trial._get_default_result_or_future

    def first_result(self: Any) -> Any:
        try:
            return ask(self)
        except RayError:  # lost before it could say where it runs
            self._default_result_or_future = None
            return None

    def task_failed(self: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            exception = RayActorError(error_msg=str(exception))
        handle(self, tracked_actor_task, exception)

    mock.patch.object(RayActorManager, "_actor_task_failed", task_failed).start()
    mock.patch.object(Trial, "_get_default_result_or_future", first_result).start()


def greet_cluster(address: str, seconds: float) -> None:
    """Raises if no Ray answers there, or if it refuses our token. `ray.init` finds out the same, in minutes."""
    found: list[Any] = []

    def look_up() -> None:
        from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
        from ray._private.services import canonicalize_bootstrap_address

        found.extend((ensure_token_if_auth_enabled, canonicalize_bootstrap_address, ray._raylet.GcsClient))

    if works("a quick greeting of the cluster", look_up):
        ensure_token, resolve, client = found
        with contextlib.suppress(TypeError, AttributeError):  # they have changed
            ensure_token(create_token_if_missing=False)  # with none, the client would abort the process
            client(address=resolve(address) or address).get_all_node_info(timeout=seconds)


def corrected_counts() -> dict[str, Any]:
    """Arguments of `ray.init`, where Ray would overlook this process's CPU affinity, or take MIG slices for one GPU."""
    counts, allowed = {}, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    if allowed and allowed < (os.cpu_count() or 0):
        counts["num_cpus"] = min(allowed, int(_rays_counts()["CPU"]))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES", "")).startswith("MIG-"):
        counts["num_gpus"] = len(visible.split(","))
    return counts


def local_resources() -> dict[str, float]:
    """What a private Ray would have."""
    counts, corrected = _rays_counts(), corrected_counts()
    return {"CPU": corrected.get("num_cpus", counts["CPU"]), "GPU": corrected.get("num_gpus", counts["GPU"])}


def _rays_counts() -> dict[str, float]:
    """With a container's limit and CUDA_VISIBLE_DEVICES."""
    found: dict[str, float] = {}

    def ask_ray() -> None:
        from ray._private import utils
        from ray._private.accelerators import get_accelerator_manager_for_resource

        manager: Any = get_accelerator_manager_for_resource("GPU")
        gpus = manager.get_current_node_num_accelerators()
        visible = manager.get_current_process_visible_accelerator_ids()
        cpus = utils.get_num_cpus(override_docker_cpu_warning=True)
        found.update(CPU=cpus, GPU=gpus if visible is None else min(gpus, len(visible)))

    if not works("Ray's own count of this machine", ask_ray):
        import torch

        found.update(CPU=os.cpu_count() or 1, GPU=torch.cuda.device_count())
    return found


def orphaned_placement_groups() -> list[PlacementGroup]:
    """This job's that a dead actor made. Ray keeps them until the job ends, unless Train's cleaner runs."""
    from ray.core.generated.gcs_pb2 import PlacementGroupTableData as Table

    job = bytes.fromhex(ray.get_runtime_context().get_job_id())
    rows = map(Table.FromString, ray._private.state.state._connect_and_get_accessor().get_placement_group_table())
    return [
        PlacementGroup(ray.PlacementGroupID(row.placement_group_id))
        for row in rows
        if row.creator_job_id == job
        and row.state != Table.REMOVED
        and row.creator_actor_dead
        and not (row.is_detached or ray.ActorID(row.creator_actor_id).is_nil())
    ]


def lean_trainer(loop: Callable[..., None], **named: Any) -> Any:
    """A trainer that imports no torch, or None. It has neither the actor that serves Ray Data's shards, nor the
    placement-group cleaner: a detached actor that needs the dashboard, and that outlives a run ended from outside.
    Nor does it ask the autoscaler for its workers twice: that request would keep their nodes for minutes after it."""
    made = []

    def make() -> None:
        from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
        from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
        from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        class ByPlacementGroup(FixedScalingPolicy):
            def _maybe_send_resource_request(self, *_: Any, **__: Any) -> None:
                """Its placement group is demand enough."""

            after_controller_start = _cancel_resource_request = _maybe_send_resource_request

        trainer: Any = DataParallelTrainer(loop, **named)
        unneeded = (PlacementGroupCleanerCallback, DatasetsCallback)
        callbacks = [each for each in trainer._create_default_callbacks() if not isinstance(each, unneeded)]
        trainer._create_default_callbacks = lambda: callbacks
        run, policy = trainer._initialize_and_run_controller, ByPlacementGroup(trainer.scaling_config)
        trainer._initialize_and_run_controller = lambda **given: run(**given | {"scaling_policy": policy})
        made.append(trainer)

    return made[0] if works("a lean Ray Train trainer", make) else None


def draining_nodes() -> set[str]:
    """Without this, a drained node's trials go on from their checkpoints only once it is lost."""
    return set(ray._private.state.state.get_draining_nodes())


def drain(node: str) -> None:
    """As `ray drain-node`. Without this, Ray may place a job on a draining lender, from which it then moves on."""

    def ask() -> None:
        from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_PREEMPTION

        client = ray._raylet.GcsClient(address=ray.get_runtime_context().gcs_address)
        client.drain_node(node, DRAIN_NODE_REASON_PREEMPTION, "its lender is leaving", 0)

    works("draining a node", ask)
