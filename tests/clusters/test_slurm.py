"""cluster/slurm.sh on a real Slurm of two nodes, each in a network namespace."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from benchmarks.harness import ROOT
from sweeps import load_results
from tests.helpers import events, finish, wait_until, write
from tests.runtime.two_hosts import HEAD, SECOND, TwoHosts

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
    NodeName=one NodeAddr={head} CPUs=1
    NodeName=two NodeAddr={second} CPUs=1
    PartitionName=all Nodes=ALL Default=YES
"""
TASK = """
    import os, time

    def train(x):
        open(f"marks/on-{os.environ['SLURMD_NODENAME']}", "w").close()
        while x < 3 and "SLURM_RESTART_COUNT" not in os.environ:
            time.sleep(0.1)
        while not (os.path.exists("marks/on-one") and os.path.exists("marks/on-two")):
            time.sleep(0.1)
        return {"val_loss": x}
"""


@pytest.fixture
def slurm():
    if os.geteuid() or not shutil.which("slurmd") or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs root, iproute2 and Debian's slurmctld, slurmd and munge")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, TwoHosts(Path(scratch)) as hosts:
        hosts.connect()
        names = {"host": socket.gethostname().partition(".")[0], "head": HEAD, "second": SECOND, "scratch": scratch}
        config = write(f"{scratch}/slurm.conf", CONFIG.format(**names))
        hosts.env["RAY_TMPDIR"] = scratch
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
        yield lambda *command: finish(hosts.launch(HEAD, *command)).stdout.strip()


def test_a_job_uses_all_its_nodes_and_goes_on_after_the_warning_of_its_time_limit(slurm):
    (
        write("task.py", TASK),
        write("sweep.yaml", {"task": "task.py", "parameters": {"x": [1, 2, 3, 4]}, "share": ["marks"]}),
    )
    job = slurm(
        "sbatch", "--parsable", "--cpus-per-task=1", "--output=log", ROOT / "cluster/slurm.sh", "sweep.yaml", "--fresh"
    )
    try:
        wait_until(lambda: len(events("results/sweep", "start")) == 4, seconds=180)
        slurm("scancel", "--batch", "--signal=USR1", job)  # as --signal has Slurm do
        wait_until(lambda: "JobState=COMPLETED" in slurm("scontrol", "show", "job", job), seconds=180)
    finally:
        print(Path("log").read_text())
    results = load_results("results/sweep")
    assert results.trials.status.tolist() == ["completed"] * 4
    assert set(results.workers.node) == {HEAD, SECOND}
    assert len(events("results/sweep", "start")) == 6
