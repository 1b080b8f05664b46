"""The learning rate at each optimizer update."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainables.config.training import Schedule


@dataclass(frozen=True)
class RateSchedule:
    settings: Schedule
    peak: float
    steps_per_epoch: int
    epochs: int

    @property
    def warmup_steps(self) -> int:
        given = self.settings
        if given.name == "one_cycle":
            return round(given.pct_start * self.epochs * self.steps_per_epoch)
        return given.warmup_steps or round(
            (given.warmup_epochs or given.warmup_ratio * self.epochs) * self.steps_per_epoch
        )

    def rate(self, step: int) -> float:
        given, warmup = self.settings, self.warmup_steps
        total = self.steps_per_epoch * self.epochs
        if given.name == "one_cycle":
            return self._one_cycle(step, given.pct_start * total - 1, total - 1)
        if step < warmup:
            return given.warmup_lr_init + (self.peak - given.warmup_lr_init) * (step + 1) / warmup
        if given.name in ("constant", "plateau"):
            return self.peak
        if given.name == "warmup_cosine":
            progress = step // self.steps_per_epoch / self.epochs
        else:
            start = max(warmup, total - max(round(given.decay_ratio * total), 1)) if given.name == "wsd" else warmup
            progress = max(step - start, 0) / (total - start)
        remaining = 1 - progress if given.name in ("linear", "wsd") else _half_cosine(progress)
        floor = min(given.eta_min, self.peak)  # a rate that starts below eta_min must not rise to it
        return floor + (self.peak - floor) * remaining

    def _one_cycle(self, step: int, top: float, last: int) -> float:
        first = self.peak / self.settings.div_factor
        if step <= top:
            return self.peak + (first - self.peak) * _half_cosine(step / top if top else 1.0)
        final = first / self.settings.final_div_factor
        return final + (self.peak - final) * _half_cosine((step - top) / (last - top))


def _half_cosine(progress: float) -> float:
    return 0.5 * (1 + math.cos(math.pi * progress))


def get_warmup_cosine_annealing_lr(
    lr_init: float,
    steps_per_epoch: int,
    last_epoch: int,
    warmup_epochs: int = 0,
    warmup_lr_init: float = 0.0,
    eta_min: float = 1e-6,
) -> NDArray[np.float32]:
    """One rate per step: a linear warm-up to `lr_init`, then a cosine that falls once per epoch."""
    for name, rate in (("lr_init", lr_init), ("warmup_lr_init", warmup_lr_init), ("eta_min", eta_min)):
        if not isinstance(rate, float):
            raise TypeError(f"{name} must be a float, not {type(rate).__name__}")
        if not math.isfinite(rate) or rate < 0 or (rate == 0 and name == "lr_init"):
            raise ValueError(f"{name} must be finite and {'above' if name == 'lr_init' else 'at least'} 0, not {rate}")
    counts = (
        ("steps_per_epoch", steps_per_epoch, 1),
        ("last_epoch", last_epoch, 1),
        ("warmup_epochs", warmup_epochs, 0),
    )
    for name, count, least in counts:
        if not isinstance(count, int) or isinstance(count, bool):
            raise TypeError(f"{name} must be an int, not {type(count).__name__}")
        if count < least:
            raise ValueError(f"{name} must be at least {least}, not {count}")
    if warmup_epochs > last_epoch:
        raise ValueError(f"warmup_epochs ({warmup_epochs}) is longer than last_epoch ({last_epoch})")
    settings = Schedule(warmup_epochs=warmup_epochs, warmup_lr_init=warmup_lr_init, eta_min=eta_min)
    schedule = RateSchedule(settings, lr_init, steps_per_epoch, last_epoch)
    return np.array([schedule.rate(step) for step in range(steps_per_epoch * last_epoch)], dtype=np.float32)
