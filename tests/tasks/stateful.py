"""A task that keeps one kind of state, chosen by `kind`. Each kind gives a number that grows with its calls.

`timing` says when the number matters: `early` from the first update, `late` if the state first changes after the first
rung, and `latent` if it changes from the start but has no effect until the sixth epoch.
"""

import collections
import ctypes
import itertools
import os
import random
import signal
import sqlite3
from pathlib import Path

import numpy as np
import state_helper
import torch
from torch import nn

UPDATES = 4  # in an epoch
STEPS, HISTORY, QUEUE, WINDOW = 0, [], list(range(100)), collections.deque(maxlen=50)
TICKS, CYCLE, ROWS = itertools.count(), itertools.cycle(range(7)), iter(range(1000))
C_NUMBER, PYTHON_RANDOM, NUMPY_RANDOM = ctypes.c_int(0), random.Random(0), np.random.default_rng(0)
TORCH_RANDOM, TABLE = torch.Generator().manual_seed(0), torch.zeros(3)
DATABASE = sqlite3.connect(":memory:", check_same_thread=False)
DATABASE.execute("create table calls (one)")
TRAIN = None


class Criterion(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("center", torch.zeros(()))
        self.calls = 0


class Annealer:
    shared = 0

    def __init__(self):
        self.count = self.forgotten = 0

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Slotted:
    __slots__ = ("count",)


CRITERION, ANNEALER, SLOTTED = Criterion(), Annealer(), Slotted()


def add_one(holder, name, one=1):
    setattr(holder, name, getattr(holder, name, 0) + one)
    return getattr(holder, name)


def counter():
    count = 0

    def step(model):
        nonlocal count
        count += 1
        return count

    return step


def global_number(model):
    global STEPS
    STEPS += 1
    return STEPS


def default_argument(model, calls=[]):  # noqa: B006
    calls.append(1)
    return len(calls)


def text(model):
    model.mode += "x"
    return len(model.mode)


def unfreeze(model):
    model.frozen.requires_grad_(True)
    return add_one(model, "count")


def dropout_rate(model):
    model.drop.p += 0.005
    return model.drop.p * 200


def hooks(model):
    model.linear.register_forward_hook(lambda module, inputs, output: output * 1.001)
    return len(model.linear._forward_hooks)


def cache(model):
    if model.cached_length != 2:
        model.cached_length, model.cached = 2, lambda: torch.arange(2.0)
    return add_one(model, "count") * model.cached()[1].item()


def emptied_list(model):
    del QUEUE[:4]
    return 25 - len(QUEUE) / 4


def helper_dict(model):
    state_helper.SETTINGS["level"] += 1
    return state_helper.SETTINGS["level"]


def variable(model):
    os.environ["STATEFUL_COUNT"] = str(int(os.environ.get("STATEFUL_COUNT", 0)) + 1)
    return int(os.environ["STATEFUL_COUNT"])


def database(model):
    return DATABASE.execute("insert into calls values (1)").lastrowid


NUMBERS = (number for number in itertools.count())
RESTORED = {
    "model_number": lambda model: add_one(model, "count"),
    "model_numpy_float": lambda model: add_one(model, "count", np.float64(1)),
    "model_tensor": lambda model: add_one(model, "count", torch.ones(())).item(),
    "model_text": text,
    "model_buffer": lambda model: model.unsaved.add_(1).item(),
    "model_requires_grad": unfreeze,
    "model_dropout_rate": dropout_rate,
    "loss_buffer": lambda model: CRITERION.center.add_(1).item(),
    "loss_attribute": lambda model: add_one(CRITERION, "calls"),
    "global_number": global_number,
    "global_list": lambda model: HISTORY.append(1) or len(HISTORY),
    "global_emptied_list": emptied_list,
    "global_deque": lambda model: WINDOW.append(1) or len(WINDOW),
    "global_tensor": lambda model: TABLE.add_(1)[0].item(),
    "global_state_dict": lambda model: add_one(ANNEALER, "count"),
    "dataset_state_dict": lambda model: add_one(TRAIN, "level"),
    "evaluate_global": global_number,
}
SEEN = {
    "model_hooks": hooks,
    "model_cache": cache,
    "closure": counter(),
    "default_argument": default_argument,
    "function_attribute": lambda model: add_one(text, "calls"),
    "class_attribute": lambda model: add_one(Annealer, "shared"),
    "class_slot": lambda model: add_one(SLOTTED, "count"),
    "incomplete_state_dict": lambda model: add_one(ANNEALER, "forgotten"),
    "helper_number": lambda model: state_helper.bump(),
    "helper_dict": helper_dict,
    "environment": variable,
    "c_number": lambda model: add_one(C_NUMBER, "value"),
    "count": lambda model: next(TICKS),
    "cycle": lambda model: add_one(model, "count") + next(CYCLE),
    "iterator": lambda model: next(ROWS),
    "generator": lambda model: next(NUMBERS),
    "python_random": lambda model: add_one(model, "count") + PYTHON_RANDOM.random(),
    "numpy_random": lambda model: add_one(model, "count") + NUMPY_RANDOM.random(),
    "torch_random": lambda model: add_one(model, "count") + torch.rand((), generator=TORCH_RANDOM).item(),
    "dataset_attribute": lambda model: add_one(TRAIN, "unsaved"),
    "dataset_generator": lambda model: add_one(model, "count") + TRAIN.own.random(),
    "evaluate_closure": counter(),
}
UNSEEN = {"database": database, "evaluate_database": database}
KINDS = {"none": lambda model: 0} | RESTORED | SEEN | UNSEEN


class Points(torch.utils.data.Dataset):
    def __init__(self):
        self.inputs, self.level, self.unsaved, self.own = torch.randn(8 * UPDATES, 2), 0, 0, random.Random(0)

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        return self.inputs[index]

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


def load_data():
    global TRAIN
    TRAIN = Points()
    return TRAIN, list(torch.randn(4, 2))


def build_model():
    model = nn.ModuleDict({"linear": nn.Linear(2, 1), "drop": nn.Dropout(0.0)})
    model.frozen = nn.Parameter(torch.zeros(()), requires_grad=False)
    model.register_buffer("unsaved", torch.zeros(()), persistent=False)
    model.steps, model.mode, model.cached_length = 0, "", None
    return model


def build_optimizer(model):
    return torch.optim.SGD(model.parameters(), 0.05, momentum=0.5)


def effect(model, kind, timing, calls_in_an_epoch):
    if timing == "late" and model.steps <= UPDATES + 2:
        return 0
    number = float(KINDS[kind](model))
    return float(number > 5 * calls_in_an_epoch) if timing == "latent" else number / 10


def compute_loss(model, batch, kind="none", timing="early", dies_at=0, noise=0.0):
    shift = 0
    if model.training:
        model.steps += 1
        if model.steps == dies_at and not (mark := Path(f"died-{kind}-{os.environ.get('RANK')}")).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        shift = 0 if kind.startswith("evaluate") else effect(model, kind, timing, UPDATES)
    loss = ((model.linear(model.drop(batch))[:, 0] + model.frozen - batch.sum(1) - shift) ** 2).mean()
    return loss * (1 + noise * random.SystemRandom().random())


def evaluate(model, loader, kind="none", timing="early"):
    return {"extra": effect(model, kind, timing, 1) if kind.startswith("evaluate") else 0}
