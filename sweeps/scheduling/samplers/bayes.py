"""`method: bayes`: one model chooses both the settings to start and the paused trials to resume."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

from sweeps.record.trial import Trial
from sweeps.scheduling.samplers.acquisition import Acquisition, Kernels, Seen
from sweeps.scheduling.samplers.base import MiddleFirstSampler, Observation
from sweeps.scheduling.samplers.encoding import Encoding
from sweeps.scheduling.samplers.gaussian_process import Floats, KernelInputs
from sweeps.spec.space.search_space import Point
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep

_UNINFORMED_TRIALS = 5
_RANDOM_CANDIDATES, _NEAR_CANDIDATES = 768, 256
# A front is a thin surface that often runs along the ranges' edges, so the best candidates for one are refined.
_REFINED, _REFINEMENTS = 8, (0.3, 0.15, 0.05)
_MOST_AWAITED = 100
_TOO_NEAR = 0.03


class BayesSampler(MiddleFirstSampler):
    def __init__(self, sweep: Sweep) -> None:
        super().__init__(sweep)
        self._encoding = Encoding(sweep.space)
        self._kernels, self._threads = Kernels(self._encoding.owners), ThreadpoolController()
        self._numbers: dict[str, int] = {}
        self._draws_of, self._rows = list[Floats](), list[Floats]()
        self._taken = set[bytes]()
        self._observations: dict[tuple[int, int | None], Observation] = {}
        self._seen: Seen | None = None
        self._running, self._picked = dict[int, None](), 0

    def began(self, trial: Trial, spec: TrialSpec) -> None:
        super().began(trial, spec)
        if trial.id not in self._numbers and self._sweep.space.swept and (placed := self._encoding.place(spec.point)):
            self._numbers[trial.id] = len(self._rows)
            self._draws_of.append(placed[0])
            self._rows.append(placed[1])
            self._picked += bool(trial.picked_by)
            self._taken.add(placed[1].tobytes())
        if trial.id in self._numbers:
            self._running[self._numbers[trial.id]] = None

    def ended(self, trial: Trial) -> None:
        self._running.pop(self._numbers.get(trial.id, -1), None)

    def observe(self, trial: Trial, observation: Observation) -> None:
        if trial.id in self._numbers:
            self._observations[self._numbers[trial.id], observation.step] = observation
            self._seen = None

    def _all_seen(self) -> Seen:
        if self._seen is None:
            trials, observations = np.array([number for number, _ in self._observations]), self._observations.values()
            inputs = KernelInputs(
                np.array(self._rows)[trials], np.array([observation.time for observation in observations]), trials
            )
            values = np.array([(*observation.costs, *observation.excesses) for observation in observations])
            final = np.array(
                [observation.step is None and math.isfinite(sum(observation.costs)) for observation in observations]
            )
            earlier = np.array([observation.earlier for observation in observations])
            self._seen = Seen(inputs, values, earlier, final, len(self._sweep.file.objectives.all))
        return self._seen

    def acquisitions(self, trials: Sequence[Trial]) -> list[float] | None:
        numbers = np.array([self._numbers.get(trial.id, -1) for trial in trials])
        if numbers.min() < 0:
            return None
        seen = self._all_seen()
        with self._threads.limit(limits=1):  # the cores are the trials', and the result must not depend on their number
            acquisition = Acquisition(seen, self._kernels.of(seen), numbers.tolist())
            return list(acquisition(np.array([self._rows[number] for number in numbers]), numbers))

    @property
    def is_informed(self) -> bool:
        """Picked trials tend to lie together, so they take the place of no draw that covers the space."""
        return len(self._rows) - self._picked >= _UNINFORMED_TRIALS and bool(self._observations)

    def propose(self) -> TrialSpec | None:
        if not self.is_informed:
            return super().propose()
        return self._first_new(self._by_acquisition(), _RANDOM_CANDIDATES + _NEAR_CANDIDATES) or super().propose()

    def _by_acquisition(self) -> Iterator[Point]:
        seen, width = self._all_seen(), len(self._sweep.space.swept)
        generator = np.random.default_rng([self._sweep.file.seed, len(self._tried)])  # as in a resumed sweep
        running = np.array(list(self._running)[-_MOST_AWAITED:], dtype=np.int64)
        # So that workers that ask at once do not all get the same answer.
        awaited = KernelInputs(np.array(self._rows)[running], np.zeros(len(running)), running) if len(running) else None
        # Random points thin out as parameters are added, so some lie near the best trials.
        leaders = np.array([self._draws_of[number] for number in generator.choice(seen.leaders(), _NEAR_CANDIDATES)])
        near = 1 - np.abs(1 - np.abs(_moved(leaders, generator, 0.3)))  # reflected at the edges
        draws = np.vstack([generator.random((_RANDOM_CANDIDATES, width)), near.clip(0, 1)])
        with self._threads.limit(limits=1):
            acquisition = Acquisition(seen, self._kernels.of(seen), [], awaited)
            draws = self._weighed(draws, acquisition, awaited)
            for spread in _REFINEMENTS if seen.objectives > 1 and len(draws) else ():
                best = draws[generator.integers(min(_REFINED, len(draws)), size=_NEAR_CANDIDATES)]
                tried = np.vstack([draws[:_REFINED], _moved(best, generator, spread).clip(0, 1)])
                draws = np.vstack([self._weighed(tried, acquisition, awaited), draws[_REFINED:]])
        yield from map(self._encoding.point, draws)

    def _weighed(self, draws: Floats, acquisition: Acquisition, awaited: KernelInputs | None) -> Floats:
        """Those of the draws that give new settings, the most promising first."""
        rows = self._encoding.rows(draws)
        new = list({key: at for at, row in enumerate(rows) if (key := row.tobytes()) not in self._taken}.values())
        if not new:
            return draws[:0]
        acquisitions = acquisition(rows[new], np.full(len(new), -1))
        if awaited:
            acquisitions[cdist(rows[new], awaited.settings).min(1) < _TOO_NEAR] = -np.inf
        return draws[new][np.argsort(-acquisitions, kind="stable")]


def _moved(draws: Floats, generator: np.random.Generator, spread: float) -> Floats:
    return draws + generator.normal(size=draws.shape) * generator.uniform(0.03, spread, (len(draws), 1))
