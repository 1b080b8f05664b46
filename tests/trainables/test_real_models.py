"""What other people's models, datasets, optimizers and metrics do."""

import dataclasses
import datetime
import re

import datasets
import numpy as np
import pytest
import schedulefree
import torch
from torch import nn
from torch.optim import lr_scheduler as schedulers
from torch.utils.checkpoint import checkpoint as recomputed
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    IterableDataset,
    TensorDataset,
    WeightedRandomSampler,
    get_worker_info,
)
from torchmetrics import SumMetric
from torchmetrics.classification import MulticlassF1Score

from tests.helpers import write
from tests.trainables.ranks import on_two_ranks
from tests.trainables.recipes import Recipe, our_curve
from tests.trainables.support import blobs_module, curve, task_of, train
from trainables import saving
from trainables.failures import TaskError, TrialEnded, describe
from trainables.loop import checkpoint
from trainables.loop.trainer import Trainer
from trainables.parallel.process_group import ProcessGroup
from trainables.runtime.devices import to_device
from trainables.standalone import prepare

CPU = torch.device("cpu")


def trainer_of(task, process_group=None, **config):
    return Trainer(*prepare(task, {"batch_size": 8} | config, {}, 0), process_group or ProcessGroup(CPU))


def loss_of(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


def with_backbone(prepare_backbone):
    def build_model():
        backbone = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
        model = nn.Sequential(backbone, nn.Dropout(0.1), nn.Linear(8, 3))
        prepare_backbone(model, backbone)
        return model

    return task_of(build_model=build_model, compute_loss=loss_of)


@pytest.mark.parametrize(
    ("prepare_backbone", "statistics_move", "drops_out", "notice"),
    [
        (lambda model, backbone: backbone.requires_grad_(False).eval(), False, False, False),
        (lambda model, backbone: backbone[1].eval(), False, True, False),
        (lambda model, backbone: (model.eval(), backbone.requires_grad_(False)), False, True, False),
        (lambda model, backbone: backbone.eval(), True, True, False),  # as from_pretrained gives it
        (lambda model, backbone: backbone.requires_grad_(False), True, True, True),
    ],
)
def test_what_build_model_froze_stays_frozen(prepare_backbone, statistics_move, drops_out, notice):
    trainer = trainer_of(with_backbone(prepare_backbone), drop_last=True, ema_decay=0.5)
    trainer.advance(), trainer.advance(), trainer.begin_training()
    backbone = trainer.model[0]
    assert bool(backbone[1].running_mean.any()) == statistics_move
    assert (backbone[2].training, trainer.model[1].training) == (drops_out, True)
    assert any("running statistics still move" in each for each in trainer.notices) == notice


def test_the_average_covers_running_statistics():
    task = with_backbone(lambda *_: None)
    plain, means = trainer_of(task, steps_per_epoch=1), []
    for _ in range(2):
        plain.advance()
        means.append(plain.model[0][1].running_mean.clone())
    averaged = train(task, steps_per_epoch=1, ema_decay=0.75, schedule="constant").model
    torch.testing.assert_close(averaged[0][1].running_mean, 0.75 * means[0] + 0.25 * means[1])


class Rows(IterableDataset):
    def __init__(self, kind):
        self.kind = kind

    def __iter__(self):
        rows = torch.randperm(48).tolist() if self.kind == "shuffled" else range(48)
        if self.kind in ("split", "asks") and (worker := get_worker_info()) and self.kind == "split":
            rows = rows[worker.id :: worker.num_workers]
        if self.kind == "by_rank" and torch.distributed.is_initialized():
            rows = rows[torch.distributed.get_rank() :: 2]
        return ((torch.full((6,), row / 48), row % 3, row) for row in rows)


def rows_seen(kind, process_group=None, **config):
    seen = {True: [], False: []}

    def compute_loss(model, batch):
        seen[model.training] += batch[2].tolist()
        return loss_of(model, batch)

    task = task_of(load_data=lambda: (Rows(kind), Rows(kind)), compute_loss=compute_loss)
    (trainer := trainer_of(task, process_group, **{"steps_per_epoch": 6} | config)).advance()
    return seen[True], seen[False], trainer.notices


@pytest.mark.parametrize("kind", ["plain", "shuffled", "asks", "split"])
def test_a_stream_gives_each_example_once_with_several_loader_processes(kind):
    trained, scored, notices = rows_seen(kind, num_workers=2)
    assert sorted(trained) == sorted(scored) == list(range(48))
    assert any("one process reads it" in each for each in notices) == (kind != "split")


def test_drop_last_on_a_stream():
    trained, scored, _ = rows_seen("plain", batch_size=20, drop_last=True, steps_per_epoch=2, gradient_accumulation=3)
    assert (trained, scored) == (2 * list(range(40)), list(range(48)))


def table(size=40):
    inputs = torch.randn(size, 6, generator=torch.Generator().manual_seed(size))
    columns = {"x": inputs.tolist(), "label": inputs[:, :3].argmax(1).tolist(), "row": range(size)}
    return datasets.Dataset.from_dict(columns).with_format("torch")


def table_loss(model, batch):
    return {"loss": nn.functional.cross_entropy(model(batch["x"]), batch["label"]), "row": batch["row"].max()}


@pytest.mark.parametrize("processes", [0, 2])
@pytest.mark.slow
def test_a_hugging_face_stream_is_reshuffled_and_resumes(processes):
    passes = []

    def compute_loss(model, batch):
        passes.extend([batch["row"].tolist()] * model.training)
        return table_loss(model, batch)

    def load_data():
        return table().to_iterable_dataset(4).shuffle(seed=0).with_format("torch"), table(9)

    recipe = Recipe(functions={"load_data": load_data, "compute_loss": compute_loss})
    config = {"epochs": 2, "batch_size": 40, "steps_per_epoch": 1, "shuffle": True, "num_workers": processes}
    unbroken = our_curve(recipe, ProcessGroup(CPU), **config)
    assert passes[0] != passes[1]
    assert sorted(passes[0]) == sorted(passes[1]) == list(range(40))
    assert our_curve(recipe, ProcessGroup(CPU), resumed=True, **config) == unbroken


def test_a_column_of_the_training_set_after_the_split():
    train_set = trainer_of(task_of(load_data=lambda: table(), compute_loss=table_loss)).datasets.train
    assert [int(each) for each in train_set["row"]] == [int(each["row"]) for each in train_set]
    assert len(train_set) == 32


@pytest.mark.parametrize(
    ("load_data", "sizes", "unused"),
    [
        (lambda: datasets.DatasetDict(test=table(7), train=table(), validation=table(9)), (40, 9, 7), None),
        (lambda: datasets.DatasetDict(train=table(), test=table(7), unsupervised=table(3)), (32, 8, 7), "unsupervised"),
        (lambda: {"train": table(), "val": table(9), "test": table(7)}, (40, 9, 7), None),
        (lambda: [table(), table(9), table(7)], (40, 9, 7), None),
        (lambda: [list(table()), list(table(9)), list(table(7))], (40, 9, 7), None),
    ],
)
def test_splits_by_name_or_in_a_list(load_data, sizes, unused):
    trainer = trainer_of(task_of(load_data=load_data, compute_loss=table_loss))
    loaded = trainer.datasets
    assert (len(loaded.train), len(loaded.validation), len(loaded.test)) == sizes
    assert re.findall("the split `(.*?)`", "".join(trainer.notices)) == [unused] * bool(unused)
    assert trainer.advance().metrics["val_loss"] > 0


def test_a_sampler_sees_only_the_labels_of_what_is_left_after_the_split():
    whole = blobs_module().load_data()[0]
    whole.targets, whole.classes, seen = whole.tensors[1].tolist(), ["a", "b", "c"], set()

    def build_sampler(train_set):
        assert train_set.tensors[1].tolist() == train_set.targets
        assert train_set.classes == whole.classes
        return WeightedRandomSampler([label == 1 for label in train_set.targets], 30)

    def compute_loss(model, batch):
        seen.update(batch[1].tolist() * model.training)
        return loss_of(model, batch)

    train(task_of(load_data=lambda: whole, build_sampler=build_sampler, compute_loss=compute_loss))
    assert seen == {1}


@dataclasses.dataclass(frozen=True)
class Example:
    inputs: torch.Tensor
    label: torch.Tensor
    mask: None = None


def test_dataclasses_as_examples_and_batches():
    task = task_of(
        load_data=lambda: tuple([Example(*each) for each in part] for part in blobs_module().load_data()),
        compute_loss=lambda model, batch: loss_of(model, (batch.inputs, batch.label)),
    )
    assert curve(train(task)) == curve(train())
    assert to_device([Example(torch.ones(2), torch.ones(2))], torch.device("meta"))[0].label.is_meta


def test_a_loss_on_the_gradient_of_its_input():
    def compute_loss(model, batch):
        inputs = batch[0].requires_grad_()
        (slope,) = torch.autograd.grad(model(inputs).sum(), inputs, create_graph=True)
        return (slope - inputs.cos()).square().mean()

    result = train(task_of(compute_loss=compute_loss))
    assert curve(result)[-1] == pytest.approx(compute_loss(result.model, blobs_module().load_data()[1].tensors).item())


def failure_of(task, **config):
    with pytest.raises(Exception, match="Remedy") as caught:
        train(task, **config)
    return describe(caught.value).traceback


def test_a_model_that_gives_no_loss_in_eval_mode():
    def losses(model, batch):
        return {"class": loss_of(model, batch)} if model.training else list(model(batch[0]))

    def evaluate(model, loader):
        return {"examples": sum(len(labels) for _, labels in loader)}

    told = failure_of(task_of(compute_loss=lambda model, batch: sum(losses(model, batch).values())))
    assert re.search("test_real_models.py.*AttributeError.*return None when `not model.training`", told, re.DOTALL)
    task = task_of(compute_loss=lambda model, batch: loss_of(model, batch) if model.training else None)
    with pytest.raises(TaskError, match="define `evaluate`"):
        train(task)
    task.evaluate = evaluate
    row = train(task).history[-1]
    assert row["val_examples"] == 21
    assert "val_loss" not in row


@pytest.mark.parametrize(
    ("functions", "config", "remedy"),
    [
        ({"build_model": with_backbone(lambda *_: None).build_model, "compute_loss": loss_of}, {}, "drop_last"),
        ({"load_data": lambda: [(torch.ones(size), 0) for size in range(9)]}, {}, "define collate"),
        ({"load_data": lambda: [(object(), 0)] * 9}, {}, "give tensors"),
        ({"load_data": lambda: [(np.ones(6), 0)] * 9}, {}, r"\.float\(\) on the data"),
        ({"load_data": lambda: [(torch.ones(6), 3)] * 9}, {}, "labels must run from 0"),
        ({"compute_loss": lambda model, batch: model(batch[0]).detach().numpy()}, {"mixed_precision": "bf16"}, "numpy"),
    ],
)
def test_a_known_error_gets_its_remedy_beside_the_traceback(functions, config, remedy):
    assert re.search(f"^Traceback.*\nRemedy: .*{remedy}", failure_of(task_of(**functions), **config), re.DOTALL)


class Remembering(torch.optim.SGD):
    def __init__(self, model, value):
        super().__init__(model.parameters(), 0.1)
        self.value = value

    def step(self):
        state = self.state[self.param_groups[0]["params"][0]]
        state["kept"] = state.get("kept", self.value)
        if isinstance(self.value, np.generic):
            state["kept"] *= np.float32(1.1)
            for each in self.param_groups[0]["params"]:
                each.grad *= float(state["kept"])
        super().step()


def test_a_numpy_scalar_in_the_optimizers_state_resumes():
    recipe = Recipe(functions={"build_optimizer": lambda model: Remembering(model, np.float32(0.1))})
    assert our_curve(recipe, ProcessGroup(CPU), resumed=True) == our_curve(recipe, ProcessGroup(CPU))


def steps_its_own_scheduler(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scheduler = schedulers.ExponentialLR(optimizer, 0.5)
    optimizer.register_step_post_hook(lambda *_: scheduler.step())
    return optimizer


def sets_its_own_rate(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    optimizer.register_step_post_hook(lambda *_: optimizer.param_groups[0].update(lr=0.01))
    return optimizer


class ByEpoch(schedulers.StepLR):
    def __init__(self):
        pass

    def step(self, epoch):
        pass


def dated(optimizer):
    scheduler = schedulers.StepLR(optimizer, 2)
    scheduler.made = datetime.date(2020, 1, 1)
    return scheduler


class Endless:
    def __iter__(self):
        while True:
            yield int(torch.randint(65, ()))


def free(model):
    return schedulefree.SGDScheduleFree(model.parameters())


@pytest.mark.parametrize(
    ("function", "body", "config", "problem"),
    [
        ("build_optimizer", steps_its_own_scheduler, {}, "scheduler of its own.*build_scheduler"),
        ("build_optimizer", sets_its_own_rate, {}, "changed by the task.*build_scheduler"),
        ("build_optimizer", lambda model: Remembering(model, range(3)), {}, "cannot be saved.*range"),
        ("build_optimizer", lambda model: (free(model), None), {}, "build_scheduler"),
        ("build_optimizer", free, {"ema_decay": 0.9}, "Delete ema_decay"),
        ("build_optimizer", lambda model: torch.optim.LBFGS(model.parameters()), {"phases": True}, "closure"),
        ("build_model", lambda: nn.Linear(6, 3).bfloat16(), {"ema_decay": 0.9}, "16-bit"),
        ("build_scheduler", lambda optimizer: 0.1, {}, "Return a scheduler"),
        ("build_scheduler", lambda optimizer: ByEpoch(), {}, "step needs epoch"),
        ("build_scheduler", dated, {}, "cannot be saved.*datetime"),
        ("build_scheduler", lambda optimizer: schedulers.StepLR(free(nn.Linear(1, 1)), 1), {}, "another optimizer"),
        ("build_scheduler", lambda optimizer: schedulers.ReduceLROnPlateau(optimizer, "max"), {}, "mode='min'"),
        ("build_sampler", lambda train_set: iter(range(9)), {}, "each time it is iterated"),
        ("build_sampler", lambda train_set: Endless(), {}, "steps_per_epoch"),
        ("build_sampler", lambda train_set: range(66), {}, "index 65"),
        ("build_sampler", lambda train_set: [0.5], {}, "Give indices"),
        ("build_sampler", lambda train_set: np.random.default_rng().permutation(65), {}, "differs each time"),
        ("build_sampler", lambda train_set: DistributedSampler(train_set, 2, 0), {}, "whole set"),
        ("build_sampler", lambda train_set: BatchSampler(range(9), 2, False), {"drop_last": True}, "Add `drop_last`"),
    ],
)
def test_what_cannot_be_driven_or_saved_is_refused(function, body, config, problem):
    with pytest.raises(TaskError, match=f"^{function} returned .*{problem}"):
        train(task_of(**{function: body}), **config)


def test_an_endless_sampler_runs_on_across_epochs_and_resumes():
    recipe = Recipe({"steps_per_epoch": 3}, {"build_sampler": lambda train_set: Endless()})
    assert our_curve(recipe, ProcessGroup(CPU), resumed=True) == our_curve(recipe, ProcessGroup(CPU))


def test_the_warm_up_of_the_tasks_scheduler_is_observed():
    def build_scheduler(optimizer, steps_per_epoch):
        return schedulers.LinearLR(optimizer, 0.1, total_iters=2 * steps_per_epoch - 1)

    trainer, warming = trainer_of(task_of(build_scheduler=build_scheduler)), []
    for _ in range(3):
        warming.append(trainer.advance().epoch < trainer.warmup_epochs)
    assert warming == [True, False, False]


def test_a_function_that_was_meant_for_the_loop_is_named():
    source = """
        from torch.utils.data import TensorDataset
        import torch
        def load_data(): return TensorDataset(torch.ones(9, 1))
        def build_model(): return torch.nn.Linear(1, 1)
        def compute_loss(model, batch): return model(batch[0]).mean()
        def build_optimizer(model): return torch.optim.SGD(model.parameters(), 0.1, momentum=get_sampler())
        def get_sampler(): return 0.9
        def build_schedular(optimizer): pass
        def collate_fn(examples): pass
        def plot(): pass
    """
    notices = "".join(trainer_of(write("task.py", source)).notices)
    assert re.findall(r"`(\w+)`", notices) == ["build_schedular", "build_scheduler", "collate_fn", "collate"]


def test_a_checkpoint_leaves_out_the_frozen_weights_that_did_not_change():
    def build_model():
        frozen = nn.Sequential(nn.Linear(6, 600), nn.Linear(600, 600)).requires_grad_(False)
        return nn.Sequential(frozen, nn.Linear(600, 3))

    def compute_loss(model, batch):
        model[0][0].weight.data.mul_(0.99 if model.training else 1)  # as a teacher follows its student
        return loss_of(model, batch)

    functions = {"build_model": build_model, "compute_loss": compute_loss}
    (trainer := trainer_of(task_of(**functions))).advance()
    saved = saving.dump(checkpoint.copy_weights(trainer))
    assert len(saved) < len(saving.dump(checkpoint.copy_model(trainer))) / 20
    assert our_curve(Recipe({}, functions), ProcessGroup(CPU), resumed=True) == our_curve(
        Recipe({}, functions), ProcessGroup(CPU)
    )
    trainer.model[0][1].weight.data[0, 0] += 1
    with pytest.raises(checkpoint.Misfit, match="frozen 0.1.weight"):
        checkpoint.restore(trainer, saving.load(saved))


def with_torchmetrics(model, loader):
    f1, count = MulticlassF1Score(3), SumMetric()
    for inputs, labels in loader:
        f1.update(model(inputs), labels), count.update(len(labels))
    return {"f1": f1.compute(), "examples": count.compute()}


def what_needs_other_ranks(process_group):
    def checkpointed(reentrant):
        def compute_loss(model, batch):
            logits = recomputed(model[3], model[:3](batch[0]), use_reentrant=reentrant)
            return nn.functional.cross_entropy(logits, batch[1])

        return trainer_of(task_of(compute_loss=compute_loss), process_group).advance().metrics["val_loss"]

    found = trainer_of(task_of(evaluate=with_torchmetrics), process_group).advance().metrics
    found |= {"rows": rows_seen("by_rank", process_group)[:2]}
    found["recomputed"] = checkpointed(False)
    try:
        checkpointed(True)
    except (RuntimeError, TrialEnded) as error:
        found["error"] = describe(error).message
    return found


@pytest.mark.slow
def test_metrics_streams_and_checkpointing_on_two_workers(monkeypatch):
    first, second = on_two_ranks(what_needs_other_ranks, monkeypatch)
    alone = trainer_of(task_of(evaluate=with_torchmetrics)).advance().metrics
    assert (first["val_f1"], first["val_examples"]) == (alone["val_f1"], 21)
    for own, other in zip(first["rows"], second["rows"], strict=True):
        assert sorted(own + other) == list(range(48))
    assert first["recomputed"] == pytest.approx(alone["val_loss"])
    assert "use_reentrant=False" in first["error"]


def test_too_few_examples_or_updates_are_named():
    task = task_of(load_data=lambda: TensorDataset(torch.ones(9, 6), torch.ones(9).long()))
    with pytest.raises(TaskError, match="drop_last leaves nothing of 7 examples"):
        train(task, drop_last=True)
    with pytest.raises(TaskError, match=r"evaluations_per_epoch \(2\) is more"):
        train(task, evaluations_per_epoch=2)


def test_counters_outside_the_state_dict_resume():
    source = """
        import torch
        STEP, STATE = 0, {"calls": 0}
        def load_data(): return torch.utils.data.TensorDataset(torch.randn(30, 2))
        def build_model(): return torch.nn.Sequential(torch.nn.Linear(2, 1))
        def compute_loss(model, batch):
            global STEP
            STEP, model[0].seen = STEP + 1, getattr(model[0], "seen", 0) + len(batch[0])
            STATE["calls"] += 2
            return (model(batch[0]) - STEP - STATE["calls"] - model[0].seen).square().mean()
    """
    unbroken, resumed = (trainer_of(write(name, source)) for name in ("first/task.py", "second/task.py"))
    unbroken.advance()
    saved = saving.dump(checkpoint.copy_weights(unbroken)), saving.dump(checkpoint.copy_progress(unbroken))
    checkpoint.restore(resumed, *map(saving.load, [*saved, saving.dump(checkpoint.gather_states(unbroken))]))
    assert resumed.advance() == unbroken.advance()
