"""No field is dead: changing each one changes what it should."""

import os

import pytest
import torch
from torch.utils.data import Dataset

from tests.trainables.recipes import RECIPES
from tests.trainables.support import blobs_module, curve, task_of, train, weights
from trainables import TrainingConfig
from trainables.optim.precision import cpu_has_bfloat16
from trainables.task.routing import BLOCKS


class Watched(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return torch.linspace(-1, 1, 6) * index / 20, index % 3, index, os.getpid()


def observe(capsys, parameters):
    """Trains with these settings, each given as a swept parameter would be."""
    seen = {True: [], False: []}

    def compute_loss(model, batch):
        logits = model(batch[0])
        seen[model.training].append((batch[2].tolist(), batch[3][0].item() != os.getpid(), logits.dtype))
        return torch.nn.functional.cross_entropy(logits, batch[1])

    result = train(task_of(load_data=Watched, compute_loss=compute_loss), parameters={"lr": 0.05} | parameters)
    last = result.history[-1]
    return {
        "batches": [len(rows) for rows, _, _ in seen[True]],
        "in order": seen[True][0][0] == sorted(seen[True][0][0]),
        "validation batches": [len(rows) for rows, _, _ in seen[False]],
        "loaded elsewhere": tuple(any(other for _, other, _ in seen[training]) for training in (True, False)),
        "dtype": seen[True][0][2],
        "rates": curve(result, "lr"),
        "weights": weights(result.model).tolist(),
        "said": capsys.readouterr().err,
        "scale": last.get("loss_scale"),
        "skipped": last.get("passes_skipped"),
        "has norm": "grad_norm" in last,
    }


DIFFERS = object()
HALF = {"dtype": "float16", "initial_loss_scale": 16, "scale_window": 4}
CYCLE = {"phases.warmup_steps": 1, "phases.full_steps": 1, "phases.predict_steps": 2, "phases.correct_every": 8}
CONSTANT = {"schedule": "constant"}
CASES = {
    # field: (other settings, its new value, what is observed, what that becomes)
    "batch_size": ({}, 20, "batches", [20, 12] * 2),
    "epochs": ({}, 1, "batches", [8] * 4),
    "learning_rate": (CONSTANT, 0.2, "rates", [0.2, 0.2]),
    "steps_per_epoch": ({}, 3, "batches", [8] * 6),
    "shuffle": ({}, False, "in order", True),
    "num_workers": ({}, 1, "loaded elsewhere", (True, True)),
    "verbose": ({}, 2, "said", DIFFERS),
    "validation.enabled": ({}, False, "validation batches", []),
    "validation.validation_split": ({}, 0.25, "validation batches", [8, 2] * 2),
    "validation.batch_size": ({}, 5, "validation batches", [5, 3] * 2),
    "validation.num_workers": ({}, 1, "loaded elsewhere", (False, True)),
    "optimizer.name": ({}, "adam", "weights", DIFFERS),
    "optimizer.weight_decay": ({}, 0.5, "weights", DIFFERS),
    "optimizer.momentum": ({"optimizer": "sgd"}, 0.9, "weights", DIFFERS),
    "optimizer.beta1": ({}, 0.5, "weights", DIFFERS),
    "optimizer.beta2": ({}, 0.5, "weights", DIFFERS),
    "optimizer.eps": ({}, 0.1, "weights", DIFFERS),
    "schedule.name": ({}, "constant", "rates", [0.05, 0.05]),
    "schedule.warmup_epochs": (CONSTANT, 2, "rates", [0.025, 0.05]),
    "schedule.warmup_steps": (CONSTANT, 5, "rates", [0.04, 0.05]),
    "schedule.warmup_ratio": (CONSTANT, 1, "rates", [0.025, 0.05]),
    "schedule.warmup_lr_init": ({"warmup_epochs": 2}, 0.03, "rates", [0.04, 0.05]),
    "schedule.eta_min": ({}, 0.01, "rates", [0.05, 0.03]),
    "gradient_accumulation.accumulation_steps": (CONSTANT | {"warmup_steps": 4}, 2, "rates", [0.025, 0.05]),
    "gradient_accumulation.average_gradients": (
        {"accumulation_steps": 2, "optimizer": "sgd"},
        False,
        "weights",
        DIFFERS,
    ),
    "gradient_accumulation.zero_gradients_after_update": ({}, False, "weights", DIFFERS),
    "gradient_accumulation.clip_gradients": ({"max_gradient_norm": 0.1}, False, "weights", DIFFERS),
    "gradient_accumulation.max_gradient_norm": ({}, 0.1, "weights", DIFFERS),
    "gradient_accumulation.log_gradient_stats": ({}, True, "has norm", True),
    "mixed_precision.dtype": ({}, "bfloat16", "dtype", torch.bfloat16),
    "mixed_precision.dynamic_loss_scaling": (HALF, False, "scale", 16),
    "mixed_precision.initial_loss_scale": (HALF, 2, "scale", 8),
    "mixed_precision.scale_factor": (HALF, 4, "scale", 256),
    "mixed_precision.scale_window": (HALF, 8, "scale", 32),
    "mixed_precision.max_loss_scale": (HALF, 20, "scale", 20),
    "mixed_precision.verbose": (HALF | {"verbose": 2}, True, "said", DIFFERS),
    "phases.warmup_steps": (CYCLE, 5, "skipped", 2 / 8),
    "phases.full_steps": (CYCLE, 5, "skipped", 2 / 8),
    "phases.predict_steps": (CYCLE, 6, "skipped", 6 / 8),
    "phases.correct_every": (CYCLE, 1, "skipped", 2 / 8),
}
ONLY_IN_A_SWEEP = {"share_data"}  # tests/worker/test_shared_examples.py
FOR_DEVICES = {"channels_last", "tf32", "strategy"}  # tests/worker/test_devices.py and test_sharding.py
IN_TEST_EXACTNESS = {"compile", "mixed_precision.min_loss_scale"}


def test_every_field_has_a_case():
    fields = {name for name in TrainingConfig.model_fields if name not in BLOCKS}
    fields |= {f"{block}.{name}" for block, model in BLOCKS.items() for name in model.model_fields}
    in_recipes = {name for each in RECIPES.values() for name in each.training}
    in_recipes |= {f"schedule.{name}" for each in RECIPES.values() for name in each.training.get("schedule", ())}
    assert fields == CASES.keys() | IN_TEST_EXACTNESS | ONLY_IN_A_SWEEP | FOR_DEVICES | (in_recipes - BLOCKS.keys())


@pytest.mark.parametrize("field", CASES)
def test_changing_a_field(field, capsys):
    others, value, observed, expected = CASES[field]
    before, after = (observe(capsys, others | change)[observed] for change in ({}, {field: value}))
    assert after != before
    if expected is not DIFFERS:
        assert after == (pytest.approx(expected) if observed == "rates" else expected)


def first_step(**accumulation):
    """The gradient of one window of plain SGD at rate 1, and the metrics."""
    torch.manual_seed(0)
    start = weights(blobs_module().build_model())
    result = train(
        epochs=1,
        steps_per_epoch=1,
        optimizer="sgd",
        learning_rate=1,
        parameters={"offset": 0},
        gradient_accumulation=accumulation,
    )
    return start - weights(result.model), result.history[0]


def test_summed_gradients_and_their_statistics():
    mean, metrics = first_step(accumulation_steps=4, log_gradient_stats=True)
    torch.testing.assert_close(first_step(accumulation_steps=4, average_gradients=False)[0], 4 * mean)
    expected = [each.item() for each in (mean.min(), mean.max(), mean.mean(), mean.norm())]
    assert [metrics[f"grad_{name}"] for name in ("min", "max", "mean", "norm")] == pytest.approx(expected, abs=1e-6)


def test_clipping_alone_means_a_norm_of_one():
    large = {"accumulation_steps": 8, "average_gradients": False}
    assert first_step(**large)[0].norm() > 1.5
    assert first_step(**large, clip_gradients=True)[0].norm().item() == pytest.approx(1, abs=1e-4)


def test_auto_precision_takes_bfloat16_only_on_a_cpu_that_has_it(capsys):
    assert observe(capsys, {"mixed_precision": "auto"})["dtype"] == (
        torch.bfloat16 if cpu_has_bfloat16() else torch.float32
    )


def test_the_three_levels_of_verbose(capsys):
    silent, bar, lines = (observe(capsys, {"verbose": level})["said"] for level in range(3))
    assert silent == ""
    assert "100%" in bar
    assert [line.split()[:2] for line in lines.strip().splitlines()] == [["epoch", "1"], ["epoch", "2"]]
