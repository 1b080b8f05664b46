"""A callback for Lightning: exact metrics, the length of training, and checkpoints that hold the random generators."""

from __future__ import annotations

import functools
import inspect
import os
import pkgutil
import random
import sys
from typing import Any

from . import gate
from .adapting import Training, is_known
from .noting import is_muted, mute

_KEY = "ray_sweeps_generators"


def follow(module: Any) -> None:
    """`module` is the one that defines `Trainer`."""
    fit, package = module.Trainer.fit, module.__name__.partition(".trainer")[0]
    signature = inspect.signature(fit)
    module.ray_sweeps_callback = type("RaySweeps", (_Following, module.Callback), {"home": module.__name__})

    @functools.wraps(fit)
    def followed(*arguments: Any, **named: Any) -> Any:
        given = signature.bind(*arguments, **named).arguments
        if gate.GATE in os.environ and is_known("Lightning", sys.modules[package].__version__, (2, 2), 3):
            trainer, training = given["self"], Training()
            others = [each for each in trainer.callbacks if not isinstance(each, _Following)]
            trainer.callbacks = [module.ray_sweeps_callback(vars(training)), *others]
            if training.checkpoint:
                given["ckpt_path"] = training.checkpoint
                given |= {"weights_only": False} if "weights_only" in signature.parameters else {}  # it is our own
        return fit(**given)

    module.Trainer.fit = followed
    _mute_sanity_check(module.Trainer)


def _mute_sanity_check(trainer_class: Any) -> None:
    """It scores two batches before any training. If Lightning renames this method, a script that prints its metric
    there gets one more report."""
    if check := getattr(trainer_class, "_run_sanity_check", None):

        @functools.wraps(check)
        def muted(trainer: Any) -> Any:
            undo = None if is_muted() else mute()
            try:
                return check(trainer)
            finally:
                if undo:
                    undo()

        trainer_class._run_sanity_check = muted


class _Class:
    """Pickles as the callback's class in the process that `ddp_spawn` starts, where the hooks have another name."""

    def __init__(self, home: str) -> None:
        self._home = home

    def __call__(self) -> None:
        """pickle takes only what it can call."""

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (f"{self._home}:ray_sweeps_callback",)


class _Following:
    home: str

    def __init__(self, training: dict[str, Any]) -> None:
        self._training = Training.__new__(Training)
        vars(self._training).update(training)
        self._given: dict[str, Any] = {}
        self._trained = self._is_saving = False
        self._epochs, self._generators = 0.0, list[Any]()

    def __reduce__(self) -> Any:
        return _Class(self.home), (vars(self._training),)

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        self._given = dict(trainer.callback_metrics)
        self._training.begin()

    def _share(self, trainer: Any, epochs: float) -> float | None:
        """With several optimizers, `global_step` counts the steps of all."""
        shares = [epochs / trainer.max_epochs] if trainer.max_epochs > 0 else []
        shares += [trainer.global_step / trainer.max_steps] if trainer.max_steps > 0 else []
        return max(shares, default=None)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        batches = trainer.num_training_batches
        self._epochs, self._trained = trainer.current_epoch + (index + 1) / batches, True

    def on_validation_end(self, trainer: Any, *_: Any) -> None:
        if self._trained and trainer.state.fn == "fit" and not trainer.is_last_batch:
            self._report(trainer)

    def _report(self, trainer: Any) -> None:
        """Lightning keeps a metric until it is logged again, which makes a new tensor."""
        earlier, self._given = self._given, dict(trainer.callback_metrics)
        fresh = {name: value for name, value in self._given.items() if value is not earlier.get(name)}
        counters = {"step": trainer.global_step, "epoch": self._epochs}
        self._training.report(fresh, counters, self._share(trainer, self._epochs))

    def on_train_epoch_end(self, trainer: Any, *_: Any) -> None:
        self._epochs = trainer.current_epoch + 1.0 if trainer.is_last_batch else self._epochs
        # Lightning goes on rightly only from the end of an epoch, so our checkpoint tells of this moment.
        self._progress = {"epoch": trainer.current_epoch, "fit_loop": trainer.fit_loop.state_dict()}

    def on_train_epoch_start(self, trainer: Any, *_: Any) -> None:
        """Only now have all hooks and schedulers had their turn at the last epoch."""
        if not self._trained:
            return
        self._report(trainer)
        wanted = self._training.folder and self._training.wants_checkpoint(self._share(trainer, self._epochs))
        if self._training.folder and trainer.strategy.broadcast(wanted):
            self._is_saving = True
            trainer.save_checkpoint(path := f"{self._training.folder}/step-{trainer.global_step}.ckpt")
            self._is_saving = False
            self._training.saved(path)

    def on_train_end(self, trainer: Any, *_: Any) -> None:
        if self._trained:
            self._report(trainer)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        import numpy as np
        import torch

        if self._is_saving:
            checkpoint["epoch"], checkpoint["loops"]["fit_loop"] = self._progress["epoch"], self._progress["fit_loop"]
            gpu = torch.cuda.get_rng_state() if module.device.type == "cuda" else None
            checkpoint[_KEY] = [own := (random.getstate(), np.random.get_state(), torch.get_rng_state(), gpu)]
            if trainer.world_size > 1:
                checkpoint[_KEY] *= trainer.world_size
                torch.distributed.all_gather_object(checkpoint[_KEY], own)

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        self._generators = checkpoint.get(_KEY, [])

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        import numpy as np
        import torch

        if self._generators:
            python, numpy, cpu, gpu = self._generators[trainer.global_rank]
            random.setstate(python)
            np.random.set_state(numpy)
            torch.set_rng_state(cpu)
            if gpu is not None:
                torch.cuda.set_rng_state(gpu)
