"""One optimizer update: the window's gradient, real or predicted, then clipping and the step."""

import inspect
import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.nn.utils import clip_grads_with_norm_, get_total_norm

from trainables.config.training import TrainingConfig
from trainables.data.batches import Shard
from trainables.failures import Diverged, TaskError, show, text_of
from trainables.hooks import Hook
from trainables.loop.task_loss import TaskLoss
from trainables.optim.lr_schedule import LrSchedule
from trainables.optim.optimizers import scale_in_place
from trainables.optim.phases import GradientPredictor
from trainables.optim.precision import LossScale
from trainables.parallel.process_group import ProcessGroup, local_part
from trainables.task.metrics import Averages, Weight

_UPDATES_BETWEEN_LOOKS = 100  # on an accelerator, looking at the loss makes the host wait


class Updater:
    def __init__(
        self,
        task_loss: TaskLoss,
        optimizer: Any,
        config: TrainingConfig,
        process_group: ProcessGroup,
        loss_scale: LossScale | None,
        lr_schedule: LrSchedule,
        hooks: Sequence[Hook],
    ) -> None:
        self._task_loss = task_loss
        self.optimizer = optimizer
        self._process_group = process_group
        self._loss_scale = loss_scale
        self._forward = process_group.wrap(task_loss)
        self._accumulation, self._phases = config.gradient_accumulation, config.phases
        self._lr_schedule, self._hooks = lr_schedule, hooks
        self._parameters = task_loss.trained
        self._predictor = GradientPredictor(self._parameters) if config.phases else None
        self._closure = inspect.signature(optimizer.step).parameters.get("closure")
        self._needs_closure = bool(self._closure and self._closure.default is self._closure.empty)
        self._stepped = False
        self._look_every = 1 if process_group.device.type == "cpu" else _UPDATES_BETWEEN_LOOKS
        self._carried: dict[int, torch.Tensor] = {}
        self.updates = self._predicted = 0
        self.rate: float | None = None
        self.begin_stretch()

    def begin_stretch(self) -> None:
        self.averages = Averages()
        self._diagnostics = Averages()
        self._extremes: tuple[torch.Tensor, torch.Tensor] | None = None

    def update(self, window: list[Shard]) -> None:
        phase = self._phases.phase(self.updates) if self._phases else "full"
        if self._closure and (self._needs_closure or not self._stepped):
            window = [shard._replace(load=cache(shard.load)) for shard in window]
        self._zero_gradients()
        if self._predictor and phase == "predict":
            self._predictor.predict()
            self._predicted += 1
        else:
            if not self._real_gradient(window):
                return
            if self._predictor:
                if phase == "correct":
                    self._diagnostics.add({"prediction_error": self._predictor.error()}, 1)
                self._predictor.record()
        self._step(window)

    def _zero_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def _real_gradient(self, window: list[Shard]) -> bool:
        """Leaves the window's gradient, unscaled and averaged over workers. False if float16 overflowed."""
        scaling = self._loss_scale
        seen = self._back_propagate(window, scaling.scale if scaling else 1.0)
        if scaling:
            scale_in_place(self.gradients(), 1 / scaling.scale)
            if not self._norm(math.inf).isfinite():  # the gradient is the same on every rank, so they all skip
                scaling.after_overflow()
                for metrics, weight in seen:
                    if metrics and metrics["loss"].isfinite():
                        self.averages.add(metrics, weight)
                return False
            scaling.after_update()
        for metrics, weight in seen:
            self.averages.add(metrics, weight)
        if self.updates % self._look_every == 0 and not math.isfinite(total := self.averages.sum_of("loss")):
            self._process_group.fail(Diverged(f"the training loss was {total} at update {self.updates + 1}"))
        return True

    def _back_propagate(self, window: list[Shard], scale: float) -> list[tuple[dict[str, Any], Weight]]:
        """The window's whole weight is known only after its last forward pass. Earlier batches are divided by a
        guess at it, which keeps float16 in range, and their gradient is then corrected if the guess was off."""
        process_group, average = self._process_group, self._accumulation.average_gradients
        seen: list[tuple[dict[str, Any], Weight]] = []
        own_weight: Weight = 0.0
        guess: Weight | None = None
        for position, shard in enumerate(window, 1):
            last = position == len(window)
            process_group.hold_gradients(not last)
            loss, metrics, weight = self._run_forward(shard)
            seen.append((metrics, weight))
            own_weight = own_weight + weight
            if last or not average:
                whole = _at_least(process_group.agree(own_weight if average else weight), 1e-30) / process_group.size
                if guess is not None and (isinstance(guess, torch.Tensor) or guess != whole):
                    scale_in_place(self.gradients(), guess / whole)
            else:
                if guess is None:
                    # Sharded gradients are summed over the ranks at once, so all need the same guess.
                    first = process_group.agree(weight) / process_group.size if process_group.is_sharded else weight
                    guess = _at_least(first, 1) * len(window)
                whole = guess
            if loss is None:
                continue
            loss = self._weighted(loss, weight / whole * scale)
            if last:
                process_group.backward(loss)
            else:
                try:
                    loss.backward()
                except Exception as error:
                    process_group.fail(error)
        return seen

    @staticmethod
    def _weighted(loss: torch.Tensor, factor: Weight) -> torch.Tensor:
        if isinstance(factor, torch.Tensor) or factor != 1:
            return loss.to(torch.promote_types(loss.dtype, torch.float32)) * factor
        return loss

    def _run_forward(self, shard: Shard) -> tuple[torch.Tensor | None, dict[str, Any], Weight]:
        is_sharded = self._process_group.is_sharded
        if is_sharded or not self._process_group.failing:
            try:
                batch = shard.load() if shard.examples or is_sharded else None
                loss, metrics, weight = self._forward(batch, shard.examples)
                if not loss.requires_grad:
                    raise TaskError(
                        f"{self._task_loss.place} returned {show(loss)} that does not depend on the model's "
                        "parameters. Compute the loss from the model's output, without detach, item or no_grad."
                    )
                self._process_group.meter.samples += shard.examples
                return loss, metrics, weight
            except Exception as error:
                self._process_group.fail(error)
        return None, {}, 0.0

    def _step(self, window: list[Shard]) -> None:
        settings = self._accumulation
        for index, carried in self._carried.items():
            each = self._parameters[index]
            each.grad = carried if each.grad is None else each.grad.add_(carried)
        if settings.clip_norm or settings.log_gradient_stats:
            norm = self._norm(2)
            if settings.log_gradient_stats:
                self._note_gradient(norm)
            if settings.clip_norm and self._process_group.is_sharded:
                scale_in_place(self.gradients(), (settings.clip_norm / (norm + 1e-6)).clamp_max(1))  # as torch does
            elif settings.clip_norm:
                clip_grads_with_norm_(self._parameters, settings.clip_norm, norm)
        if not settings.zero_gradients_after_update:
            self._carried = {
                index: each.grad.clone() for index, each in enumerate(self._parameters) if each.grad is not None
            }
        try:
            self.rate = self._lr_schedule.prepare(self.updates)
            self._step_optimizer(window)
            for hook in self._hooks:
                hook.after_update()
        except Exception as error:
            self._process_group.fail(error)
        self.updates += 1

    def _step_optimizer(self, window: list[Shard]) -> None:
        if not self._needs_closure:
            first, self._stepped = not self._stepped, True
            try:
                self.optimizer.step()
                return
            except Exception as error:  # some, such as SAM, say only now that they need one
                if not (first and self._closure and "closure" in text_of(error).lower()):
                    raise
            self._needs_closure = True
        if self._process_group.is_sharded:
            raise TaskError(
                f"build_optimizer returned a {type(self.optimizer).__name__}, which computes gradients again in a "
                "closure. That does not work with strategy: fsdp. Use another optimizer."
            )
        if self._loss_scale or self._predictor or not self._accumulation.zero_gradients_after_update:
            raise TaskError(
                f"build_optimizer returned a {type(self.optimizer).__name__}, which computes gradients again in a "
                "closure. That rules out float16, phases and carried gradients. Use bfloat16, and turn the others off."
            )
        self.optimizer.step(partial(self._compute_again, window))

    @torch.enable_grad()
    def _compute_again(self, window: list[Shard]) -> torch.Tensor:
        """The optimizer's closure. Every rank gets the same loss and gradient, and so makes the same calls."""
        self._zero_gradients()
        seen = self._back_propagate(window, 1.0)
        own = [
            (metrics["loss"].item(), float(weight)) if metrics and weight else (0.0, 0.0) for metrics, weight in seen
        ]
        if self._accumulation.clip_norm:
            clip_grads_with_norm_(self._parameters, self._accumulation.clip_norm, self._norm(2))
        by_batch = torch.tensor(self._process_group.gather(own), dtype=torch.float64)
        weights, sums = by_batch[..., 1].sum(0), by_batch.prod(2).sum(0)
        if self._accumulation.average_gradients:
            weights, sums = weights.sum(), sums.sum()
        return (sums / weights.clamp_min(1e-30)).sum()

    def gradients(self) -> list[torch.Tensor]:
        """Of a sharded model, this rank's shards."""
        found = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        return [part for part in map(local_part, found) if part.numel()] if self._process_group.is_sharded else found

    def _norm(self, order: float) -> torch.Tensor:
        values = [gradient.coalesce().values() if gradient.is_sparse else gradient for gradient in self.gradients()]
        return self._process_group.whole_norm(get_total_norm(values, order), order)

    def _note_gradient(self, norm: torch.Tensor) -> None:
        gradients = [gradient.to_dense() for gradient in self.gradients() if gradient.numel()]
        extremes = torch.stack(
            [*(self._extremes or ()), *(end for gradient in gradients for end in gradient.aminmax())]
        )
        self._extremes = extremes.min(), extremes.max()
        mean = torch.stack([gradient.sum() for gradient in gradients]).sum() / sum(
            gradient.numel() for gradient in gradients
        )
        self._diagnostics.add({"grad_mean": mean, "grad_norm": norm}, 1)

    def diagnostics(self) -> dict[str, float]:
        """This stretch's metrics about the updates themselves. They are the same on every rank."""
        metrics = {key: total / count for key, (total, count) in self._diagnostics.totals().items()}
        if self._extremes:
            metrics |= {"grad_min": self._extremes[0].item(), "grad_max": self._extremes[1].item()}
        if self._predictor:
            metrics["passes_skipped"] = self._predicted / max(self.updates, 1)
        if self._loss_scale:
            metrics |= {"loss_scale": self._loss_scale.scale, "overflows": self._loss_scale.overflows}
        return metrics

    def _parts(self) -> dict[str, Any]:
        parts = {"optimizer": self.optimizer, "loss_scale": self._loss_scale, "predictor": self._predictor}
        return {name: part for name, part in parts.items() if part is not None}

    def state_dict(self) -> dict[str, Any]:
        own = {"updates": self.updates, "predicted": self._predicted, "rate": self.rate, "carried": self._carried}
        return own | {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates, self._predicted, self.rate = state["updates"], state["predicted"], state["rate"]
        self._carried = {index: each.to(self._parameters[index].device) for index, each in state["carried"].items()}
        for name, part in self._parts().items():
            part.load_state_dict(state[name])


def _at_least(weight: Weight, least: float) -> Weight:
    return weight.clamp_min(least) if isinstance(weight, torch.Tensor) else max(weight, least)
