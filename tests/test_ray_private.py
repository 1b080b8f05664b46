"""What sweeps/backends/ray/private.py and fork_server.py assume about Ray. Each failure names what to revisit."""

import inspect
import subprocess
import sys
from importlib.resources import files

import ray

from benchmarks.harness import Launch
from sweeps.backends.ray import private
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


def run_alone(script):
    """The accelerators patch Ray for the rest of their process. Gives the lines that say which were left out."""
    done = finish(Launch([sys.executable, write("script.py", script)]))
    return [line for line in done.stderr.splitlines() if "going without" in line]


def test_a_trial_whose_actor_ran_out_of_memory_before_its_first_answer_has_an_empty_result():
    script = """
        import inspect, pytest, ray
        from ray.air.execution._internal.actor_manager import RayActorManager
        from ray.tune.experiment import Trial
        from sweeps.backends.ray import private

        def lost(reference):
            raise ray.exceptions.OutOfMemoryError("low on memory")

        assert "Caught unexpected exception" in inspect.getsource(RayActorManager._actor_task_failed)
        trial = Trial("stub", stub=True)
        trial._default_result_or_future, ray.get = ray.ObjectRef.from_random(), lost
        with pytest.raises(ray.exceptions.OutOfMemoryError):
            trial.last_result
        private.survive_any_loss()
        assert "training_iteration" not in trial.last_result
    """
    assert run_alone(script) == []


def test_the_lean_trainer_drops_two_callbacks():
    from ray.train.torch import TorchTrainer

    def names(trainer):
        return {type(each).__name__ for each in trainer._create_default_callbacks()}

    options = {"run_config": ray.train.RunConfig(storage_path=str(write("storage/mark", "").parent))}
    stock, lean = (names(make(lambda: None, **options)) for make in (TorchTrainer, private.lean_trainer))
    assert stock - lean == {"PlacementGroupCleanerCallback", "DatasetsCallback"}


def test_the_engine_imports_no_torch():
    script = "import sys, sweeps.backends.ray.tuner, sweeps.backends.ray.group; print('torch' in sys.modules, 'tensorboardX' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False False\n"


PRIVATE_RAY = """
    import contextlib, os, sys, tempfile, time, psutil, ray
    from sweeps.backends.ray import connection, fork_server, private
    from sweeps.backends.ray.protocol import Connect

    @ray.remote(num_cpus=0)
    class Actor:
        def origin(self):
            return psutil.Process().parent().name() != "raylet", os.environ.get("GIVEN")

        def reserve(self):
            ray.util.placement_group([{{"CPU": 10_000}}])

    {before}
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        address = connection.connect(Connect(None, True, None, os.path.join(scratch, "ray")), scratch, lambda: None)
        forked, plain = (Actor.options(runtime_env={{"env_vars": each}}).remote() for each in ({{"GIVEN": "1"}}, {{"PYTHONHASHSEED": "1"}}))
        assert ray.get([forked.origin.remote(), plain.origin.remote()]) == [({forks}, "1"), (False, None)]
        assert private.local_resources()["CPU"] == ray.cluster_resources()["CPU"]
        private.greet_cluster(address, 5)
        assert private.draining_nodes() == set()
        ray.get(forked.reserve.remote())
        assert private.orphaned_placement_groups() == []
        ray.kill(forked)
        while not private.orphaned_placement_groups():
            time.sleep(0.1)
        for each in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):  # it went with its parent
                each.kill()
    os._exit(0)
"""


def test_a_private_ray_forks_its_workers_and_answers_the_private_queries():
    assert run_alone(PRIVATE_RAY.format(before="", forks=True)) == []


def test_where_forked_workers_crash_they_start_the_slow_way():
    crash = "fork_server._become_worker = lambda line: (line.recv(2**20), time.sleep(0.2), os.abort())"
    assert "forked Ray workers" in run_alone(PRIVATE_RAY.format(before=crash, forks=False))[0]
