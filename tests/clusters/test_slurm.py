"""`sweeps join` on a real Slurm of two nodes, each in a network namespace."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks.harness import SWEEP
from sweeps import load_results
from tests.helpers import events, finish, wait_until, write
from tests.runtime.hosts import HEAD, SECOND, Hosts

pytestmark = pytest.mark.slow

CONFIG = """
    ClusterName=test
    SlurmctldHost={host}({head})
    AuthInfo=socket={scratch}/munge,cred_expire=5
    StateSaveLocation={scratch}/state
    SlurmdSpoolDir={scratch}/spool-%n
    SlurmctldPidFile={scratch}/slurmctld.pid
    SlurmdPidFile={scratch}/slurmd-%n.pid
    ProctrackType=proctrack/linuxproc
    SchedulerParameters=sched_interval=1,batch_sched_delay=0
    SlurmdParameters=config_overrides
    KillWait=2
    GresTypes=gpu
    SelectType=select/cons_tres
    SelectTypeParameters=CR_CPU
    NodeName=one NodeAddr={head} CPUs=1 Gres=gpu:1
    NodeName=two NodeAddr={second} CPUs=2 Gres=gpu:2
    PartitionName=all Nodes=ALL Default=YES
"""
TASK = """
    import os, pathlib, time

    def train(x, report, resume_from):
        done = int((resume_from / "done").read_text()) if resume_from else 0
        pathlib.Path("marks", f"{os.environ['SLURM_JOB_ID']}-{x}").touch()
        for epoch in range(done + 1, 1000):
            time.sleep(0.5)
            os.makedirs("saved", exist_ok=True)
            pathlib.Path("saved/done").write_text(str(epoch))
            report({"val_loss": x}, checkpoint="saved")
            if os.path.exists("marks/end"):
                break
"""


@pytest.fixture
def slurm():
    if os.geteuid() or not shutil.which("slurmd") or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs root, iproute2 and Debian's slurmctld, slurmd and munge")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, Hosts(Path(scratch)) as hosts:
        hosts.connect()
        names = {"host": socket.gethostname().partition(".")[0], "head": HEAD, "second": SECOND, "scratch": scratch}
        config = write(f"{scratch}/slurm.conf", CONFIG.format(**names))
        write(
            f"{scratch}/gres.conf",
            "NodeName=one Name=gpu File=/dev/null\nNodeName=two Name=gpu File=/dev/zero,/dev/full",
        )
        hosts.env = {}
        hosts.env |= {"SLURM_CONF": str(config), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        Path(scratch, "key").write_bytes(os.urandom(64))
        files = [f"--{name}={scratch}/{name}" for name in ("pid-file", "seed-file")]
        munge = ["munged", "--foreground", "--force", f"--socket={scratch}/munge", f"--key-file={scratch}/key", *files]
        hosts.serve(HEAD, "munged", "Created", *munge)
        hosts.serve(HEAD, "slurmctld", "Running as primary", "slurmctld", "-D")
        write(f"{scratch}/cgroup.conf", "CgroupPlugin=cgroup/v1")  # which, unlike v2, does nothing until it is used
        for name, host in (("one", HEAD), ("two", SECOND)):
            Path(scratch, f"spool-{name}").mkdir()
            hosts.serve(host, name, "slurmd started", "slurmd", "-D", "-N", name)
        yield lambda *command: hosts.enter_context(hosts.launch(HEAD, *command))


def test_an_array_of_jobs_lends_itself_and_one_that_meets_its_time_limit_costs_no_retry(slurm):
    sweep = {"task": "task.py", "parameters": {"x": [1, 2, 3]}, "share": ["marks"], "retries": 0}
    write("task.py", TASK), write("sweep.yaml", sweep | {"resources": {"gpus_per_worker": 0}})
    driver = slurm(*SWEEP, "sweep.yaml", "--output", "results/x", "--listen", "--head-only")
    finish(slurm("sbatch", "--time=1", "--gpus=1", "--output=short", "--wrap", "sweeps join results/x"))
    try:
        wait_until(lambda: list(Path().glob("marks/*")), driver, 120)
        finish(slurm("sbatch", "--array=1-8", "--gpus=1", "--wrap", "sweeps join results/x"))
        wait_until(lambda: len(list(Path().glob("marks/*"))) == 4, driver, 180)
        write("marks/end", "")
        assert "its node is being drained" in finish(driver).stderr
        wait_until(lambda: not finish(slurm("squeue", "--noheader")).stdout, seconds=120)
    finally:
        print(*(path.read_text() for path in [Path("short"), *Path().glob("slurm-*.out")]))
    assert Path("short").read_text().endswith("Drained.\n")
    assert [path.read_text().splitlines()[-1] for path in Path().glob("slurm-*.out")] == ["The sweep is over."] * 8
    results = load_results("results/x")
    assert results.trials.status.tolist() == ["completed"] * 3 and len(events("results/x", "start")) == 4
    assert set(results.workers.node) == {HEAD, SECOND}
