"""Ray's own autoscaler, whose provider starts each node on this machine. The head has no CPUs."""

import json
import os
import secrets
import sys
import tempfile
import time
from pathlib import Path

import pytest
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

from benchmarks.harness import SWEEP, Launch
from sweeps import load_results
from tests.helpers import BLOBS, events, finish, free_port, run_on_ray, wait_until, write
from tests.runtime.hosts import RAY
from tests.trainables.support import curve, train

pytestmark = pytest.mark.slow

OUT = Path("results/sweep")
WATCH = """
    import json, os, time, ray
    ray.init(logging_level="ERROR")
    while True:
        nodes = {each["NodeID"]: each["Resources"] for each in ray.nodes() if each["Alive"] and "CPU" in each["Resources"]}
        json.dump(nodes, open("nodes.new", "w"))
        os.replace("nodes.new", "nodes.json")
        time.sleep(0.3)
"""
HELD_TASK = f"""
    import os, sys, time
    sys.path.insert(0, {os.path.dirname(BLOBS)!r})
    import blobs

    load_data, build_model = blobs.load_data, blobs.build_model

    def compute_loss(model, batch):
        if model.steps == 4:
            open(f"on-{{os.environ['RAY_CLOUD_INSTANCE_ID']}}", "w").close()
            while os.path.exists("hold"):
                time.sleep(0.05)
        return blobs.compute_loss(model, batch)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("autoscaler"), f"127.0.0.1:{free_port()}"
    small = {"object_store_memory": 10**8}
    # As `external`, since Ray's wheel lacks the defaults that the type fake_multinode reads.
    provider = {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"}
    provider |= {"head_node_id": FAKE_HEAD_NODE_ID, "gcs_address": address, "launch_multiple": True}
    provider |= dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True)
    config = {"cluster_name": "test", "max_workers": 4, "idle_timeout_minutes": 0.2, "provider": provider}
    config |= {"head_node_type": "ray.head.default", "auth": {}, "file_mounts": {}, "cluster_synced_files": []}
    lists = ["setup", "head_setup", "worker_setup", "initialization", "head_start_ray", "worker_start_ray"]
    config |= {f"{each}_commands": [] for each in lists}
    config["available_node_types"] = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "cpu": {"resources": {"CPU": 1} | small, "node_config": {}, "max_workers": 2},
        "gpu": {"resources": {"CPU": 1, "GPU": 1} | small, "node_config": {}, "max_workers": 1},
    }
    joining = {"RAY_ADDRESS": address, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
    own = dict.fromkeys(["RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2", "AUTOSCALER_UPDATE_INTERVAL_S"], "1")
    own |= dict.fromkeys(["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], FAKE_HEAD_NODE_ID)
    command = [RAY, "start", "--head", "--block", "--num-cpus=0", "--include-dashboard=false"]
    command += [f"--port={address.split(':')[1]}", f"--autoscaling-config={write(folder / 'config.json', config)}"]
    command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch,
        open(folder / "log", "w") as log,
    ):
        joining["RAY_TMPDIR"] = scratch
        with Launch(command, env=joining | own | {"PYTHONUNBUFFERED": "1"}, stdout=log, stderr=log) as head:
            wait_until(lambda: "Ray runtime started" in (folder / "log").read_text(), head)
            with Launch([sys.executable, write(folder / "watch.py", WATCH)], env=joining, cwd=folder) as watch:
                wait_until((folder / "nodes.json").exists, watch)
                yield joining, lambda: json.loads((folder / "nodes.json").read_text())


def test_a_sweep_grows_a_cluster_survives_a_drained_node_and_lets_it_shrink(cluster):
    joining, nodes = cluster
    wait_until(lambda: not nodes())
    write("task.py", HELD_TASK), write("hold", "")
    sweep = {"task": "task.py", "parameters": {"resources.workers": [2, 1]}, "retries": 0}
    sweep |= {"training": {"epochs": 4, "batch_size": 32}, "resources": {"gpus_per_worker": 0, "max_concurrent": 1}}
    launch = Launch([*SWEEP, write("sweep.yaml", sweep)], env=joining)
    drained = wait_until(lambda: list(Path().glob("on-*")), launch, 240)[0].name.removeprefix("on-")
    reason = ["--reason=DRAIN_NODE_REASON_PREEMPTION", "--reason-message=spot", "--deadline-remaining-seconds=600"]
    finish(
        Launch([RAY, "drain-node", f"--address={joining['RAY_ADDRESS']}", f"--node-id={drained}", *reason], env=joining)
    )
    time.sleep(3)  # the engine looks once a second
    Path("hold").unlink()
    said = finish(launch).stderr
    assert "for nodes that can hold 2 workers with 1 CPU each. The cluster has 1 node with 0 CPUs" in said
    assert said.count("its node is being drained") == 1
    results = load_results(OUT)
    assert sorted(results.trials.workers_used) == [1, 2]
    for _, epochs in results.epochs.groupby("trial_id"):
        assert epochs.val_loss.tolist() == pytest.approx(curve(train(epochs=4, batch_size=32)), abs=1e-5)
    assert len(events(OUT, "epoch")) == 8
    wait_until(lambda: not nodes(), seconds=90)  # sooner than a request of Ray Train's would expire


def test_auto_asks_for_a_gpu_node_and_does_not_settle_for_cpus(cluster):
    joining, nodes = cluster
    wait_until(lambda: not nodes())
    write("task.py", "import os\ndef train(x): return {'val_loss': x, 'gpu': int(os.environ['CUDA_VISIBLE_DEVICES'])}")
    said = run_on_ray(write("sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2]}}), env=joining).stderr
    assert "a GPU is asked for too" in said
    assert load_results(OUT).trials.gpu.tolist() == [0, 0]
    assert sum(each.get("GPU", 0) for each in nodes().values()) == 1
    wait_until(lambda: not nodes())
