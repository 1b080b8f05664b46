"""A sweep's time, memory and disk, worked out from a few real steps."""

import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from sweeps.preview.probe import Probe, Sample, last_share, take_sample, update_ratio
from sweeps.scheduling.stopping import EarlyStopper
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.space.values import meaning
from sweeps.spec.sweep import Sweep
from sweeps.worker.forking.templates import Templates, is_readable
from sweeps.worker.gpus import hidden_at_import, showing
from sweeps.worker.inspection import result_of, start_call
from trainables.failures import Failure
from trainables.goal import Goal

MOST_PROBES = 4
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
    paused_bytes: float


def is_sharded(spec: TrialSpec) -> bool:
    """One worker's part of such a trial cannot be timed alone."""
    return spec.settings.training.strategy == "fsdp" and spec.resources.workers > 1


def specs_to_measure(sweep: Sweep, specs: list[TrialSpec]) -> list[TrialSpec]:
    """The smallest and the largest batch, and a few more trials if other parameters may change the cost."""
    if not (specs := [spec for spec in specs if not is_sharded(spec)]) or not sweep.runner.follows_training:
        return []
    by_batch = sorted(specs, key=_window)
    chosen = [by_batch[0], *([by_batch[-1]] if _window(by_batch[-1]) > _window(by_batch[0]) else [])]
    if not all(meaning(parameter.name).startswith(_SAME_COST) for parameter in sweep.space.swept):
        others = [spec for spec in specs if spec not in chosen]
        chosen += random.Random(0).sample(others, min(len(others), _OTHER_SAMPLES))
    return [spec for spec in [*chosen, sweep.baseline] if spec and not is_sharded(spec)]


@dataclass(frozen=True)
class Prober:
    """Takes samples, in processes such as trials have."""

    templates: Templates
    goal: Goal
    auto_gpus: float
    gpu: str
    cores_per_gpu: float

    def _settled(self, spec: TrialSpec) -> TrialSpec:
        gpus = self.auto_gpus if spec.resources.gpus is None else spec.resources.gpus
        cpus = max(gpus * self.cores_per_gpu, 1) if gpus and spec.has_auto_cpus else spec.resources.cpus
        return replace(spec, resources=spec.resources._replace(cpus=cpus, gpus=gpus))

    def _call(self, at_once: int, function: Callable[..., Any], spec: TrialSpec, *more: Any) -> tuple[float, Any]:
        """The seconds until the templates were ready, and a result. `at_once` processes slow each other down."""
        began, devices = time.perf_counter(), showing([self.gpu]) if spec.resources.gpus else hidden_at_import()
        for template in self.templates.prepare(devices, spec.settings.arguments_of("load_data")):
            is_readable(template.sock, 1)
        seconds = time.perf_counter() - began
        processes = [start_call(self.templates, devices, function, spec, *more) for _ in range(at_once)]
        found, *_ = map(result_of, processes)
        return seconds, found

    def sample(self, spec: TrialSpec, at_once: int) -> tuple[float, Sample | Failure]:
        """Also gives load_data's seconds."""
        at_once = min(at_once, MOST_PROBES)
        in_template, found = self._call(at_once, take_sample, self._settled(spec), self.goal, at_once)
        return (0.0, found) if isinstance(found, Failure) else (in_template + found[0], found[1])

    def ratio(self, spec: TrialSpec, changed: TrialSpec, at_once: int) -> float | Failure:
        specs = self._settled(spec), self._settled(changed)
        return self._call(min(at_once, MOST_PROBES), update_ratio, *specs, self.goal)[1]

    def measure(self, specs: list[TrialSpec], at_once: int, import_seconds: float) -> Probe:
        taken = [self.sample(spec, at_once) for spec in specs]
        load_seconds = max((seconds for seconds, _ in taken), default=0.0)
        return Probe(import_seconds, load_seconds, [sample for _, sample in taken])


def _window(spec: TrialSpec) -> int:
    training = spec.settings.training
    return training.batch_size * training.gradient_accumulation.accumulation_steps


def with_shortest_batch(specs: list[TrialSpec], measured: list[TrialSpec], found: Probe) -> TrialSpec | None:
    """The trial whose last batch is the shortest, now that the number of examples is known, unless it was measured."""
    examples = next((sample.examples for sample in found.samples if isinstance(sample, Sample)), None)
    specs = [spec for spec in specs if not is_sharded(spec)]
    shortest = min([*measured, *specs], key=lambda spec: last_share(spec, examples)) if examples else None
    return shortest if shortest and all(shortest.point is not each.point for each in measured) else None


def _updates_per_epoch(spec: TrialSpec, like: TrialSpec, sample: Sample) -> float:
    training = spec.settings.training
    if training.steps_per_epoch or sample.examples is None:
        return training.steps_per_epoch or sample.updates * _window(like) / _window(spec)
    return math.ceil(training.batches_in(sample.examples) / training.gradient_accumulation.accumulation_steps)


def expected_epochs(sweep: Sweep, specs: list[TrialSpec]) -> list[float]:
    """For each trial, were the trials in a random order of merit that every rung sees alike."""
    generator = random.Random(0)
    runs = len(sweep.file.runs)
    if sweep.file.early_terminate is None:
        return [spec.settings.training.epochs * runs for spec in specs]
    rounds, totals = math.ceil(_SIMULATED_TRIALS / len(specs)), [0.0] * len(specs)
    for _ in range(rounds):
        stopper = EarlyStopper()
        for index, spec in enumerate(specs):
            training, badness = spec.settings.training, generator.random()
            warmup = training.schedule.warmup_epochs or training.schedule.warmup_ratio * training.epochs
            stops = (
                at / sweep.per_epoch(spec)
                for number, (at, eta) in enumerate(sweep.rungs(spec).items())
                if not stopper.goes_on(str(index), number, (False, badness), warmup > at / sweep.per_epoch(spec), eta)
            )
            totals[index] += next(stops, training.epochs * runs) / rounds
    return totals


class _Costs:
    """An update's time is linear in its examples, scaled by what the other samples showed."""

    def __init__(self, samples: list[tuple[TrialSpec, Sample]]) -> None:
        by_batch = sorted(samples, key=lambda each: _window(each[0]))
        self._ends, self._scale = (by_batch[0], by_batch[-1]), 1.0
        self._scale = fmean(sample.update_seconds / self._update_seconds(spec) for spec, sample in samples)
        self._first = samples[0]
        self._validation = fmean(sample.validation_seconds for _, sample in samples)
        self._setup = min(sample.setup_seconds for _, sample in samples) + _TRIAL_SECONDS

    def _update_seconds(self, spec: TrialSpec) -> float:
        (small, quick), (large, slow) = self._ends
        share = (_window(spec) - _window(small)) / max(_window(large) - _window(small), 1)
        return self._scale * (
            quick.update_seconds + min(max(share, 0), 1) * (slow.update_seconds - quick.update_seconds)
        )

    def seconds(self, spec: TrialSpec, epochs: float) -> float:
        training = _updates_per_epoch(spec, *self._first) * self._update_seconds(spec)
        scoring = spec.settings.training.evaluations_per_epoch * (self._validation + _EPOCH_SECONDS)
        return self._setup + epochs * (training + scoring)


def forecast(
    sweep: Sweep,
    specs: list[TrialSpec],
    samples: list[tuple[TrialSpec, Sample]],
    found: Probe,
    slots: int,
    grouped: bool,
) -> Forecast:
    costs, epochs, file = _Costs(samples), expected_epochs(sweep, specs), sweep.file
    whole = fmean(costs.seconds(spec, spec.settings.training.epochs) for spec in specs)
    share = min((file.epoch_budget or math.inf) / sum(epochs), 1)
    slots = min(slots, len(specs))
    # The last trials do not end together: on average the other slots stand idle for half a trial.
    work = share * sum(map(costs.seconds, specs, epochs)) + whole * len(file.runs) * bool(sweep.baseline)
    search = (work + (slots - 1) * work / len(specs) / 2) / slots
    reruns = min(file.confirm.top, len(specs)) * file.confirm.seeds * len(file.runs) if file.confirm else 0
    fixed = found.load_seconds + found.import_seconds * (_FIXED_IMPORTS_GROUPED if grouped else _FIXED_IMPORTS)
    weights = max(sample.weights_bytes for _, sample in samples)
    progress = max(sample.progress_bytes for _, sample in samples)
    progress += weights * any(map(sweep.averaged_at, specs[:1]))
    kept = min(max(file.checkpoints.keep_top, file.confirm.top if file.confirm else 0), len(specs))
    # A running trial has its best weights, its last checkpoint and the one being written. best.pt is one more copy.
    checkpoints = (
        max(sample.model_bytes for _, sample in samples) + kept * weights + slots * (3 * weights + 2 * progress)
    )
    paused = sweep.pauses * min(file.checkpoints.keep_paused, len(specs)) * (2 * weights + progress)
    return Forecast(
        paused_bytes=paused,
        seconds=fixed + min(search, file.time_budget or math.inf) + math.ceil(reruns / slots) * whole,
        epochs=share * sum(epochs),
        memory_mb=max(sample.memory_mb for _, sample in samples),
        disk_bytes=checkpoints + paused + _PAGE_BYTES + len(specs) * _TRIAL_BYTES + sum(epochs) * _EPOCH_BYTES,
    )
