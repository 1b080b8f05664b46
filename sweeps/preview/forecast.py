"""A sweep's time, memory and disk, worked out from a few real steps."""

import math
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from statistics import fmean

from sweeps.errors import InputError, SweepError
from sweeps.preview.probe import Probe, Sample, probe
from sweeps.search.stopping import EarlyStopper
from sweeps.spec.plan import Plan
from sweeps.spec.sweep import Sweep
from sweeps.spec.values import meaning
from trainables.failures import Failure

_MOST_PROBES = 4
_OTHER_SAMPLES = 3
_SAME_COST = ("learning_rate", "batch_size", "epochs", "seed", "schedule", "optimizer.")
_SIMULATED_TRIALS = 2000
# From benchmarks.overhead: start-up and reports as multiples of torch's import, and what the driver adds to a trial.
_FIXED_IMPORTS, _FIXED_IMPORTS_GROUPED = 1.7, 3.5
_TRIAL_SECONDS, _EPOCH_SECONDS = 0.03, 0.01
_PAGE_BYTES, _TRIAL_BYTES, _EPOCH_BYTES = 5_000_000, 10_000, 2_500


@dataclass(frozen=True)
class Forecast:
    seconds: float
    epochs: float
    memory_mb: float
    disk_bytes: float


def plans_to_measure(sweep: Sweep, plans: list[Plan]) -> list[Plan]:
    """The smallest and the largest batch, and a few more trials if other parameters may change the cost."""
    if sweep.has_own_loop:
        return []
    by_batch = sorted(plans, key=_window)
    chosen = [by_batch[0], *([by_batch[-1]] if _window(by_batch[-1]) > _window(by_batch[0]) else [])]
    if not all(meaning(each.name).startswith(_SAME_COST) for each in sweep.space.swept):
        others = [plan for plan in plans if plan not in chosen]
        chosen += random.Random(0).sample(others, min(len(others), _OTHER_SAMPLES))
    return chosen


def measure(sweep: Sweep, plans: list[Plan], at_once: int) -> Probe:
    """In as many processes as will train at once, since they slow each other down."""
    count = min(at_once, _MOST_PROBES) if plans else 1
    try:
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
            found, *_ = [
                each.result()
                for each in [pool.submit(probe, sweep.code.name, sweep.workdir, plans) for _ in range(count)]
            ]
    except BrokenProcessPool:
        raise SweepError("the task ended its process. If memory ran out, lower resources.max_concurrent.") from None
    if isinstance(found, Failure):
        raise InputError(f"the task failed before its first step.\n{found.traceback or found.message}")
    return found


def _window(plan: Plan) -> int:
    training = plan.settings.training
    return training.batch_size * training.gradient_accumulation.accumulation_steps


def updates_per_epoch(plan: Plan, examples: int | None) -> int:
    return plan.settings.training.steps_per_epoch or math.ceil((examples or 1) / _window(plan))


def expected_epochs(sweep: Sweep, plans: list[Plan]) -> list[float]:
    """For each trial, were the trials in a random order of merit that every check sees alike."""
    generator = random.Random(0)
    if sweep.file.early_terminate is None:
        return [plan.settings.training.epochs for plan in plans]
    rounds, totals = math.ceil(_SIMULATED_TRIALS / len(plans)), [0.0] * len(plans)
    for _ in range(rounds):
        stopper = EarlyStopper()
        for index, plan in enumerate(plans):
            training, badness = plan.settings.training, generator.random()
            warmup = training.schedule.warmup_epochs or training.schedule.warmup_ratio * training.epochs
            stops = (
                at
                for at, eta in sweep.checks(plan).items()
                if not stopper.goes_on(str(index), at, badness, warmup, eta)
            )
            totals[index] += next(stops, training.epochs) / rounds
    return totals


class _Costs:
    """An update's time is linear in its examples, scaled by what the other samples showed."""

    def __init__(self, samples: list[tuple[Plan, Sample]]) -> None:
        by_batch = sorted(samples, key=lambda each: _window(each[0]))
        self._ends, self._scale = (by_batch[0], by_batch[-1]), 1.0
        self._scale = fmean(sample.update_seconds / self._update_seconds(plan) for plan, sample in samples)
        self._examples = samples[0][1].examples
        self._validation = fmean(sample.validation_seconds for _, sample in samples)
        self._setup = min(sample.setup_seconds for _, sample in samples) + _TRIAL_SECONDS

    def _update_seconds(self, plan: Plan) -> float:
        (small, quick), (large, slow) = self._ends
        share = (_window(plan) - _window(small)) / max(_window(large) - _window(small), 1)
        return self._scale * (
            quick.update_seconds + min(max(share, 0), 1) * (slow.update_seconds - quick.update_seconds)
        )

    def seconds(self, plan: Plan, epochs: float) -> float:
        training = updates_per_epoch(plan, self._examples) * self._update_seconds(plan)
        return self._setup + epochs * (training + self._validation + _EPOCH_SECONDS)


def forecast(
    sweep: Sweep, plans: list[Plan], samples: list[tuple[Plan, Sample]], found: Probe, slots: int, grouped: bool
) -> Forecast:
    costs, epochs, file = _Costs(samples), expected_epochs(sweep, plans), sweep.file
    whole = fmean(costs.seconds(plan, plan.settings.training.epochs) for plan in plans)
    slots = min(slots, len(plans))
    # The last trials do not end together: on average the other slots stand idle for half a trial.
    work = sum(map(costs.seconds, plans, epochs))
    search = (work + (slots - 1) * work / len(plans) / 2) / slots
    reruns = min(file.confirm.top, len(plans)) * file.confirm.seeds if file.confirm else 0
    fixed = found.load_seconds + found.import_seconds * (_FIXED_IMPORTS_GROUPED if grouped else _FIXED_IMPORTS)
    weights = max(sample.weights_bytes for _, sample in samples)
    progress = max(sample.progress_bytes for _, sample in samples)
    kept = min(max(file.checkpoints.keep_top, file.confirm.top if file.confirm else 0), len(plans))
    # A running trial has its best weights, its last checkpoint and the one being written. best.pt is one more copy.
    checkpoints = (kept + 1) * weights + slots * (3 * weights + 2 * progress)
    return Forecast(
        seconds=fixed + min(search, file.time_budget or math.inf) + math.ceil(reruns / slots) * whole,
        epochs=sum(epochs),
        memory_mb=max(sample.memory_mb for _, sample in samples),
        disk_bytes=checkpoints + _PAGE_BYTES + len(plans) * _TRIAL_BYTES + sum(epochs) * _EPOCH_BYTES,
    )
