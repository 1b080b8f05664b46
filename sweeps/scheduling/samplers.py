"""The ways of choosing what to try next. None of them gives a combination that is left out, or one twice."""

import itertools
import random
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sweeps.record.trial import Trial
from sweeps.spec.distributions import same
from sweeps.spec.space import Point
from sweeps.spec.sweep import Sweep
from sweeps.spec.trial_spec import TrialSpec

_MOST_MISSES = 2000
_MOST_GRID_MISSES = 200_000
_STEP_OVERHEAD = 32  # what an update costs beyond its examples, in examples; only the order matters
VARIED_AT_FIRST = 3


class Observation(NamedTuple):
    """A trial's score so far."""

    step: int | None
    """None at its end."""
    time: float
    """The logarithm of the share of its training that is done."""
    badness: float
    excesses: tuple[float, ...]
    """Over each limit of `require`."""
    earlier: float
    """The badness two thirds of the way here. At its end, the badness itself."""


class Sampler:
    """Independent random draws."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        self._tried: set[str] = set()
        self._points = self._draws()
        self._rest = sweep.space.grid(sweep.file.seed)

    def began(self, trial: Trial, spec: TrialSpec) -> None:
        """Told of every trial of the sweep, those of earlier launches too, and again when one is resumed."""
        self.exclude(spec)

    def exclude(self, spec: TrialSpec) -> None:
        self._tried.add(spec.identity)

    def ended(self, trial: Trial) -> None:
        """Told how each of them ended, or that it paused."""

    def observe(self, trial: Trial, observation: Observation) -> None:
        """Told of each trial at each rung and at its end."""

    def merits(self, trials: Sequence[Trial]) -> list[float] | None:
        """How promising each of these paused trials is, if it can tell."""
        return None

    def propose(self) -> TrialSpec | None:
        """None when nothing is left. After a resume the same draws come again, and those tried are passed over."""
        drawn = self._first_new(self._points, _MOST_MISSES + len(self._tried))
        return drawn or self._first_new(self._rest, _MOST_GRID_MISSES)

    def _draws(self) -> Iterator[Point]:
        generator = random.Random(self._sweep.file.seed)
        return (self._sweep.space.draw(generator) for _ in itertools.count())

    def _first_new(self, points: Iterator[Point], patience: int) -> TrialSpec | None:
        if (size := self._sweep.space.size) is not None:
            patience = min(patience, 20 * size)
        for point in itertools.islice(points, patience):
            spec = self._sweep.maker.spec(point)
            if isinstance(spec, TrialSpec) and spec.identity not in self._tried:
                return spec
        return None


class SobolSampler(Sampler):
    """Draws that cover the space evenly."""

    def _draws(self) -> Iterator[Point]:
        from numpy.random import default_rng
        from scipy.stats import qmc

        space = self._sweep.space
        sequence = qmc.Sobol(max(len(space.swept), 1), seed=default_rng(self._sweep.file.seed))
        while True:
            with warnings.catch_warnings(action="ignore"):  # it asks for a power of two in all
                batch = sequence.random(64)
            yield from (space.at(positions[: len(space.swept)]) for positions in batch)


class MiddleFirstSampler(SobolSampler):
    """The middle of every range is the user's own best guess, and sets the bar for stopping."""

    def _draws(self) -> Iterator[Point]:
        space = self._sweep.space
        yield space.at([0.5] * len(space.swept))
        yield from super()._draws()


class GridSampler(Sampler):
    """Every combination, the longest first so that short ones fill the end. A capped grid is a fair sample."""

    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep)
        # Under early stopping the order stays random: small batches first would set a bar that no large one passes.
        order = _by_resources if sweep.file.early_terminate else _longest_first
        self.specs = _varied_first(sorted(self._chosen(), key=order))
        self._waiting = iter(self.specs)

    def _chosen(self) -> list[TrialSpec]:
        chosen: list[TrialSpec] = []
        while len(chosen) < self._sweep.run_cap and (spec := self._first_new(self._rest, _MOST_GRID_MISSES)):
            chosen.append(spec)
            self._tried.add(spec.identity)
        self._tried.clear()
        return chosen

    def propose(self) -> TrialSpec | None:
        return next((spec for spec in self._waiting if spec.identity not in self._tried), None)


def _by_resources(spec: TrialSpec) -> tuple[float, ...]:
    """Trials of one resources stay together, so that warm workers serve them all."""
    return -spec.resources.workers, -spec.resources.cpus, -(spec.resources.gpus or 0)


def _longest_first(spec: TrialSpec) -> tuple[float, ...]:
    training = spec.settings.training
    batch_cost = training.batch_size + _STEP_OVERHEAD
    updates = training.steps_per_epoch
    epoch_cost = (
        updates * training.gradient_accumulation.accumulation_steps * batch_cost
        if updates
        else batch_cost / training.batch_size
    )
    return *_by_resources(spec), -training.epochs * epoch_cost


def _varied_first(specs: list[TrialSpec]) -> list[TrialSpec]:
    """The sweep gives up if its first trials fail alike, so they must not all share the one value that fails."""
    first: list[TrialSpec] = []
    rest = specs.copy()

    def shared(index: int) -> int:
        return sum(same(value, other.point.get(name)) for other in first for name, value in rest[index].point.items())

    while rest and len(first) < VARIED_AT_FIRST:
        alike = [index for index, spec in enumerate(rest) if spec.resources == specs[0].resources] or [0]
        first.append(rest.pop(min(alike, key=shared)))
    return first + rest


def make_sampler(sweep: Sweep) -> Sampler:
    if sweep.method == "bayes":
        from sweeps.scheduling.bayes import BayesSampler

        return BayesSampler(sweep)
    if sweep.method == "tpe":
        from sweeps.scheduling.tpe import TpeSampler

        return TpeSampler(sweep)
    return {"grid": GridSampler, "random": Sampler, "sobol": SobolSampler}[sweep.method](sweep)
