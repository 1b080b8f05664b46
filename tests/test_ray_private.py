"""What sweeps/runtime/ray_private.py and fork_server.py assume about Ray. Each failure names what to revisit."""

import inspect
import subprocess
import sys
from importlib.resources import files

import pytest
import ray

from benchmarks.harness import Launch
from sweeps.runtime import ray_private
from tests.helpers import finish, write


def test_the_metadata_look_up_lives_in_the_process_that_is_not_started():
    from ray._private import node, services

    assert "start_api_server" in inspect.getsource(node.Node.start_head_processes)
    assert '"dashboard.py"' in inspect.getsource(services.start_api_server)
    users = [
        path.relative_to(files("ray")).as_posix()
        for folder in ("_private", "_common", "dashboard", "tune", "train", "air")
        for path in (files("ray") / folder).rglob("*.py")
        if any(
            call in path.read_text() for call in ("get_cluster_config_to_report(", "get_cloud_from_metadata_requests(")
        )
    ]
    assert sorted(users) == ["_common/usage/usage_lib.py", "dashboard/modules/usage_stats/usage_stats_head.py"]


def test_the_raylets_flags_and_the_workers_command():
    from ray._private import services

    source = inspect.getsource(services.start_raylet)
    flags = ["dashboard_agent_command", "runtime_env_agent_command", "metrics-agent-port", "metrics_export_port"]
    flags += ["runtime_env_agent_port", "python_worker_command"]
    assert [flag for flag in flags if f"--{flag}=" not in source] == []
    setup = (files("ray") / "_private/workers/setup_worker.py").read_text()
    assert setup.count("add_argument") == 2
    assert all(flag in setup for flag in ("--serialized-runtime-env-context", "--language"))


def test_tunes_internals():
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.tune.execution.tune_controller import TuneController
    from ray.tune.experiment.trial import _TemporaryTrialState
    from ray.tune.utils.object_cache import _ObjectCache

    assert "self._actor_cache = _ObjectCache(" in inspect.getsource(TuneController.__init__)
    assert "by" in inspect.signature(_ObjectCache.increase_max).parameters
    assert hasattr(_TemporaryTrialState(), "ray_actor")
    assert "Caught unexpected exception" in inspect.getsource(RayActorManager._actor_task_failed)
    with ray_private.actors_without_runtime_env(), ray_private.no_automatic_start():
        assert not ray._private.auto_init_hook.enable_auto_connect


def test_a_trial_whose_actor_ran_out_of_memory_before_its_first_answer_has_an_empty_result(monkeypatch):
    from ray.tune.experiment import Trial

    def lost(reference):
        raise ray.exceptions.OutOfMemoryError("low on memory")

    trial = Trial("stub", stub=True)
    trial._default_result_or_future = ray.ObjectRef.from_random()
    monkeypatch.setattr(ray, "get", lost)
    with pytest.raises(ray.exceptions.OutOfMemoryError):
        _ = trial.last_result
    with ray_private.any_loss_as_actor_death():
        assert "training_iteration" not in trial.last_result


def test_the_lean_trainer_drops_two_callbacks():
    from ray.train.torch import TorchTrainer

    def names(trainer):
        return {type(each).__name__ for each in trainer._create_default_callbacks()}

    options = {"run_config": ray.train.RunConfig(storage_path=str(write("storage/mark", "").parent))}
    stock, lean = (names(make(lambda: None, **options)) for make in (TorchTrainer, ray_private.lean_torch_trainer))
    assert stock - lean == {"PlacementGroupCleanerCallback", "DatasetsCallback"}


def test_tensorboard_is_imported_without_torch():
    script = "import sys; from sweeps.runtime.ray_private import *; import_tensorboard_writer(); print('torch' in sys.modules, 'tensorboardX' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False True\n"


def test_a_private_ray_forks_its_workers_and_answers_the_private_queries():
    script = """
        import os, sys, psutil
        from sweeps.runtime.local import local_site
        from sweeps.runtime.sizing import Shape, Sizing

        with local_site(Sizing(frozenset([Shape(2, 1, 0)]), 0, True, None)) as site:
            import ray
            from sweeps.runtime import ray_private
            from sweeps.runtime.connection import private_ray

            @ray.remote(num_cpus=0)
            class Actor:
                def origin(self):
                    return "serve" in psutil.Process().parent().cmdline(), os.environ.get("GIVEN")

                def reserve(self):
                    ray.util.placement_group([{"CPU": 10_000}])

            with private_ray(site, sys.stderr):
                forked, plain = (Actor.options(runtime_env={"env_vars": each}).remote() for each in ({"GIVEN": "1"}, {"PYTHONHASHSEED": "1"}))
                assert ray.get([forked.origin.remote(), plain.origin.remote()]) == [(True, "1"), (False, None)]
                assert ray_private.local_resources()["CPU"] == ray.cluster_resources()["CPU"]
                assert ray_private.autoscaler_node_types() == []
                ray.get(forked.reserve.remote())
                assert [(each.pending, each.orphaned) for each in ray_private.placement_groups(0)] == [(True, False)]
                address = ray.get_runtime_context().gcs_address
                ray_private.greet_cluster(ray_private.resolve_address(address), 5)
    """
    finish(Launch([sys.executable, write("script.py", script)]))
