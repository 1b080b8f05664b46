"""Two `ray start` nodes in network namespaces, the second blind to the task's folder, and a real S3 server."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.harness import SWEEP
from tests.helpers import BLOBS, finish, wait_until, write
from tests.reporting.browser import card, chromium, opened
from tests.runtime.hosts import HEAD, SECOND, Hosts
from tests.trainables.support import curve, train

pytestmark = pytest.mark.slow

TASK = """
    import os, pathlib, time
    from library import blobs

    load_data, build_model = blobs.load_data, blobs.build_model

    def compute_loss(model, batch, signs):
        # While the test's `hold` file is there, a trial waits in its third epoch.
        node = pathlib.Path("library").resolve().is_relative_to(open("origin.txt").read()) and "head" or "second"
        if model.steps == 8:
            pathlib.Path(signs, node).touch()
            while pathlib.Path(signs, "hold").exists():
                time.sleep(0.05)
        return blobs.compute_loss(model, batch)
"""


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    if os.geteuid() or not shutil.which("ip") or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        pytest.skip("network namespaces need root and iproute2")
    weed = shutil.which("weed") or pytest.skip("needs SeaweedFS's `weed` on the PATH as an S3 server")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, Hosts(Path(scratch)) as hosts:
        hosts.connect()
        hosts.weed = weed
        hosts.start_s3()
        hosts.make_bucket("bucket")
        hosts.start_node(HEAD)
        hosts.hidden, hosts.second = [tmp_path_factory.getbasetemp()], None
        yield hosts


def join_second(hosts):
    if hosts.second is None or hosts.second.poll() is not None:
        hosts.second = hosts.start_node(SECOND, hosts.hidden)


@pytest.fixture
def signs(hosts):
    return Path(tempfile.mkdtemp(dir=hosts.scratch))


def start(hosts, signs, output, rates, *flags, workers=1):
    write("library/blobs.py", Path(BLOBS).read_text()), write("task.py", TASK), write("origin.txt", os.getcwd())
    parameters = {"learning_rate": rates, "signs": str(signs)}
    sweep = {"task": "task.py", "parameters": parameters, "training": {"epochs": 4}, "resources": {"workers": workers}}
    return hosts.launch(
        HEAD, *SWEEP, write("sweep.yaml", sweep), "--address", f"{HEAD}:6379", "--output", output, *flags
    )


def checked_workers(hosts, output, count):
    """Holds every curve in the bucket to one trained here, and gives workers.csv."""
    finish(hosts.launch(HEAD, sys.executable, "-m", "sweeps.report", output, "--output", "copy"))
    trials, epochs = pd.read_csv("copy/trials.csv"), pd.read_csv("copy/epochs.csv")
    assert trials.status.tolist() == ["completed"] * count
    for trial in trials.itertuples():
        expected = curve(train(epochs=4, batch_size=32, learning_rate=trial.learning_rate))
        assert epochs.val_loss[epochs.trial_id == trial.trial_id].tolist() == pytest.approx(expected, abs=1e-5)
    assert Path("copy/best.pt").exists()
    return pd.read_csv("copy/workers.csv")


def test_a_node_that_joins_late_is_used_and_its_loss_costs_no_trial(hosts, signs):
    if hosts.second:
        hosts.second.kill_all()
    (signs / "hold").touch()
    launch = start(hosts, signs, "s3://bucket/loss", [0.01, 0.02, 0.03])
    wait_until((signs / "head").exists, launch)
    join_second(hosts)
    wait_until((signs / "second").exists, launch)
    hosts.second.kill_all()
    watch = hosts.launch(HEAD, sys.executable, "-m", "sweeps.report", "s3://bucket/loss", "--watch")
    assert next(line for line in watch.stdout if line.startswith("t000")).split()[1] == "running"
    (signs / "hold").unlink()
    assert "Going on from its last epoch" in finish(launch).stderr
    assert "3 trials (3 completed)" in finish(watch).stdout
    checked_workers(hosts, "s3://bucket/loss", 3)


def test_a_trial_spans_both_nodes_and_resumes_from_the_bucket(hosts, signs):
    join_second(hosts)
    (signs / "hold").touch()
    with start(hosts, signs, "s3://bucket/span", [0.01, 0.02], workers=2) as launch:
        wait_until(lambda: (signs / "head").exists() or (signs / "second").exists(), launch)
        assert "in use by another launch" in finish(start(hosts, signs, "s3://bucket/span", [0.01]), 2).stderr
    (signs / "hold").unlink()
    assert "set aside" not in finish(start(hosts, signs, "s3://bucket/span", [0.01, 0.02], workers=2)).stderr
    workers = checked_workers(hosts, "s3://bucket/span", 2)
    assert workers.groupby("trial_id").node.apply(sorted).tolist() == [[HEAD, SECOND]] * 2
    with chromium() as browser, opened(browser, "copy") as page:
        assert page.locator("#nodes td:first-child").all_inner_texts() == [HEAD, SECOND]
        assert card(page, "Timeline").locator(".ytick").all_text_contents() == [f"{HEAD} #1", f"{SECOND} #1"]
        page.locator("#ranking").get_by_role("button", name="t0001").click()
        shown = page.get_by_role("dialog").inner_text()
        assert ", ".join(f"{each} (cpu)" for each in workers.node[workers.trial_id == "t0001"]) in shown


def test_what_a_node_read_from_its_copy_and_beside_it_counts_as_on_the_driver(hosts, signs):
    join_second(hosts)
    task = f"""
        import os, sys, time
        sys.path.append({str(signs)!r})

        def train(x):
            import beside, inside
            open(f"{signs}/began-{{x}}", "w").close()
            while not all(os.path.exists(f"{signs}/began-{{each}}") for each in (1, 2)):  # so one runs on each node
                time.sleep(0.05)
            return {{"val_loss": beside.VALUE + inside.VALUE}}
    """
    write("task.py", task), write("inside.py", "VALUE = 1")
    sweep = write("sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2]}, "resources": {"gpus_per_worker": 0}})
    command = [*SWEEP, sweep, "--address", f"{HEAD}:6379", "--output", "s3://bucket/copies"]
    for value, expected in [(1, "2 trials (grid). "), (1, "2 of them done earlier"), (2, "2 earlier trials were set")]:
        write(signs / "beside.py", f"VALUE = {value}")
        said = finish(hosts.launch(HEAD, *command)).stderr
        assert expected in said and "cannot find" not in said


def test_a_sweep_on_a_bucket_is_steered_from_the_other_machine_and_warm_starts_the_next(hosts, signs):
    def steer(*words):
        finish(hosts.launch(SECOND, sys.executable, "-m", "sweeps.steer", "s3://bucket/steered", *words))

    task = "import time\ndef train(x):\n    open(f'%s/{x}', 'w').close()\n    time.sleep(999 * (x == 1))\n    return {'val_loss': x}"
    write("task.py", task % signs)
    sweep = {
        "task": "task.py",
        "parameters": {"x": {"min": 1, "max": 99}},
        "run_cap": 1,
        "resources": {"gpus_per_worker": 0},
    }
    command = [*SWEEP, "sweep.yaml", "--address", f"{HEAD}:6379", "--output"]
    write("sweep.yaml", sweep | {"enqueue": {"x": 1}})
    with hosts.launch(HEAD, *command, "s3://bucket/steered") as launch:
        wait_until((signs / "1").exists, launch)
        steer("--add", "x=77"), steer("--stop", "t0001")
        assert "2 trials (1 completed, 1 stopped)" in finish(launch).stdout
    write("sweep.yaml", sweep | {"warm_start": "s3://bucket/steered"})
    assert "with x=77" in finish(hosts.launch(HEAD, *command, "s3://bucket/warm")).stdout


def test_fresh_sets_a_buckets_results_aside(hosts, signs):
    finish(start(hosts, signs, "s3://bucket/fresh", [0.01, 0.02]))
    finish(start(hosts, signs, "s3://bucket/fresh", [0.01], "--fresh"))
    checked_workers(hosts, "s3://bucket/fresh", 1)
    shutil.rmtree("copy")
    checked_workers(hosts, "s3://bucket/fresh/set-aside/1", 2)


def test_storage_that_the_nodes_do_not_share_or_that_is_not_there(hosts, signs):
    join_second(hosts)
    assert "a folder that all nodes share" in finish(start(hosts, signs, "local", [0.01]), 2).stderr
    assert (
        "Check the address, the bucket"
        in finish(start(hosts, signs, f"s3://bucket/x?endpoint_override={HEAD}:9&scheme=http", [0.01]), 2).stderr
    )
    assert not list(signs.iterdir())


def test_half_a_minute_without_the_object_store_costs_nothing(hosts, signs):
    join_second(hosts)
    (signs / "hold").touch()
    launch = start(hosts, signs, "s3://bucket/outage", [0.01, 0.02, 0.03, 0.04], "--set", "retries=0")
    wait_until(lambda: (signs / "head").exists() and (signs / "second").exists(), launch)
    hosts.stop_s3()
    (signs / "hold").unlink()
    time.sleep(30)
    hosts.start_s3()
    finish(launch)
    checked_workers(hosts, "s3://bucket/outage", 4)


SCRIPT = """
    import os, pathlib, sys, time, torch, torch.distributed as dist
    out, signs, resumed = pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[2]), sys.argv[4:]
    node = "head" if os.path.exists(open("origin.txt").read() + "/train.py") else "second"
    assert open("../" + os.path.basename(os.getcwd()) + "/origin.txt").read() and os.path.exists(__file__)
    print(file=open("own.txt", "a"))
    assert "RANK" in os.environ or len(open("own.txt").read()) == 1 + bool(resumed)
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    done = int(pathlib.Path(resumed[0]).read_text()) if resumed else 0
    assert (out / "notes.txt").exists() == bool(done)
    for epoch in range(done + 1, 5):
        if epoch == 3:
            (out / "notes.txt").touch()
            time.sleep(3)
            (signs / node).touch()
            while (signs / "hold").exists():
                time.sleep(0.05)
        nodes = torch.tensor(10 if node == "second" else 1)
        if dist.is_initialized():
            dist.all_reduce(nodes)
        print(f"epoch={epoch} val_loss={1 / epoch} nodes={nodes}")
        (out / f"saved-{epoch}").write_text(str(epoch))
"""


def start_script(hosts, signs, output, values, workers):
    write("train.py", SCRIPT), write("origin.txt", os.getcwd())
    sweep = {
        "command": ["${interpreter}", "train.py", "${trial_dir}", str(signs), "${args}"],
        "parameters": {"x": values},
        "resume": {"checkpoint": "saved-*", "args": ["${checkpoint}"]},
        "resources": {"workers": workers},
    }
    return hosts.launch(HEAD, *SWEEP, write("sweep.yaml", sweep), "--address", f"{HEAD}:6379", "--output", output)


def tables(hosts, output):
    finish(hosts.launch(HEAD, sys.executable, "-m", "sweeps.report", output, "--output", "copy"))
    return pd.read_csv("copy/epochs.csv"), pd.read_csv("copy/workers.csv")


def test_a_script_spans_both_nodes(hosts, signs):
    join_second(hosts)
    finish(start_script(hosts, signs, "s3://bucket/ranks", [1], workers=2))
    epochs, workers = tables(hosts, "s3://bucket/ranks")
    assert epochs.nodes.tolist() == [11] * 4 and set(workers.node) == {HEAD, SECOND}


def test_a_script_loses_its_node_and_goes_on_from_its_checkpoint_on_the_other(hosts, signs):
    join_second(hosts)
    (signs / "hold").touch()
    launch = start_script(hosts, signs, "s3://bucket/moved", [1, 2], workers=1)
    wait_until((signs / "second").exists, launch)
    hosts.second.kill_all()
    (signs / "hold").unlink()
    assert "starts over" not in finish(launch).stderr
    epochs, _ = tables(hosts, "s3://bucket/moved")
    # It repeats its second epoch, by which its resuming is checked.
    assert sorted(epochs.groupby("trial_id").nodes.agg(list)) == [[1, 1, 1, 1], [10, 1, 1, 1]]
    assert epochs.val_loss.tolist() == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4] * 2)
