"""Run under a real or a pretended GPU: each recipe must give the CPU's curve, and no steady update may wait."""

import contextlib
import sys

import numpy as np
import torch
from transformers import BatchEncoding

from tests.trainables.recipes import RECIPES, our_curve
from tests.trainables.support import blobs_module, task_of
from trainables.loop.trainer import Trainer
from trainables.parallel.process_group import ProcessGroup
from trainables.standalone import prepare


@contextlib.contextmanager
def without_waiting():
    if driver := sys.modules.get("pretended_driver"):
        driver.waits.clear()
        yield
        assert not driver.waits, f"the host waited for {set(driver.waits)}"
        return
    torch.cuda.set_sync_debug_mode("error")
    yield
    torch.cuda.set_sync_debug_mode("default")


def steady_updates(functions=None, **config):
    config = {"batch_size": 4, "gradient_accumulation": {"accumulation_steps": 2, "max_gradient_norm": 1}} | config
    trainer = Trainer(*prepare(task_of(**functions or {}), config, {}, 0), ProcessGroup(torch.device("cuda", 0)))
    trainer.update()
    with without_waiting():
        while trainer.update():
            pass
    assert trainer.updater.updates == 9


def encoded(examples):
    return BatchEncoding(dict(zip("xy", torch.utils.data.default_collate(examples), strict=True)))


def check_recipes():
    for name, recipe in RECIPES.items():
        config = {"epochs": 2} if "schedule" not in recipe.training else {}
        ours, expected = (our_curve(recipe, ProcessGroup(torch.device(on)), True, **config) for on in ("cuda:0", "cpu"))
        np.testing.assert_allclose(ours, expected, atol=1e-3, err_msg=name)


def check_waits():
    loss_of = blobs_module().compute_loss
    steady_updates(mixed_precision="bfloat16", ema_decay=0.9, phases={"warmup_steps": 1, "full_steps": 1})
    steady_updates({"collate": encoded, "compute_loss": lambda model, batch: loss_of(model, (batch.x, batch.y))})
    steady_updates({"compute_loss": lambda model, batch: loss_of(model, batch) | {"count": batch[1].sum()}})


def check_that_faults_show():
    loss_of = blobs_module().compute_loss
    faults = {
        "same device": lambda model, batch: loss_of(model, (batch[0] + torch.ones(6), batch[1])),
        "wait|synchroniz": lambda model, batch: loss_of(model, batch) | {"top": batch[0].max().item()},
    }
    for message, compute_loss in faults.items():
        with np.testing.assert_raises_regex(Exception, message):
            steady_updates({"compute_loss": compute_loss})


if __name__ == "__main__":
    check_recipes(), check_waits(), check_that_faults_show()
    print("passed")
