"""strategy: fsdp on real ranks, against ddp."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.fsdp import fully_shard

from tests.helpers import refusal
from tests.trainables.ranks import on_two_ranks
from tests.trainables.support import task_of
from trainables import saving
from trainables.failures import TaskError, describe
from trainables.loop import checkpoint
from trainables.loop.trainer import Trainer
from trainables.parallel.blocks import choose_blocks
from trainables.parallel.joining import join_process_group
from trainables.standalone import prepare

CPU = torch.device("cpu")


def mlp():
    layers = nn.Unflatten(1, (1, 6)), nn.Linear(6, 33), nn.ReLU(inplace=True), nn.Linear(33, 1), nn.Tanh()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1, 3))


def frozen_base():
    base = nn.Sequential(nn.Linear(6, 600), nn.Linear(600, 600)).requires_grad_(False)
    return nn.Sequential(base, nn.Linear(600, 3))


def loss_of(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


def counted(model, batch):
    return {"loss": loss_of(model, batch), "count": batch[1].sum()}


def evaluate(model, loader):
    return {"right": sum((model(inputs).argmax(1) == labels).sum() for inputs, labels in loader)}


def collate(examples):
    return torch.utils.data.default_collate(examples)


def one_cycle(optimizer, total_steps):
    return torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps)


# There are 65 examples, so the last batch leaves the second rank with none.
CASES = {
    "plain": ({"build_model": mlp}, {}),
    "accumulated": (
        {"compute_loss": counted},
        {"gradient_accumulation": {"accumulation_steps": 3, "max_gradient_norm": 0.1}},
    ),
    "summed": (
        {},
        {"optimizer": "sgd", "gradient_accumulation": {"accumulation_steps": 2, "average_gradients": False}},
    ),
    "float16": ({"build_model": mlp}, {"mixed_precision": {"dtype": "float16", "initial_loss_scale": 2**20}}),
    "bfloat16": ({}, {"mixed_precision": "bfloat16", "schedule": {"name": "linear", "warmup_steps": 3}}),
    "own_parts": ({"evaluate": evaluate, "build_scheduler": one_cycle, "collate": collate}, {}),
    "frozen": ({"build_model": frozen_base}, {"learning_rate": 0.001}),
    "own_blocks": ({"shard": lambda model, mesh: fully_shard(model[0], mesh=mesh)}, {"validation": False}),
}


def trainer_of(strategy, functions, **config):
    config = {"epochs": 2, "batch_size": 8, "learning_rate": 0.02, "strategy": strategy} | config
    return Trainer(
        *prepare(task_of(**{"compute_loss": loss_of} | functions), config, {}, 0),
        join_process_group(CPU, strategy=strategy),
    )


def outcome(strategy, functions, config, resumed=False):
    trainer = trainer_of(strategy, functions, **config)
    rows = [trainer.advance().metrics]
    if resumed:
        weights = trainer.process_group.gather(saving.dump(checkpoint.copy_weights(trainer)))[0]
        progress, states = saving.dump(checkpoint.copy_progress(trainer)), checkpoint.gather_states(trainer)
        assert len(weights) < 50_000
        trainer = trainer_of(strategy, functions, **config)
        checkpoint.restore(trainer, saving.load(weights), saving.load(progress), states)
    return [*rows, trainer.advance().metrics], checkpoint.copy_model(trainer)


def every_case(_):
    runs = ("ddp", False), ("fsdp", False), ("fsdp", True)
    return {name: [outcome(strategy, *case, resumed) for strategy, resumed in runs] for name, case in CASES.items()}


class LayerDrop(nn.Sequential):
    def forward(self, inputs):
        return self[2](self[torch.distributed.get_rank()](inputs))


def with_scalar():
    (model := mlp()).scale = nn.Parameter(torch.ones(()))
    return model


def refusals(_):
    penalised = lambda model, batch: model(batch[0]).sum() + model[0].weight.square().sum()  # noqa: E731
    tasks = {
        "same blocks in the same order": {"build_model": lambda: LayerDrop(*(nn.Linear(6, n) for n in (6, 6, 3)))},
        "`scale` is a scalar": {"build_model": with_scalar},
        "whole only inside its forward": {"compute_loss": penalised},
        "in a closure": {"build_optimizer": lambda model: torch.optim.LBFGS(model.parameters())},
        "outside the model": {"build_optimizer": lambda model: torch.optim.SGD([nn.Parameter(torch.ones(1))])},
    }
    said = {}
    for expected, functions in tasks.items():
        try:
            trainer_of("fsdp", functions).advance()
        except (TaskError, RuntimeError) as error:
            said[expected] = describe(error).message
    return said, list(tasks)


def on_each_rank(process_group):
    return every_case(process_group), refusals(process_group)


@pytest.mark.slow
def test_the_curve_and_the_weights_are_ddps_and_resume_bit_for_bit_and_the_rest_is_refused(monkeypatch):
    (first, (said, expected)), (second, _) = on_two_ranks(on_each_rank, monkeypatch)
    for name, ((plain, plain_model), (curve, model), (resumed, resumed_model)) in first.items():
        tolerance = 0.02 if "16" in name else 1e-5
        for ours, theirs in zip(curve, plain, strict=True):
            assert ours == pytest.approx(theirs, abs=tolerance), name
        assert resumed == curve == second[name][1][0], name
        assert list(model) == list(plain_model) and all(type(value) is torch.Tensor for value in model.values())
        for key, value in model.items():
            np.testing.assert_allclose(
                value, plain_model[key], atol=max(tolerance * 10, 1e-3), err_msg=name
            )  # Adam magnifies rounding
            assert torch.equal(value, resumed_model[key]), name
    assert first["float16"][1][0][0]["overflows"] > 0
    assert [text for text in expected if text not in said.get(text, "")] == [], said


def test_the_blocks_leave_out_tied_weights_and_split_a_large_one():
    embedding, head, layers = nn.Embedding(9, 4), nn.Linear(4, 9), [nn.Linear(20, 20), nn.Linear(20, 20)]
    head.weight, body = embedding.weight, nn.Sequential(*layers, nn.ReLU())
    assert choose_blocks(nn.Sequential(embedding, body, head)) == [*layers, body]
    (model := nn.Module()).first, model.second = layers
    assert choose_blocks(model) == layers


def test_settings_that_cannot_be_sharded_are_refused():
    assert "fsdp does not work with ema_decay, which" in refusal("training: {strategy: fsdp, ema_decay: 0.9}")
