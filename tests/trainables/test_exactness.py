"""The loop against plain PyTorch, and against itself."""

import math
import random
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import Dataset, TensorDataset

from tests.helpers import BLOBS
from tests.trainables.support import blobs_module, curve, task_of, train, weights
from trainables import saving
from trainables.config.training import Optimizer
from trainables.failures import Diverged
from trainables.loop import checkpoint
from trainables.loop.trainer import Trainer
from trainables.optim.frozen import checksum_of, has_checksum
from trainables.optim.optimizers import FusedOptimizer, build_optimizer
from trainables.parallel.process_group import ProcessGroup
from trainables.standalone import prepare


def test_curve_equals_a_plain_loop_with_warmup_clipping_and_a_short_last_window():
    blobs = blobs_module()
    (inputs, labels), held_out = (part.tensors for part in blobs.load_data())
    torch.manual_seed(3)
    model = blobs.build_model()
    optimizer = torch.optim.AdamW(model.parameters())
    train_losses, val_losses, norms = [], [], []
    for epoch in range(4):
        total = 0.0
        for index, (x, y) in enumerate(zip(inputs.split(24), labels.split(24), strict=True)):  # 24, 24 and 17
            cosine = 1e-6 + 0.5 * (0.05 - 1e-6) * (1 + math.cos(math.pi * epoch / 4))
            optimizer.param_groups[0]["lr"] = 0.05 * (index + 1) / 3 if epoch == 0 else cosine
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.4))
            optimizer.step()
            total += loss.item() * len(x)
        train_losses.append(total / 65)
        val_losses.append(nn.functional.cross_entropy(model(held_out[0]), held_out[1]).item())
    assert min(norms) < 0.4 < max(norms)

    accumulation = {"accumulation_steps": 3, "max_gradient_norm": 0.4}
    result = train(
        seed=3,
        epochs=4,
        learning_rate=0.05,
        shuffle=False,
        schedule={"warmup_epochs": 1},
        gradient_accumulation=accumulation,
    )
    assert curve(result, "train_loss") == pytest.approx(train_losses, abs=1e-6)
    assert curve(result) == pytest.approx(val_losses, abs=1e-6)
    torch.testing.assert_close(weights(result.model), weights(model))


def token_loss(model, batch):
    inputs, labels = batch
    counted = inputs[:, 0] > -0.3  # so a batch's weight differs from its size, and may be 0
    return {"loss": nn.functional.cross_entropy(model(inputs)[counted], labels[counted]), "count": counted.sum()}


@settings(max_examples=40)
@given(
    size=st.integers(8, 50),
    batch=st.integers(1, 7),
    steps=st.integers(2, 6),
    tokens=st.booleans(),
    seed=st.integers(0, 9),
)
def test_any_accumulation_split_equals_the_one_large_batch(size, batch, steps, tokens, seed):
    task = task_of(compute_loss=token_loss) if tokens else BLOBS
    shared = {"optimizer": "sgd", "learning_rate": 0.3, "parameters": {"size": size}, "seed": seed}
    split = train(task, batch_size=batch, gradient_accumulation=steps, **shared)
    whole = train(task, batch_size=batch * steps, **shared)
    torch.testing.assert_close(weights(split.model), weights(whole.model), atol=1e-5, rtol=1e-5)
    assert curve(split, "train_loss") == pytest.approx(curve(whole, "train_loss"), abs=1e-5)
    assert curve(split) == pytest.approx(curve(whole), abs=1e-5)


class Noisy(Dataset):
    def __init__(self):
        self.inputs = torch.randn(30, 6) + np.random.rand() + random.random()

    def __len__(self):
        return 30

    def __getitem__(self, index):
        return self.inputs[index] + torch.rand(6) + np.random.rand() + random.random(), index % 3


CONFIGS = st.fixed_dictionaries(
    {"seed": st.integers(0, 5), "batch_size": st.integers(3, 20), "optimizer": st.sampled_from(["adamw", "sgd"])},
    optional={
        "mixed_precision": st.sampled_from(["bfloat16", "float16"]),
        "phases": st.just({"warmup_steps": 1, "full_steps": 1}),
    },
)


@settings(max_examples=15)
@given(config=CONFIGS, others=st.lists(CONFIGS, min_size=1, max_size=2), reload=st.booleans())
def test_a_trial_gives_the_same_bits_whatever_ran_before(config, others, reload):
    task = task_of(load_data=lambda: Noisy())
    first = train(task, parameters={"dropout": 0.3}, **config)
    for other in others:
        train(BLOBS if reload else task, parameters={"dropout": 0.1}, **other)
        torch.rand(3), np.random.rand(), random.random()
    again = train(task, parameters={"dropout": 0.3}, **config)
    assert again.history == first.history
    assert torch.equal(weights(again.model), weights(first.model))


@settings(max_examples=15)
@given(overflowing=st.sets(st.integers(0, 8), min_size=1, max_size=4))
def test_a_float16_overflow_skips_the_update_and_leaves_the_schedule(overflowing):
    calls = []

    def compute_loss(model, batch):
        loss = blobs_module().compute_loss(model, batch)["loss"]
        if model.training:
            calls.append(weights(model))
        return loss * 1e9 if model.training and len(calls) - 1 in overflowing else loss

    precision = {"dtype": "float16", "initial_loss_scale": 1024}
    result = train(
        task_of(compute_loss=compute_loss),
        epochs=1,
        learning_rate=0.09,
        schedule={"warmup_epochs": 1},
        mixed_precision=precision,
    )
    calls.append(weights(result.model))
    assert {step for step in range(9) if torch.equal(calls[step], calls[step + 1])} == overflowing
    (row,) = result.history
    assert row["lr"] == pytest.approx(0.01 * (9 - len(overflowing)))
    assert (row["overflows"], row["loss_scale"]) == (len(overflowing), 1024 / 2 ** len(overflowing))


def test_only_an_overflow_at_the_least_scale_is_divergence():
    precision = {"dtype": "float16", "initial_loss_scale": 8, "min_loss_scale": 2}
    with pytest.raises(Diverged, match=r"min_loss_scale \(2\)"):
        train(parameters={"fault": "nan"}, mixed_precision=precision)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"optimizer": {"name": "sgd", "momentum": 0.9}, "steps_per_epoch": 4},
        {"mixed_precision": {"dtype": "float16", "scale_window": 4}},
        {"phases": {"warmup_steps": 2, "full_steps": 1, "predict_steps": 4, "correct_every": 2}},
        {"gradient_accumulation": {"accumulation_steps": 2, "zero_gradients_after_update": False}},
    ],
)
def test_resuming_from_a_checkpoint_gives_the_same_bits(config):
    task, given_settings = prepare(BLOBS, {"epochs": 3, "batch_size": 8, **config}, {"dropout": 0.2}, 0)
    unbroken = Trainer(task, given_settings, ProcessGroup(torch.device("cpu")))
    unbroken.advance()
    saved = saving.dump(checkpoint.copy_weights(unbroken)), saving.dump(checkpoint.copy_progress(unbroken))
    expected = [unbroken.advance(), unbroken.advance()]
    resumed = Trainer(task, given_settings, ProcessGroup(torch.device("cpu")))
    checkpoint.restore(resumed, *map(saving.load, saved))
    assert [resumed.advance(), resumed.advance()] == expected


def test_indexed_batches_equal_those_read_one_by_one():
    class OneByOne(TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)

    tensors = blobs_module().load_data()[0].tensors
    fast, plain = (train(task_of(load_data=lambda kind=kind: kind(*tensors))) for kind in (TensorDataset, OneByOne))
    assert fast.history == plain.history


@pytest.mark.parametrize(
    ("given_settings", "theirs"),
    [
        ({"name": "adamw", "beta1": 0.8}, lambda each: torch.optim.AdamW(each, 0.1, (0.8, 0.999), fused=True)),
        ({"name": "adam", "weight_decay": 0.1}, lambda each: torch.optim.Adam(each, 0.1, weight_decay=0.1, fused=True)),
        ({"name": "sgd"}, lambda each: torch.optim.SGD(each, 0.1, fused=True)),
        (
            {"name": "sgd", "momentum": 0.9, "weight_decay": 0.1},
            lambda each: torch.optim.SGD(each, 0.1, 0.9, weight_decay=0.1, fused=True),
        ),
    ],
)
def test_torchs_private_kernels_give_the_bits_of_torch_optim(given_settings, theirs):
    ends = []
    for make in (
        lambda model: build_optimizer(model, Optimizer(**given_settings), 0.1),
        lambda model: theirs(model.parameters()),
    ):
        torch.manual_seed(0)
        model = nn.ModuleList([nn.Conv2d(2, 3, 3), nn.Linear(2, 2)]).to(memory_format=torch.channels_last)
        optimizer = make(model)
        for _ in range(5):
            model.zero_grad()
            model[0](torch.randn(4, 2, 5, 5)).square().mean().backward()  # the second layer never gets a gradient
            optimizer.step()
        ends.append((isinstance(optimizer, FusedOptimizer), weights(model)))
    assert [fused for fused, _ in ends] == [True, False]
    assert torch.equal(ends[0][1], ends[1][1])


@pytest.mark.slow
def test_compile_gives_the_same_curve_and_keeps_its_graphs_for_the_next_trial():
    compiling = []

    def compute_loss(model, batch):
        loss = nn.functional.cross_entropy(model(batch[0]), batch[1])
        return {"loss": loss, "compiled": float(torch.compiler.is_compiling())}

    task, parameters = task_of(compute_loss=compute_loss), {"size": 64, "held_out": 32}
    eager, compiled = (train(task, parameters=parameters, compile=switch) for switch in (False, True))
    compiling += curve(eager, "train_compiled") + curve(compiled, "train_compiled")
    assert compiling == [0, 0, 1, 1]
    assert curve(compiled) == pytest.approx(curve(eager), abs=1e-5)
    with torch.compiler.set_stance("fail_on_recompile"):
        train(task, parameters=parameters, compile=True, learning_rate=0.01, batch_size=16)


def test_a_snapshot_keeps_ties_and_no_longer_follows_training():
    weight = torch.ones(3)
    copied = saving.snapshot({"embedding": weight, "head": weight.detach(), "state": [{"steps": [1]}]})
    weight += 1
    assert copied["embedding"] is copied["head"] and copied["head"].tolist() == [1, 1, 1]


def test_a_frozen_weights_checksum_sees_one_bit_and_an_exchange_and_reads_format_2():
    weight = torch.randn(600_001, generator=torch.Generator().manual_seed(0))
    flipped, exchanged = weight.clone(), weight.clone()
    flipped[-1], exchanged[[0, 2**18]] = -weight[-1], weight[[2**18, 0]]
    assert len({checksum_of(tensor) for tensor in (weight, weight.clone(), flipped, exchanged, -weight)}) == 4
    assert has_checksum(weight, crc := zlib.crc32(weight.numpy().tobytes())) and not has_checksum(flipped, crc)
