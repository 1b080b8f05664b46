"""Each setting and hook of the loop, and the plain PyTorch loop that it must equal."""

import itertools
from dataclasses import dataclass, field

import schedulefree
import torch
from torch import nn
from torch.optim import lr_scheduler as schedulers
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import BatchSampler, RandomSampler
from transformers.optimization import Adafactor

from tests.trainables.support import blobs_module, task_of
from trainables import saving
from trainables.goal import goal_of
from trainables.loop import checkpoint
from trainables.loop.trainer import Trainer
from trainables.standalone import prepare

EPOCHS, BATCH, RATE = 5, 8, 0.5


def sgd(model, lr=RATE):
    return torch.optim.SGD(model.parameters(), lr, momentum=0.9)


def random_sampler(train_set):
    return RandomSampler(train_set, num_samples=50, generator=torch.Generator().manual_seed(5))


class Rotating:
    """Batches of several sizes, which depend on set_epoch."""

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 5

    def __iter__(self):
        return (each.tolist() for each in torch.arange(65).roll(7 * self.epoch).split([20, 1, 9, 30, 5]))


class Sharpness(torch.optim.SGD):
    """Like SAM: steps by the gradient a little uphill, and tells only when it is stepped that it needs a closure."""

    @torch.no_grad()
    def step(self, closure=None):
        assert closure is not None, "this optimizer requires a closure"
        moves = [(each, 0.5 * each.grad) for each in self.param_groups[0]["params"]]
        for each, move in moves:
            each += move
        torch.enable_grad()(closure)()
        for each, move in moves:
            each -= move
        super().step()


def with_centres():
    """A loss with weights of its own."""
    held = {}

    def build_optimizer(model):
        held["centres"] = nn.Parameter(torch.ones(3, 3))
        return torch.optim.SGD([*model.parameters(), held["centres"]], 0.1, momentum=0.9)

    def compute_loss(model, batch):
        logits = model(batch[0])
        return nn.functional.cross_entropy(logits, batch[1]) + (logits - held["centres"][batch[1]]).square().mean()

    return {"build_optimizer": build_optimizer, "compute_loss": compute_loss}


@dataclass
class Recipe:
    training: dict = field(default_factory=dict)
    functions: dict = field(default_factory=dict)
    scheduler: object = None
    """torch's equal of a built-in schedule."""
    metric: dict | None = None


def one_cycle(optimizer, total_steps):
    return schedulers.OneCycleLR(optimizer, RATE, total_steps)


def wsd(optimizer, total_steps):
    """45 updates: 4 up, and 18 down."""
    return schedulers.LambdaLR(optimizer, lambda step: min((step + 1) / 4, 1, (total_steps - step) / 18))


def plateau(optimizer, total_steps, mode="min"):
    return schedulers.ReduceLROnPlateau(optimizer, mode, factor=0.5, patience=1, threshold=0.2, cooldown=1, min_lr=0.1)


PLATEAU = {"name": "plateau", "factor": 0.5, "patience": 1, "threshold": 0.2, "cooldown": 1, "eta_min": 0.1}
ACCURACY = {"name": "val_accuracy", "goal": "maximize"}
RECIPES = {
    "drop_last": Recipe({"drop_last": True, "batch_size": 12}),
    "patience": Recipe({"patience": 2, "epochs": 12}),
    "patience_maximized": Recipe({"patience": 3, "evaluations_per_epoch": 3}, metric=ACCURACY),
    "ema_decay": Recipe({"ema_decay": 0.8}),
    "evaluations_per_epoch": Recipe({"evaluations_per_epoch": 3}),
    "one_cycle": Recipe(
        {"schedule": {"name": "one_cycle", "pct_start": 0.25, "div_factor": 10, "final_div_factor": 5}},
        scheduler=lambda optimizer, total_steps: schedulers.OneCycleLR(
            optimizer, RATE, total_steps, pct_start=0.25, div_factor=10, final_div_factor=5, cycle_momentum=False
        ),
    ),
    "wsd": Recipe(
        {"schedule": {"name": "wsd", "warmup_steps": 4, "decay_ratio": 0.4, "eta_min": 0}, "steps_per_epoch": 9},
        scheduler=wsd,
    ),
    "plateau": Recipe({"schedule": PLATEAU, "evaluations_per_epoch": 3}, scheduler=plateau),
    "plateau_maximized": Recipe(
        {"schedule": PLATEAU, "evaluations_per_epoch": 3},
        scheduler=lambda *given: plateau(*given, "max"),
        metric=ACCURACY,
    ),
    "scheduler": Recipe(functions={"build_scheduler": one_cycle}),
    "scheduler_with_metric": Recipe({"evaluations_per_epoch": 3}, {"build_scheduler": plateau}),
    "sampler": Recipe({"drop_last": True}, {"build_sampler": random_sampler}),
    "batch_sampler": Recipe(functions={"build_sampler": lambda train_set: Rotating()}),
    "outside_parameters": Recipe({"gradient_accumulation": {"max_gradient_norm": 0.5}}, with_centres()),
    "no_rate": Recipe(functions={"build_optimizer": lambda model: Adafactor(model.parameters())}),
    "schedule_free": Recipe(
        functions={"build_optimizer": lambda model: schedulefree.AdamWScheduleFree(model.parameters(), 0.05)}
    ),
    "closure": Recipe(
        {"batch_size": 33, "epochs": 2},
        {"build_optimizer": lambda model: torch.optim.LBFGS(model.parameters(), 0.3, max_iter=2)},
    ),
    "late_closure": Recipe(functions={"build_optimizer": lambda model: Sharpness(model.parameters(), 0.1)}),
    "together": Recipe(
        {"drop_last": True, "ema_decay": 0.5, "evaluations_per_epoch": 2, "patience": 4},
        {"build_scheduler": one_cycle, "build_sampler": random_sampler},
    ),
}


def config_of(recipe, accumulation=1, **more):
    config = {"epochs": EPOCHS, "batch_size": BATCH, "learning_rate": RATE, "shuffle": False, "verbose": 0}
    config |= {"optimizer": {"name": "sgd", "momentum": 0.9}, "schedule": "constant"} | recipe.training | more
    clipping = config.get("gradient_accumulation", {})
    return config | {"gradient_accumulation": clipping | {"accumulation_steps": accumulation}}


def plain_curve(recipe, accumulation=1):
    """(epoch, val_loss) of each evaluation."""
    config, functions, blobs = config_of(recipe, accumulation), recipe.functions, blobs_module()
    train_set, held_out = blobs.load_data()
    torch.manual_seed(0)
    model = blobs.build_model()
    compute_loss = functions.get("compute_loss", lambda model, batch: blobs.compute_loss(model, batch)["loss"])
    optimizer = functions.get("build_optimizer", sgd)(model)
    batches = functions.get("build_sampler", lambda each: range(len(each)))(train_set)
    if not isinstance(batches, Rotating):
        batches = BatchSampler(batches, config["batch_size"], config.get("drop_last", False))

    def windows():
        for number in itertools.count():
            getattr(batches, "set_epoch", int)(number)
            listed = list(batches)
            yield from (
                [*itertools.chain(*listed[at : at + accumulation])] for at in range(0, len(listed), accumulation)
            )

    steps = config.get("steps_per_epoch") or -(-len(batches) // accumulation)
    make = functions.get("build_scheduler", recipe.scheduler)
    scheduler = make and make(optimizer, steps * config["epochs"])
    on_metric = isinstance(scheduler, schedulers.ReduceLROnPlateau)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(config.get("ema_decay", 0)))
    per_epoch, curve, badness = config.get("evaluations_per_epoch", 1), [], []
    for update, window in enumerate(itertools.islice(windows(), steps * config["epochs"]), 1):

        def closure(window=window):
            optimizer.zero_grad()
            loss = compute_loss(model, train_set[window])
            loss.backward()
            if norm := config["gradient_accumulation"].get("max_gradient_norm"):
                nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], norm)
            return loss

        getattr(optimizer, "train", int)()
        closure()
        optimizer.step(torch.enable_grad()(closure))
        if scheduler and not on_metric:
            scheduler.step()
        average.update_parameters(model)
        if update == (len(curve) + 1) * steps // per_epoch:
            getattr(optimizer, "eval", int)()
            scored = average.module if config.get("ema_decay") else model
            loss = compute_loss(scored, held_out.tensors).item()
            followed = blobs.compute_loss(scored, held_out.tensors)["accuracy"].item() if recipe.metric else loss
            curve.append(((len(curve) + 1) / per_epoch, loss))
            badness.append(-round(followed, 5) if recipe.metric else followed)
            if on_metric:
                scheduler.step(followed)
            if len(badness) - 1 - badness.index(min(badness)) == config.get("patience"):
                break
    return curve


def our_curve(recipe, process_group, resumed=False, **config):
    """If `resumed`, each evaluation is followed by a new trainer, which has only the first rank's checkpoint."""
    task, settings = prepare(task_of(**recipe.functions), config_of(recipe, **config), {}, 0)
    trainer, curve = Trainer(task, settings, process_group, goal_of(recipe.metric)), []
    while not trainer.finished:
        result = trainer.advance()
        curve.append((result.epoch, result.metrics["val_loss"]))
        if resumed:
            saved = process_group.gather(
                (saving.dump(checkpoint.copy_weights(trainer)), saving.dump(checkpoint.copy_progress(trainer)))
            )[0]
            saved = [*saved, saving.dump(checkpoint.gather_states(trainer))]
            trainer = Trainer(task, settings, process_group, goal_of(recipe.metric))
            checkpoint.restore(trainer, *map(saving.load, saved))
    return curve
