"""The interface of a sampler, and those that need no model. None proposes a setting twice, or an excluded one."""

import itertools
import random
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sweeps.record.trial import Trial
from sweeps.scheduling.twins import TWINS_WITHIN, distance
from sweeps.spec.space.search_space import Point
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep

_MOST_MISSES = 2000
MOST_GRID_MISSES = 200_000


class Observation(NamedTuple):
    """A trial's score so far."""

    step: int | None
    """The step of the rung, or None at the trial's end."""
    time: float
    """The logarithm of the share of its training that is done."""
    costs: tuple[float, ...]
    """The badness of each objective."""
    excesses: tuple[float, ...]
    """By how much it exceeds each limit of `require`."""
    earlier: float
    """The first objective's badness two thirds of the way here, or at the trial's end."""


class Sampler:
    """Independent random draws. The other samplers override what they do differently."""

    specs: list[TrialSpec] | None = None
    """All the trials that it will propose, if it knows them ahead."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self.offers = sweep, sweep.offers
        self._tried: set[str] = set()
        begins_in_middle = sweep.offers.begins_in_middle or sweep.space.centred
        self._points = itertools.chain(self._middle() if begins_in_middle else (), self._draws())
        self._rest = sweep.space.grid(sweep.file.seed)

    @property
    def is_informed(self) -> bool:
        """Whether a model of the paused trials makes its next proposal."""
        return False

    def began(self, trial: Trial, spec: TrialSpec) -> None:
        """Told of every trial of the sweep, those of earlier launches too, and again when one is resumed."""
        self.exclude(spec)

    def exclude(self, spec: TrialSpec) -> None:
        self._tried.add(spec.identity)

    def ended(self, trial: Trial) -> None:
        """Told how each of them ended, or that it paused."""

    def observe(self, trial: Trial, observation: Observation) -> None:
        """Told of each trial at each rung and at its end."""

    def acquisitions(self, trials: Sequence[Trial]) -> list[float] | None:
        """How promising each of these paused trials is, if it can tell."""
        return None

    def propose(self) -> TrialSpec | None:
        """The next trial, or None if none is left. After a resume the draws repeat, and tried ones are skipped."""
        drawn = self._first_new(self._points, _MOST_MISSES + len(self._tried))
        return drawn or self._first_new(self._rest, MOST_GRID_MISSES)

    def _draws(self) -> Iterator[Point]:
        generator = random.Random(self._sweep.file.seed)
        return (self._sweep.space.draw(generator) for _ in itertools.count())

    def _middle(self) -> Iterator[Point]:
        """It is the user's own best guess, and sets the bar for stopping. A baseline there takes its place."""
        space, baseline = self._sweep.space, self._sweep.baseline
        middle = space.at([each.distribution.middle for each in space.swept])
        if not baseline or distance(space, middle, baseline.point) >= TWINS_WITHIN:
            yield middle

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
