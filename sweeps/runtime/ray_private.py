"""Every use of a private Ray API. tests/test_ray_private.py pins each one."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import ray
from ray.util.placement_group import PlacementGroup

# The raylet insists on its agents and ends when one does. This one waits on the raylet's pipe, and ends with it.
_IDLE_AGENT = "/bin/sh -c 'read nothing'"


@contextlib.contextmanager
def lean_local_start(prefixes: dict[str, list[str]], runtime_envs: bool) -> Iterator[None]:
    """Within this, `ray.init` binds to loopback and starts only the processes that a sweep needs.

    Above all it does not start the dashboard process, which runs even with include_dashboard=False. That process asks
    cloud metadata addresses at every start, and sends the usage report.
    """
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
            for name, prefix in prefixes.items():
                flag = f"--{name}_command="
                command = [each.replace(flag, f"{flag}{shlex.join(prefix)} ", 1) for each in command]
            command += [f"{flag}1" for flag in unused_ports] + [flag + _IDLE_AGENT for flag in unneeded]
        return start_process(command, process_type, *arguments, **named)

    with contextlib.ExitStack() as stack:
        for starter in ("start_api_server", "start_monitor", "start_log_monitor"):
            stack.enter_context(mock.patch.object(node.Node, starter, lambda *_, **__: None))
        stack.enter_context(
            # Under `uv run`, Ray would copy the working folder and build an environment for each worker.
            mock.patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)
        )
        stack.enter_context(mock.patch.object(services, "start_ray_process", without_agents))
        # It imports a web server, only to choose a flag for the dashboard's agent.
        stack.enter_context(mock.patch.object(utils, "get_dashboard_dependency_error", ImportError))
        if sys.platform == "linux":
            # A signal to our process group must not end Ray before the sweep has. The kernel ends it with the driver.
            apart = partial(services.ConsolePopen, start_new_session=True)
            stack.enter_context(mock.patch.object(services, "ConsolePopen", apart))
        yield


@contextlib.contextmanager
def actors_without_runtime_env() -> Iterator[None]:
    """Tune hands its actors some environment variables, for which Ray starts an agent and new worker processes.
    On one machine the workers that Ray has already started inherit those."""
    from ray.tune.execution import class_cache

    with mock.patch.multiple(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=set()):
        yield


@contextlib.contextmanager
def any_loss_as_actor_death() -> Iterator[None]:
    """Tune ends the whole experiment when an actor is lost in an unexpected way, as to the memory monitor."""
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

    with (
        mock.patch.object(RayActorManager, "_actor_task_failed", task_failed),
        mock.patch.object(Trial, "_get_default_result_or_future", first_result),
    ):
        yield


@contextlib.contextmanager
def no_automatic_start() -> Iterator[None]:
    """A call to Ray after its shutdown would start a new Ray with the defaults, metadata look-up included."""
    with mock.patch.object(ray._private.auto_init_hook, "enable_auto_connect", False):
        yield


def forget_token() -> None:
    """Ray reads its token once per process."""
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def resolve_address(address: str) -> str | None:
    """host:port for what `ray.init` accepts, `auto` included."""
    from ray._private import services

    return services.canonicalize_bootstrap_address(address)


def greet_cluster(address: str, seconds: float) -> None:
    """Raises if no Ray answers there, or if it refuses our token."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    ensure_token_if_auth_enabled(create_token_if_missing=False)  # with none, the client would abort the process
    ray._raylet.GcsClient(address=address).get_all_node_info(timeout=seconds)


def local_resources() -> dict[str, float]:
    """What a local Ray would count, a container's limit and CUDA_VISIBLE_DEVICES included."""
    from ray._private import utils
    from ray._private.accelerators import get_accelerator_manager_for_resource

    manager: Any = get_accelerator_manager_for_resource("GPU")
    gpus, visible = manager.get_current_node_num_accelerators(), manager.get_current_process_visible_accelerator_ids()
    cpus = utils.get_num_cpus(override_docker_cpu_warning=True)
    return {"CPU": cpus, "GPU": gpus if visible is None else min(gpus, len(visible))}


def autoscaler_node_types() -> list[tuple[dict[str, float], int]]:
    """The resources and greatest number of each kind of node that an autoscaler can add (negative: no limit)."""
    config = ray._private.state.state.get_cluster_config()
    return [(dict(each.resources), each.max_count) for each in config.node_group_configs] if config else []


@dataclass(frozen=True)
class GroupState:
    placement_group: Any
    pending: bool
    orphaned: bool
    """The actor that made it is dead. Ray keeps such a group until the job ends."""


def placement_groups(since: float) -> list[GroupState]:
    """Those that this job has made since a time, and that have not been removed."""
    from ray.core.generated.gcs_pb2 import PlacementGroupTableData as Table

    job = bytes.fromhex(ray.get_runtime_context().get_job_id())
    rows = map(Table.FromString, ray._private.state.state._connect_and_get_accessor().get_placement_group_table())
    return [
        GroupState(
            PlacementGroup(ray.PlacementGroupID(row.placement_group_id)),
            pending=row.state == Table.PENDING,
            orphaned=row.creator_actor_dead and not row.is_detached and not ray.ActorID(row.creator_actor_id).is_nil(),
        )
        for row in rows
        if row.creator_job_id == job
        and row.state != Table.REMOVED
        and row.placement_group_creation_timestamp_ms >= since * 1000
    ]


def keep_idle_actors(tune_controller: Any, trial: Any, count: int) -> None:
    """Tune ends all idle actors but one, so the first rerun of `confirm` would find the others cold."""
    tune_controller._tune_controller._actor_cache.increase_max(trial.placement_group_factory, by=count)


def actor_of(trial: Any) -> Any:
    return trial.temporary_state.ray_actor


def lean_torch_trainer(*arguments: Any, **named: Any) -> Any:
    """A TorchTrainer without its placement-group cleaner: a detached actor that needs the dashboard, and that
    outlives a run that is ended from outside. Also without the actor that would serve Ray Data's shards."""
    from ray.train.torch import TorchTrainer
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback

    trainer = TorchTrainer(*arguments, **named)
    unneeded = (PlacementGroupCleanerCallback, DatasetsCallback)
    callbacks = [each for each in trainer._create_default_callbacks() if not isinstance(each, unneeded)]
    trainer._create_default_callbacks = lambda: callbacks
    return trainer


def import_tensorboard_writer() -> None:
    """Tune's TensorBoard logger imports tensorboardX, which imports torch if it can, and needs it only for tensors."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            import tensorboardX  # noqa: F401
        finally:
            del sys.modules["torch"]
