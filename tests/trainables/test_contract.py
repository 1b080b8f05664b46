import collections
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from tests.helpers import BLOBS, write
from tests.trainables.support import blobs_module, curve, task_of, train, weights
from trainables.failures import Diverged, TaskError
from trainables.runtime.devices import to_device


def plain_loss(model, inputs, labels):
    return nn.functional.cross_entropy(model(inputs), labels)


def test_collate_and_mapping_batches():
    def collate(examples, key="x"):
        return {key: torch.stack([x for x, _ in examples]), "y": torch.stack([y for _, y in examples])}

    task = task_of(collate=collate, compute_loss=lambda model, batch: plain_loss(model, batch["in"], batch["y"]))
    assert curve(train(task, parameters={"key": "in"})) == curve(train())


def test_the_tasks_optimizer_keeps_its_groups_ratio_under_the_schedule():
    made = []

    def build_optimizer(model, lr):
        made.append(
            torch.optim.SGD([{"params": model[0].parameters(), "lr": lr / 10}, {"params": model[3].parameters()}], lr)
        )
        return made[0]

    train(task_of(build_optimizer=build_optimizer), learning_rate=0.2, schedule={"eta_min": 0})
    assert [group["lr"] for group in made[0].param_groups] == pytest.approx([0.01, 0.1])


def test_evaluate_sees_the_whole_validation_set_in_eval_mode():
    def evaluate(model, loader):
        return {"seen": sum(len(x) for x, _ in loader), "training": model.training, "grad": torch.is_grad_enabled()}

    row = train(task_of(evaluate=evaluate)).history[0]
    assert (row["val_seen"], row["val_training"], row["val_grad"]) == (21, 0, 0)


def test_metrics_are_averaged_over_examples_not_batches():
    result = train()
    inputs, labels = blobs_module().load_data()[1].tensors  # 21 examples: batches of 8, 8 and 5
    assert result.history[-1]["val_accuracy"] == pytest.approx(
        (result.model(inputs).argmax(1) == labels).float().mean().item()
    )


def labels_seen(train_set, **config):
    seen = []

    def compute_loss(model, batch):
        seen.extend(batch[1].tolist() if model.training else [])
        return model(batch[0]).mean()

    train(task_of(load_data=lambda: (train_set, blobs_module().load_data()[1]), compute_loss=compute_loss), **config)
    return seen


def test_sample_weights():
    data = TensorDataset(torch.zeros(300, 6), torch.arange(300) % 3)
    data.sample_weights = [0, 1, 3] * 100
    counts = collections.Counter(labels_seen(data))
    assert counts[0] == 0
    assert counts[2] / 600 == pytest.approx(0.75, abs=0.06)


class Stream(IterableDataset):
    def __iter__(self):
        return ((torch.zeros(6), index) for index in range(10))


def test_a_stream_runs_on_across_epochs():
    assert labels_seen(Stream(), steps_per_epoch=2, batch_size=3, epochs=3) == [*range(10), *range(6)]
    with pytest.raises(TaskError, match="steps_per_epoch"):
        labels_seen(Stream())


def test_each_epoch_has_a_new_order_of_all_examples():
    seen = labels_seen(TensorDataset(torch.zeros(20, 6), torch.arange(20)))
    assert seen[:20] != seen[20:]
    assert sorted(seen[:20]) == sorted(seen[20:]) == list(range(20))


def test_data_is_loaded_once_and_split_alike_for_every_seed():
    loads, splits = [], []

    def load_data(size=20):
        loads.append(size)
        return TensorDataset(torch.zeros(size, 6), torch.arange(size) % 3)

    def build_model(train_set):
        splits.append(list(train_set.indices))
        return nn.Linear(6, 3)

    task = task_of(
        load_data=load_data, build_model=build_model, compute_loss=lambda model, batch: plain_loss(model, *batch)
    )
    train(task, seed=0), train(task, seed=1, learning_rate=0.1), train(task, parameters={"size": 30})
    assert loads == [20, 30]
    assert splits[0] == splits[1]
    assert len(splits[0]) == 16


def test_the_file_wins_then_the_default_then_ours():
    got = {}

    def build_model(seed, epochs, batch_size=7, weight_decay=0.5, **rest):
        got.update(seed=seed, epochs=epochs, batch_size=batch_size, weight_decay=weight_decay, rest=rest)
        return blobs_module().build_model()

    train(task_of(build_model=build_model), seed=4, parameters={"net.depth": 2, "drop-out": 0.1})
    assert got == {
        "seed": 4,
        "epochs": 2,
        "batch_size": 8,
        "weight_decay": 0.5,
        "rest": {"net": {"depth": 2}, "drop_out": 0.1},
    }


def own_loop(function):
    return task_of(load_data=None, build_model=None, compute_loss=None, train=function)


def test_a_loop_of_the_tasks_own():
    def reporting(report, trial_dir, epochs):
        for epoch in range(epochs):
            report({"loss": torch.tensor(1.0 / (epoch + 1)), "folder": trial_dir.is_dir()})

    assert [(row["loss"], row["folder"]) for row in train(own_loop(reporting)).history] == [(1, 1), (0.5, 1)]
    assert train(own_loop(lambda: {"auc": 0.7})).history == [{"epoch": 1, "lr": None, "auc": 0.7}]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"compute_loss": lambda model, batch: None}, "compute_loss returned None as the loss"),
        (
            {"compute_loss": lambda model, batch: {"error": 1}},
            r"compute_loss returned a dict with the keys \['error'\]",
        ),
        ({"compute_loss": lambda model, batch: model(batch[0])}, r"compute_loss returned a Tensor of shape \(8, 3\)"),
        ({"compute_loss": lambda model, batch: model(batch[0]).mean().item()}, r"compute_loss returned .* \(float\)"),
        ({"compute_loss": lambda model, batch: model(batch[0]).mean().detach()}, "compute_loss .* does not depend"),
        ({"compute_loss": lambda batch: 0}, r"compute_loss\(model, batch"),
        ({"compute_loss": None}, "no function `compute_loss`"),
        ({"load_data": lambda: TensorDataset(torch.zeros(0, 6))}, "load_data returned an empty training set"),
        ({"load_data": lambda: None}, "load_data returned None"),
        ({"load_data": lambda: DataLoader([1])}, "load_data returned a DataLoader"),
        ({"load_data": lambda: (torch.zeros(5, 6), torch.zeros(5))}, "load_data .* TensorDataset"),
        ({"build_model": lambda: 3}, r"build_model returned 3 \(int\)"),
        ({"build_model": lambda width: 3}, "build_model needs `width`"),
        ({"build_optimizer": lambda model: None}, "build_optimizer returned None"),
        ({"evaluate": lambda model, loader: 0.5}, r"evaluate gave 0.5"),
    ],
)
def test_a_broken_contract_names_the_function_and_what_it_returned(functions, message):
    with pytest.raises(TaskError, match=message):
        train(task_of(**functions))


def test_the_tasks_own_error_reaches_the_debugger_unchanged():
    with pytest.raises(ValueError, match="planted") as caught:
        train(parameters={"fault": "raise"})
    assert caught.traceback[-1].name == "misbehave"


def test_nan_ends_the_trial_at_that_update():
    with pytest.raises(Diverged, match="at update 3"):
        train(parameters={"fault": "nan", "fault_step": 3})


def test_batch_norm_under_accumulation_gets_a_notice(capsys):
    task = task_of(
        build_model=lambda: nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3)),
        compute_loss=lambda model, batch: plain_loss(model, *batch),
    )
    for steps in (1, 2):
        train(task, parameters={"size": 64}, gradient_accumulation=steps, verbose=2)
        assert ("BatchNorm" in capsys.readouterr().err) == (steps == 2)


def test_sparse_gradients_train():
    task = task_of(
        build_model=lambda: nn.Embedding(3, 3, sparse=True),
        compute_loss=lambda model, batch: plain_loss(model, batch[1], batch[1]),
    )
    first, second = curve(train(task, optimizer="sgd", learning_rate=0.5))
    assert second < first


def test_batches_of_every_kind_move_to_the_device():
    class Movable:
        def to(self, device):
            return device

    meta, pair = torch.device("meta"), collections.namedtuple("pair", "first second")
    moved = to_device({"a": [torch.zeros(1), "text"], "b": pair(torch.zeros(1), Movable())}, meta)
    assert (moved["a"][0].device, moved["a"][1], moved["b"].first.device, moved["b"].second) == (
        meta,
        "text",
        meta,
        meta,
    )


def test_peak_memory_is_this_trials_own():
    def hungry(model, batch):
        torch.ones(50_000_000)
        return plain_loss(model, *batch)

    large = train(task_of(compute_loss=hungry), epochs=1, batch_size=65).performance
    small = train().performance
    assert large.memory_usage_mb[0] - small.memory_usage_mb[0] > 150
    assert (small.workers_used, small.sync_time_secs, small.load_balance_efficiency) == (1, 0, 1)


def test_trainables_works_without_ray():
    script = f"import sys; sys.modules['ray'] = None; import trainables; trainables.train_task({BLOBS!r}, {{'epochs': 1, 'verbose': 2}})"
    done = subprocess.run([sys.executable, write("script.py", script)], capture_output=True, text=True, check=True)
    assert "epoch 1" in done.stderr


def test_seeds_differ():
    assert not torch.equal(weights(train(seed=0).model), weights(train(seed=1).model))
