"""Setting the optimizer's rates: by the built-in schedule, or by the task's scheduler."""

import inspect
from typing import Any

from trainables.config.training import Schedule
from trainables.failures import TaskError, show
from trainables.goal import Goal, Patience
from trainables.hooks import Hook
from trainables.optim.warmup_cosine import RateSchedule


def rates_of(optimizer: Any) -> list[float | None]:
    """None for a group of an optimizer that finds its own step size."""
    return [None if group.get("lr") is None else float(group["lr"]) for group in optimizer.param_groups]


def _highest(rates: list[float | None]) -> float | None:
    return max((rate for rate in rates if rate is not None), default=None)


class LrSchedule(Hook):
    """Leaves the rates to the optimizer."""

    warmup_steps = 0
    follows_metric = False

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    def prepare(self, update: int) -> float | None:
        """Sets the rates before an update, and gives the highest of them."""
        return _highest(rates_of(self._optimizer))


class Scheduled(LrSchedule):
    """A task's optimizer may have a rate per group. The schedule is the highest's; the others keep their ratio."""

    def __init__(self, optimizer: Any, schedule: RateSchedule, place: str) -> None:
        super().__init__(optimizer)
        self._schedule, self._place, self.warmup_steps = schedule, place, schedule.warmup_steps
        self._ratios = [rate and rate / schedule.peak for rate in rates_of(optimizer)]
        self._set: list[float | None] | None = None
        if any("initial_lr" in group for group in optimizer.param_groups):  # the mark of torch's schedulers
            raise self._overwritten("has a scheduler of its own")

    def _overwritten(self, fact: str) -> TaskError:
        return TaskError(
            f"{self._place} returned an optimizer that {fact}, which training.schedule would overwrite. Return the "
            "scheduler from build_scheduler(optimizer, ...), which the loop steps and saves, or None from there to "
            "leave the rates alone."
        )

    def _rate(self, update: int) -> float:
        return self._schedule.rate(update)

    def prepare(self, update: int) -> float:
        groups, rate = self._optimizer.param_groups, self._rate(update)
        if self._set is not None and [group.get("lr") for group in groups] != self._set:
            raise self._overwritten("has its rates changed by the task")
        self._set = [None if ratio is None else rate * ratio for ratio in self._ratios]
        for group, each in zip(groups, self._set, strict=True):
            if each is not None:
                group["lr"] = each
        return rate


class Plateau(Scheduled):
    """torch's ReduceLROnPlateau, after the warm-up."""

    follows_metric = True

    def __init__(self, optimizer: Any, schedule: RateSchedule, place: str, goal: Goal) -> None:
        super().__init__(optimizer, schedule, place)
        self._patience = Patience(goal, schedule.settings.threshold)
        self._level, self._cooling, self._update = schedule.peak, 0, 0

    def _rate(self, update: int) -> float:
        self._update = update
        return self._schedule.rate(update) if update < self.warmup_steps else self._level

    def after_scoring(self, metrics: dict[str, float]) -> None:
        settings, patience = self._schedule.settings, self._patience
        patience.after_scoring(metrics)
        if self._cooling or self._update < self.warmup_steps:
            self._cooling, patience.waited = max(self._cooling - 1, 0), 0
        if patience.waited > settings.patience:
            self._level = max(self._level * settings.factor, min(settings.eta_min, self._level))
            self._cooling, patience.waited = settings.cooldown, 0

    def state_dict(self) -> dict[str, Any]:
        return self._patience.state_dict() | {"level": self._level, "cooling": self._cooling, "update": self._update}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._patience.load_state_dict(state)
        self._level, self._cooling, self._update = state["level"], state["cooling"], state["update"]


def built_in_lr_schedule(
    optimizer: Any, settings: Schedule, steps_per_epoch: int, epochs: int, goal: Goal, place: str, notices: list[str]
) -> LrSchedule:
    if (peak := _highest(rates_of(optimizer))) is None:
        if settings.model_dump(exclude_defaults=True) not in ({}, {"name": "constant"}):
            notices.append(f"{place} returned an optimizer with no learning rate, so the schedule changes nothing.")
        return LrSchedule(optimizer)
    schedule = RateSchedule(settings, peak, steps_per_epoch, epochs)
    return (
        Plateau(optimizer, schedule, place, goal)
        if settings.name == "plateau"
        else Scheduled(optimizer, schedule, place)
    )


class TaskScheduler(LrSchedule):
    """What build_scheduler returned. Its warm-up is taken to last for as long as its rate rises."""

    def __init__(
        self, optimizer: Any, scheduler: Any, goal: Goal, place: str, notices: list[str], with_validation: bool = False
    ) -> None:
        """`with_validation` says that the validation set is trained on, and so gives no metric."""
        super().__init__(optimizer)
        self.scheduler, self._goal, self._rate = scheduler, goal, _highest(rates_of(optimizer)) or 0.0
        self._update = 0
        if not all(callable(getattr(scheduler, name, None)) for name in ("step", "state_dict", "load_state_dict")):
            raise TaskError(
                f"{place} returned {show(scheduler)}. Return a scheduler with step, state_dict and load_state_dict, "
                "as those of torch.optim.lr_scheduler have."
            )
        kind = f"{place} returned a {type(scheduler).__name__}"
        if getattr(scheduler, "optimizer", optimizer) is not optimizer:
            raise TaskError(f"{kind} of another optimizer. Build it on the one that it is given.")
        needs = [
            parameter.name
            for parameter in inspect.signature(scheduler.step).parameters.values()
            if parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        if len(needs) > 1 or any(word in name for name in needs for word in ("epoch", "step", "iter", "update")):
            raise TaskError(
                f"{kind} whose step needs {' and '.join(needs)}. The loop calls step() after each update, or "
                "step(metric) after each evaluation. Wrap it in a class that counts for itself."
            )
        self.follows_metric, mode = bool(needs), getattr(scheduler, "mode", None)
        if needs and with_validation:
            raise TaskError(f"{kind}, which needs a validation set. Set refit.with_validation to false.")
        if needs and mode == "max" and not goal.maximize:
            raise TaskError(f"{kind} with mode='max', and {goal.name} is to be minimized. Give it mode='min'.")
        if needs and mode == "min" and goal.maximize:
            self._goal = Goal("train_loss" if goal.name.startswith("train_") else "val_loss")
            notices.append(f"{kind} with mode='min', so it follows {self._goal.name}, not {goal.name}.")

    def prepare(self, update: int) -> float | None:
        self._update = update
        return super().prepare(update)

    def after_update(self) -> None:
        if self.follows_metric:
            return
        self.scheduler.step()
        rate = _highest(rates_of(self._optimizer)) or 0.0
        if rate > self._rate and max(self.warmup_steps, 1) == self._update + 1:
            self.warmup_steps = self._update + 2
        self._rate = rate

    def after_scoring(self, metrics: dict[str, float]) -> None:
        if self.follows_metric:
            self.scheduler.step(self._goal.value(metrics))

    def state_dict(self) -> dict[str, Any]:
        return {"scheduler": self.scheduler.state_dict(), "rate": self._rate, "warmup_steps": self.warmup_steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scheduler.load_state_dict(state["scheduler"])
        self._rate, self.warmup_steps = state["rate"], state["warmup_steps"]
