import subprocess
import sys

import pytest
import torch
from torch.utils.data import TensorDataset

from benchmarks.harness import Launch
from sweeps import load_results
from sweeps.backends.sizing import Sizing
from sweeps.check import checks
from sweeps.check.bench import JobResult, Mismatch
from sweeps.messages import Report
from sweeps.worker import gpus, hooks
from tests.helpers import finish, run_on_ray, sweep_of, write
from trainables.data.batches import Reader
from trainables.data.streams import Streams
from trainables.failures import TrialEnded
from trainables.parallel.meter import Meter

CHECK = [sys.executable, "-m", "sweeps.check"]
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


def test_the_check_passes_on_this_machines_device():
    said = finish(Launch(CHECK if torch.cuda.is_available() else [*CHECK, "--cpu"])).stdout
    assert said.count("\nok ") >= 8


@without_gpu
def test_the_check_says_why_there_is_no_gpu():
    assert "--cpu runs the checks" in finish(Launch(CHECK), 2).stderr


@pytest.mark.parametrize("check", [checks.mixed_precision, checks.resumes, checks.device_side_assert, checks.gloo])
def test_a_check_fails_on_a_device_that_is_wrong(check):
    class Drifting:
        device, loss = "cuda", 0

        def train(self, **_):
            self.loss += 1
            return JobResult([Report(1, {"val_loss": self.loss})])

    with pytest.raises(Mismatch):
        check(Drifting())


@without_gpu
def test_a_gpu_that_only_a_kernel_shows_to_be_useless_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv(hooks.SCRATCH, str(tmp_path))
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(TrialEnded, match="torch cannot use the GPU of .*(CUDA|NVIDIA)"):
        gpus.claim_gpu(1)


def test_a_trial_that_asked_for_no_gpu_sees_none_and_chooses_its_own_determinism():
    task = """
        import os, torch
        by_default, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, False

        def train():
            seen = len(os.environ["CUDA_VISIBLE_DEVICES"])
            return {"val_loss": seen, "by_default": int(by_default), "chosen": int(torch.backends.cudnn.deterministic)}
    """
    write("task.py", task)
    run_on_ray(
        write("sweep.yaml", {"task": "task.py", "resources": {"gpus_per_worker": 0}}), env={"CUDA_VISIBLE_DEVICES": "0"}
    )
    assert load_results("results/sweep").best[["score", "by_default", "chosen"]].tolist() == [0, 1, 0]


def test_tensors_on_a_device_are_indexed_and_not_read_one_by_one(monkeypatch):
    monkeypatch.setattr(TensorDataset, "__getitem__", lambda *_: pytest.fail("read one by one"))
    reader = Reader(None, Meter(torch.device("cpu"), 0, None), Streams([]))
    (share,) = reader.in_order(TensorDataset(torch.zeros(5, 3, device="meta")), 8, processes=2, seed=0)
    assert share.load()[0].shape == (5, 3)


@pytest.mark.parametrize(("platform", "slots"), [("linux", 1), ("darwin", 8)])
def test_auto_on_a_mac_uses_its_cores(monkeypatch, platform, slots):
    asked, machine = Sizing.of(sweep_of("")), [{"CPU": 8, "GPU": 1}]
    monkeypatch.setattr(sys, "platform", platform)
    assert asked.on(machine).slots(machine) == slots


def test_windows_is_pointed_to_wsl():
    script = "import runpy, sys, sweeps; sys.platform = 'win32'; sys.modules['fcntl'] = None; runpy.run_module('sweeps.run', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", script, "sweep.yaml"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "use WSL" in done.stderr
