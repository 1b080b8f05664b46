import types

import torch

from tests.helpers import BLOBS
from trainables import train_task
from trainables.standalone import prepare


def task_of(**functions):
    """The blobs task, with some functions replaced. None removes one."""
    module, blobs = types.ModuleType("task"), blobs_module()
    base = {name: getattr(blobs, name) for name in ("load_data", "build_model", "compute_loss")}
    vars(module).update({name: each for name, each in (base | functions).items() if each is not None})
    return module


def blobs_module():
    return prepare(BLOBS, None, {}, 0)[0].module


def train(task=BLOBS, seed=0, parameters=None, device="cpu", **config):
    return train_task(task, {"epochs": 2, "batch_size": 8, "verbose": 0} | config, parameters, seed=seed, device=device)


def weights(model):
    return torch.cat([each.detach().flatten().cpu() for each in model.parameters()])


def curve(result, name="val_loss"):
    return [row[name] for row in result.history]
