import os
import subprocess
import sys

import pytest
import torch
from torch.utils.data import TensorDataset

from benchmarks.harness import Launch
from sweeps import load_results, run_sweep
from sweeps.backends.sizing import Sizing
from sweeps.check import checks
from sweeps.check.bench import JobResult, Mismatch
from sweeps.messages import Report
from sweeps.worker import gpus, hooks
from sweeps.worker.endings import unexpected_end
from tests.helpers import finish, run_on_ray, sweep_of, write
from tests.trainables.support import task_of, train
from trainables.data.batches import Reader
from trainables.data.streams import Streams
from trainables.failures import TrialEnded
from trainables.parallel.meter import Meter

CHECK = [sys.executable, "-m", "sweeps.check"]
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


@pytest.mark.slow
def test_the_check_passes_on_this_machines_device():
    said = finish(Launch(CHECK if torch.cuda.is_available() else [*CHECK, "--cpu"])).stdout
    assert said.count("\nok ") >= 9 and "a plain torch loop" in said


@without_gpu
def test_the_check_says_why_there_is_no_gpu():
    assert "--cpu runs the checks" in finish(Launch(CHECK), 2).stderr


@pytest.mark.parametrize(
    "check", [checks.mixed_precision, checks.resumes, checks.device_side_assert, checks.gloo, checks.sharding]
)
def test_a_check_fails_on_a_device_that_is_wrong(check):
    class Drifting:
        device, gpus, loss = "cuda", ("0", "1"), 0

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


@pytest.mark.parametrize(
    ("wanted", "own", "seen"),
    [
        ("0", "2", "2"),
        ("3", "2", "2"),
        ("0,1", "2", "2"),
        ("1,0", "4,6", "6,4"),
        ("6", "4,6", "6"),
        ("", "2", ""),
        ("0", "", ""),
    ],
)
def test_a_chosen_gpu_is_one_of_the_trials_own(wanted, own, seen):
    assert hooks.devices.among_own(wanted, own) == seen


@pytest.mark.parametrize(
    ("output", "kind", "cause"),
    [
        (
            "[rank0]: torch.OutOfMemoryError: CUDA out of memory.\n"
            + "  a frame of torchrun\n" * 40
            + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n  exitcode: 1",
            "out_of_memory",
            "CUDA out of memory",
        ),
        (
            "Loss.cu:250: block: [0,0,0], thread: [3,0,0] Assertion `t < n_classes` failed.\n"
            "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
            "error",
            "Assertion `t < n_classes` failed",
        ),
    ],
    ids=["under_torchrun", "after_an_assert"],
)
def test_a_scripts_error_on_a_gpu_is_told_by_its_cause(output, kind, cause):
    failure = unexpected_end(1, False, output.encode(), is_script=True)
    assert failure.kind == kind and cause in failure.message


class Examples(torch.utils.data.Dataset):
    def __init__(self, fault):
        self.fault, self.maker, self.reads = fault, os.getpid(), 0

    def __len__(self):
        return 8

    def __getitem__(self, index):
        assert self.fault != "uses_cuda" or os.getpid() == self.maker
        self.reads += self.fault == "changes"
        return os.getpid()


@pytest.mark.parametrize(("fault", "elsewhere"), [(None, 2), ("uses_cuda", 0), ("changes", 0)])
def test_auto_has_loader_processes_on_the_spare_cores_where_they_change_nothing(fault, elsewhere):
    reader = Reader(None, Meter(torch.device("cpu")), Streams([]), spare_cores=2)
    readers = {pid for shard in reader.in_order(Examples(fault), 2, None, 0) for pid in shard.load().tolist()}
    assert len(readers - {os.getpid()}) == elsewhere


def test_a_task_keeps_its_own_arguments_under_the_names_of_newer_settings(without_ray):
    def train(strategy, num_workers, tf32="no"):
        return {"val_loss": len(strategy + tf32) + num_workers}

    assert run_sweep({"task": train, "parameters": {"strategy": ["mean", "ddp_spawn"]}}).best.score == 6


def test_channels_last_reaches_the_activations_and_tf32_lasts_for_the_training():
    def compute_loss(model, batch):
        maps = model[1](model[0](batch[0]).expand(-1, -1, 2, -1))
        seen = {
            "last": maps.is_contiguous(memory_format=torch.channels_last),
            "tf32": torch.backends.cuda.matmul.allow_tf32,
        }
        return {"loss": maps.square().mean()} | seen

    task = task_of(
        build_model=lambda: torch.nn.Sequential(torch.nn.Unflatten(1, (2, 1, 3)), torch.nn.Conv2d(2, 4, (1, 2))),
        compute_loss=compute_loss,
    )
    plain, changed = (train(task, channels_last=on, tf32=on).history[-1] for on in (False, True))
    assert [row[name] for row in (plain, changed) for name in ("val_last", "val_tf32")] == [0, 0, 1, 1]
    assert changed["val_loss"] == pytest.approx(plain["val_loss"]) and not torch.backends.cuda.matmul.allow_tf32
