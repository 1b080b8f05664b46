"""`method: bayes`: one model chooses both the settings to start and the paused trials to resume."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

from sweeps.record.trial import Trial
from sweeps.scheduling.samplers.acquisition import Acquisition, Kernels, Seen
from sweeps.scheduling.samplers.base import Observation, SobolSampler
from sweeps.scheduling.samplers.encoding import Encoding
from sweeps.scheduling.samplers.gaussian_process import Floats, KernelInputs
from sweeps.scheduling.samplers.region import Region, Tried
from sweeps.spec.space.search_space import Point
from sweeps.spec.space.trial_spec import TrialSpec
from sweeps.spec.sweep import Sweep

_OPENING, _SHORT_OPENING, _FEW_TRIALS = 5, 2, 10
_RANDOM_CANDIDATES, _NEAR_CANDIDATES = 768, 256
# A front is a thin surface that often runs along the ranges' edges, so the best candidates for one are refined.
_REFINED, _REFINEMENTS = 8, (0.3, 0.15, 0.05)
_TURNS = 5  # with two objectives, one in so many trials seeks an end of the front, which adds little volume
_FEWEST_FOR_EFFECTS, _ANCHORS, _STEPS = 6, 16, 5
_MOST_AWAITED = 100
_TOO_NEAR = 0.03


class BayesSampler(SobolSampler):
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

    @cached_property
    def _opening(self) -> int:
        """The trials before the model chooses. More cover the ranges better, but may use up a small budget."""
        sweep, file = self._sweep, self._sweep.file
        may_be_few = (
            sweep.run_cap <= _FEW_TRIALS or file.time_budget or (file.epoch_budget and not file.early_terminate)
        )
        return _SHORT_OPENING if may_be_few or sweep.space.centred else _OPENING

    @property
    def is_informed(self) -> bool:
        """Picked trials tend to lie together, so they count as one."""
        return len(self._rows) - max(self._picked - 1, 0) >= self._opening and bool(self._observations)

    def propose(self) -> TrialSpec | None:
        if not self.is_informed:
            return super().propose()
        return self._first_new(self._by_acquisition(), _RANDOM_CANDIDATES + _NEAR_CANDIDATES) or super().propose()

    def _by_acquisition(self) -> Iterator[Point]:
        seen = self._all_seen()
        generator = np.random.default_rng([self._sweep.file.seed, len(self._tried)])  # as in a resumed sweep
        running = np.array(list(self._running)[-_MOST_AWAITED:], dtype=np.int64)
        # So that workers that ask at once do not all get the same answer.
        awaited = KernelInputs(np.array(self._rows)[running], np.zeros(len(running)), running) if len(running) else None
        with self._threads.limit(limits=1):
            kernels, is_front = self._kernels.of(seen), seen.objectives > 1
        turn, rest = divmod(len(self._tried), _TURNS)
        if seen.objectives == 2 and not rest:
            end = turn % seen.objectives
            seen, kernels = seen.with_only(end), [kernels[column] for column in seen.columns_of(end)]
        with self._threads.limit(limits=1):
            acquisition, tried = Acquisition(seen, kernels, [], awaited), self._outcomes(seen)
            region = Region(self._sweep, tried, self._effects(acquisition, tried))
            draws = np.vstack(
                [region.spread_out(generator, _RANDOM_CANDIDATES), region.near_leaders(generator, _NEAR_CANDIDATES)]
            )
            weighed = partial(self._weighed, acquisition, awaited, region)
            draws = weighed(draws)
            for spread in _REFINEMENTS if is_front and len(draws) else ():
                best = draws[generator.integers(min(_REFINED, len(draws)), size=_NEAR_CANDIDATES)]
                refined = np.vstack([draws[:_REFINED], region.refined(best, generator, spread)])
                draws = np.vstack([weighed(refined), draws[_REFINED:]])
        yield from map(self._encoding.point, draws)

    def _outcomes(self, seen: Seen) -> Tried:
        tried, numbers = np.array(self._draws_of), np.arange(len(self._draws_of))
        failed = np.isin(numbers, seen.inputs.trials[~np.isfinite(seen.values[:, 0])])
        scored = np.isin(numbers, seen.inputs.trials) & ~failed
        leaders = [number for number in seen.leaders() if scored[number]] or seen.leaders()
        return Tried(tried, leaders, scored, failed)

    def _effects(self, acquisition: Acquisition, tried: Tried) -> Floats | None:
        """For each parameter with `around`, the span of its partial dependence over the values that were tried."""
        space, effects = self._sweep.space, np.zeros(tried.draws.shape[1])
        if tried.scored.sum() < _FEWEST_FOR_EFFECTS:
            return None
        anchors = tried.draws[:: math.ceil(len(tried.draws) / _ANCHORS)]
        for column in (at for at, each in enumerate(space.swept) if each.name in space.centred):
            asked = np.tile(anchors, (_STEPS, 1))
            asked[:, column] = np.quantile(tried.draws[:, column], np.linspace(0, 1, _STEPS)).repeat(len(anchors))
            means = acquisition.means(self._encoding.rows(asked)).reshape(_STEPS, len(anchors), -1)
            effects[column] = np.ptp(means.mean(1), axis=0).max()
        return effects

    def _weighed(
        self,
        acquisition: Acquisition,
        awaited: KernelInputs | None,
        region: Region,
        draws: Floats,
    ) -> Floats:
        """Those of the draws that give new settings, the most promising first."""
        rows = self._encoding.rows(draws)
        new = list({key: at for at, row in enumerate(rows) if (key := row.tobytes()) not in self._taken}.values())
        if not new:
            return draws[:0]
        acquisitions = acquisition(rows[new], np.full(len(new), -1)) + region.log_prior(draws[new])
        if awaited:
            acquisitions[cdist(rows[new], awaited.settings).min(1) < _TOO_NEAR] = -np.inf
        return draws[new][np.argsort(-acquisitions, kind="stable")]
