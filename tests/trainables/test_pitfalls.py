"""What ordinary tasks do, and the loop must get right or speak of."""

import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.helpers import BLOBS, write
from tests.trainables.support import blobs_module, task_of, train
from trainables.config.training import TrainingConfig
from trainables.data.batches import Reader
from trainables.data.loaders import Made, _pinnable
from trainables.data.streams import Streams
from trainables.failures import Diverged, TaskError, describe
from trainables.loop.pitfalls import check_batch_norms
from trainables.parallel.meter import Meter

HEAD = """
head = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(3, 3))
def compute_loss(model, batch):
    loss = torch.nn.functional.cross_entropy(head(model(batch[0])), batch[1])
    return {"loss": loss, "head_trains": head[0].training}
"""
OVER_BOTH = "def build_optimizer(model): return torch.optim.SGD([*model.parameters(), *head.parameters()], 0.1)"


def test_a_global_module_that_trains_is_scored_in_eval_mode(capsys):
    history = train(write("task.py", Path(BLOBS).read_text() + HEAD + OVER_BOTH), verbose=2).history
    assert [(row["train_head_trains"], row["val_head_trains"]) for row in history] == [(1, 0)] * 2
    assert "does not train" not in capsys.readouterr().err


def test_a_global_module_that_no_optimizer_holds_gets_one_notice(capsys):
    train(write("task.py", Path(BLOBS).read_text() + HEAD), verbose=2)
    assert capsys.readouterr().err.count("`head` gets gradients, but no optimizer holds it") == 1


@pytest.mark.parametrize("holds_all", [False, True])
def test_a_layer_that_is_unfrozen_outside_the_optimizer_gets_a_notice(holds_all, capsys):
    def compute_loss(model, batch):
        return nn.functional.cross_entropy(model.requires_grad_(True)(batch[0]), batch[1])

    task = task_of(
        build_model=lambda: nn.Sequential(nn.Linear(6, 6).requires_grad_(False), nn.Linear(6, 3)),
        build_optimizer=(lambda model: torch.optim.SGD(model.parameters())) if holds_all else None,
        compute_loss=compute_loss,
    )
    train(task, verbose=2)
    assert ("so they do not train" in capsys.readouterr().err) != holds_all


class Growing(list):
    def set_epoch(self, epoch):
        self += self[:8] * epoch


def test_a_training_set_that_grows_gets_a_notice(capsys):
    def load_data():
        training, validation = blobs_module().load_data()
        return Growing(training), validation

    train(task_of(load_data=load_data), verbose=2)
    assert "The training set's length changes" in capsys.readouterr().err


def test_a_fixed_loss_scale_at_which_nothing_trains_diverges():
    task = task_of(compute_loss=lambda model, batch: 1e4 * blobs_module().compute_loss(model, batch)["loss"])
    with pytest.raises(Diverged, match="gradient overflowed at initial_loss_scale"):
        train(task, mixed_precision={"dtype": "float16", "dynamic_loss_scaling": False})


def test_synced_batch_norm_with_a_worker_that_would_get_no_example_is_refused():
    model, workers = nn.SyncBatchNorm(2), types.SimpleNamespace(size=4, is_sharded=False)
    assert not list(check_batch_norms(model, TrainingConfig(batch_size=8, drop_last=True), 18, workers))
    assert not list(check_batch_norms(model, TrainingConfig(batch_size=8), 20, workers))
    with pytest.raises(TaskError, match="only 2 of the 4"):
        list(check_batch_norms(model, TrainingConfig(batch_size=8), 18, workers))


@pytest.mark.skipif(not hasattr(torch.backends.cuda.matmul, "fp32_precision"), reason="needs torch 2.9")
def test_tf32_beside_torchs_newer_switch():
    code = """
import torch
from trainables.runtime.numerics import tensor_float_32
torch.backends.cuda.matmul.fp32_precision = "tf32"
with tensor_float_32(True):
    print(torch.backends.cuda.matmul.fp32_precision)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "tf32\n"


class InOneFile(torch.utils.data.Dataset):
    """Each of two loaders seeks, waits for the other to have done so, and only then reads."""

    def __init__(self, file):
        self.file, self.both = file, torch.multiprocessing.Barrier(2)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.file.seek(index)
        self.both.wait(60)
        return self.file.read(1)[0]


def test_loaders_do_not_move_each_others_place_in_a_file():
    Path("data").write_bytes(bytes(range(16)))
    reader = Reader(None, Meter(torch.device("cpu")), Streams([]))
    with open("data", "rb", buffering=0) as file:
        read = [value for shard in reader.in_order(InOneFile(file), 2, 2, 0) for value in shard.load().tolist()]
    assert read == list(range(8))


@pytest.mark.parametrize(("free", "loaders"), [(2**30, 2), (2**20, 0)])
def test_auto_starts_no_loaders_whose_batches_would_not_fit_in_shared_memory(free, loaders, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=free))
    reader = Reader(None, Meter(torch.device("cpu")), Streams([]), spare_cores=2)
    shards = list(reader.in_order([torch.zeros(2**16)] * 4, 2, None, 0))
    (source,) = reader._sources.values()
    assert len(shards) == 2 and min(source.most_processes(None), 2) == loaders


def test_full_shared_memory_is_no_full_disk():
    failure = describe(RuntimeError("unable to write to file </torch_17_3_0>: No space left on device (28)"))
    assert failure.kind == "error" and "--shm-size" in failure.message


def test_an_expanded_tensor_leaves_a_loader_fit_to_be_pinned():
    assert _pinnable(Made({"positions": torch.arange(4).expand(3, 4)})).batch["positions"].stride() == (4, 1)
