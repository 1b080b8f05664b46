"""A callback for Hugging Face's Trainer and its subclasses: exact metrics, the length of training, and checkpoints."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from . import gate
from .adapting import Training, is_known


def follow(module: Any) -> None:
    train = module.Trainer.train

    @functools.wraps(train)
    def followed(trainer: Any, resume_from_checkpoint: Any = None, *arguments: Any, **named: Any) -> Any:
        transformers = sys.modules["transformers"]
        if gate.GATE in os.environ and is_known("transformers", transformers.__version__, (4, 45), 6):
            for earlier in [each for each in trainer.callback_handler.callbacks if isinstance(each, _Following)]:
                trainer.remove_callback(earlier)
            training = Training()
            trainer.add_callback(type("RaySweeps", (_Following, transformers.TrainerCallback), {})(training, trainer))
            resume_from_checkpoint = training.checkpoint or resume_from_checkpoint
            if training.checkpoint and any(hasattr(each, "state") for each in trainer.callback_handler.callbacks):
                trainer.args.restore_callback_states_from_checkpoint = (
                    True  # such as the count of EarlyStoppingCallback
                )
        return train(trainer, resume_from_checkpoint, *arguments, **named)

    module.Trainer.train = followed


class _Following:
    def __init__(self, training: Training, trainer: Any) -> None:
        self._training, self._accelerator = training, trainer.accelerator
        self._is_over, self._is_asked, self._resumed_at, self._users = False, False, -1, dict[str, Any]()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._resumed_at = state.global_step if self._training.checkpoint else -1
        self._training.begin()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._is_over = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if state.global_step != self._resumed_at or self._is_over:
            counters = {"step": state.global_step, "epoch": state.epoch or 0}
            self._training.report(logs or {}, counters, state.global_step / state.max_steps, self._is_over)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.eval_strategy == "no":
            self.on_evaluate(args, state, control)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """A checkpoint that the script did not ask for goes to our own folder, and takes no part in its choices."""
        from accelerate.utils import broadcast_object_list

        if not self._training.folder or self._is_over or self._is_asked or state.global_step in (0, self._resumed_at):
            return
        wanted = self._training.wants_checkpoint(state.global_step / state.max_steps)
        self._is_asked = broadcast_object_list([wanted])[0]
        if not self._is_asked or args.save_strategy == "best":  # which decides by itself, after this
            return
        changes: dict[str, Any] = {"save_only_model": False}
        if not control.should_save:
            changes |= {"output_dir": self._training.folder, "push_to_hub": False, "save_total_limit": None}
            changes["save_strategy"] = type(args.save_strategy)("no")
        self._users, control.should_save = {name: getattr(args, name) for name in changes}, True
        vars(args).update(changes)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._is_asked = False

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        path = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
        is_whole, is_only_kind = not args.save_only_model, args.eval_strategy == "no" and self._training.folder
        vars(args).update(self._users)
        self._users = {}
        if is_whole and (self._is_asked or is_only_kind):
            self._accelerator.wait_for_everyone()
            self._training.saved(path)
