"""What a setting or a paused trial promises: its expected improvement at the end of training."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy  # which imports each of its parts on first use
from numpy.typing import NDArray

from sweeps.scheduling.samplers.gaussian_process import Floats, Ints, Kernel, KernelInputs, Posterior
from sweeps.scheduling.samplers.hypervolume import HypervolumeGain, expected_excess, undominated

_FIRST_FIT, _REFIT_GROWTH = 8, 1.25
_MOST_FITTED, _MOST_USED, _LEADERS = 120, 400, 4
# These three are in normal scores, and were chosen with benchmarks.search.
_MOMENTUM = 0.5  # of its recent gain, which a trial that is still improving is credited with again
_WORSE_HALF = 1.5  # stretched, so that the search keeps away from bad settings
_LEAST_GAIN = 0.2
_DOUBT = 0.5  # with several objectives, the whole deviation draws the search into the corners of the space


@dataclass(frozen=True)
class Seen:
    """The observations so far, in the order of their arrival."""

    inputs: KernelInputs
    values: Floats
    """A row each: the badness of each objective, then the excess over each limit."""
    earlier: Floats
    """The badness a little before."""
    final: Floats
    """Whether it is the score of a completed trial."""
    objectives: int = 1

    def __getitem__(self, rows: Ints) -> "Seen":
        return Seen(self.inputs[rows], self.values[rows], self.earlier[rows], self.final[rows], self.objectives)

    def columns_of(self, objective: int) -> list[int]:
        return [objective, *range(self.objectives, self.values.shape[1])]

    def with_only(self, objective: int) -> "Seen":
        return Seen(self.inputs, self.values[:, self.columns_of(objective)], self.values[:, objective], self.final)

    @property
    def breaks_limits(self) -> NDArray[np.bool]:
        return np.asarray((self.values[:, self.objectives :] > 0).any(1))

    def leaders(self) -> list[int]:
        """The best few trials, or with several objectives those of the front."""
        order = np.lexsort((self.values[:, 0], self.breaks_limits))
        if self.objectives > 1:
            rows = order[self.breaks_limits[order] == self.breaks_limits[order[0]]]
            return self.inputs.trials[rows[undominated(self.values[rows, : self.objectives])]].tolist()
        return list(dict.fromkeys(self.inputs.trials[order].tolist()))[:_LEADERS]

    def targets(self) -> list[Floats]:
        """What is modelled: each objective, then each limit."""
        limits = [normal_scores(values, values) for values in self.values.T[self.objectives :]]
        if self.objectives > 1:  # ranks would lose the shape of the front
            return [*map(standardised, self.values.T[: self.objectives]), *limits]
        scores = normal_scores(self.values[:, 0], self.values[:, 0])
        scores -= _MOMENTUM * (normal_scores(self.earlier, self.values[:, 0]) - scores)
        return [np.where(scores > 0, _WORSE_HALF * scores, scores), *limits]


def normal_scores(values: Floats, among: Floats) -> Floats:
    """By mid-rank, so that neither the metric's scale nor a diverged trial distorts the model."""
    ordered = np.sort(among)
    ranks = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
    return scipy.special.ndtri(np.clip(ranks, 0.25, len(among) - 0.25) / len(among))


def standardised(values: Floats) -> Floats:
    """Outliers on the bad side grow only by their logarithm, and a diverged trial counts as the worst."""
    if not (finite := np.isfinite(values)).any():
        return np.zeros(len(values))
    values = np.where(finite, values, values[finite].max()) / (np.abs(values[finite]).max() or 1)
    if spread := (third := np.quantile(values, 0.75)) - values.min():
        values = np.minimum(values, third + spread) + spread * np.log1p(np.maximum(values - third - spread, 0) / spread)
    return (values - values.mean()) / (values.std() or 1)


def _most_telling(seen: Seen, most: int) -> Ints:
    """Half from the trials that came furthest and did best, and then the earliest, which cover the space."""
    if len(seen.final) <= most:
        return np.arange(len(seen.final))
    trials = seen.inputs.trials
    reached, best = np.full(trials.max() + 1, -np.inf), np.full(trials.max() + 1, np.inf)
    np.maximum.at(reached, trials, np.where(np.isfinite(seen.values[:, 0]), seen.inputs.times, -np.inf))
    np.minimum.at(best, trials, seen.values[:, 0])
    leading = np.lexsort((best[trials], -reached[trials]))[: most // 2]
    return np.union1d(leading, np.setdiff1d(np.arange(len(trials)), leading)[: most - len(leading)])


class Kernels:
    """Fitted on the first 8 observations, and whenever they grow by a quarter. So a resumed sweep finds the same."""

    def __init__(self, owners: Ints) -> None:
        self._prior, self._fitted_on, self._kernels = Kernel.prior(owners), 0, list[Kernel]()

    def of(self, seen: Seen) -> list[Kernel]:
        if len(seen.final) < _FIRST_FIT:
            return [self._prior] * seen.values.shape[1]
        count = _FIRST_FIT
        while (more := math.ceil(count * _REFIT_GROWTH)) <= len(seen.final):
            count = more
        if count != self._fitted_on:
            first, self._fitted_on = seen[np.arange(count)], count
            rows = _most_telling(first, _MOST_FITTED)
            self._kernels = [self._prior.fitted(first.inputs[rows], each[rows]) for each in first.targets()]
        return self._kernels


class Acquisition:
    """With limits, the improvement is over the trials that meet them, and counts by the chance of meeting them."""

    def __init__(
        self, seen: Seen, kernels: Sequence[Kernel], wanted: Sequence[int], awaited: KernelInputs | None = None
    ) -> None:
        """The observations of the `wanted` trials are used, however many others there are."""
        rows = np.union1d(_most_telling(seen, _MOST_USED), np.flatnonzero(np.isin(seen.inputs.trials, wanted)))
        inputs = seen.inputs[rows] if awaited is None else seen.inputs[rows] + awaited
        targets = seen.targets()
        models = [Posterior(kernel, inputs, each[rows]) for kernel, each in zip(kernels, targets, strict=True)]
        self._objectives, self._limits = models[: seen.objectives], models[seen.objectives :]
        self._bounds = [normal_scores(np.zeros(1), values) for values in seen.values.T[seen.objectives :]]
        costs = np.column_stack(targets[: seen.objectives])
        reached = costs[seen.final.astype(bool) & ~seen.breaks_limits]
        if not len(reached):
            reached = self._predicted(KernelInputs(inputs.settings, np.zeros_like(inputs.times), inputs.trials))[0]
            reached = reached.max(0, keepdims=True) if self._limits and seen.final.any() else reached
        if awaited is not None and not self._limits:  # what they are expected to gain is not there to gain again
            reached = np.vstack([reached, self._predicted(awaited)[0]])
        self._log_gain: Callable[[Floats, Floats], Floats] = partial(_log_gain, reached.min())
        if seen.objectives > 1:
            volume = HypervolumeGain(reached, costs)
            self._log_gain = lambda means, deviations: volume(means, _DOUBT * deviations)

    def _predicted(self, asked: KernelInputs) -> tuple[Floats, Floats]:
        """The means and the standard deviations, with a column for each objective."""
        means, deviations = zip(*(model(asked) for model in self._objectives), strict=True)
        return np.column_stack(means), np.column_stack(deviations)

    def means(self, settings: Floats) -> Floats:
        """At the end of training, with a column for each objective."""
        return self._predicted(KernelInputs(settings, np.zeros(len(settings)), np.full(len(settings), -1)))[0]

    def __call__(self, settings: Floats, trials: Ints) -> Floats:
        """The logarithm of the expected improvement."""
        asked = KernelInputs(settings, np.zeros(len(trials)), trials)
        acquisition = self._log_gain(*self._predicted(asked))
        for limit, bound in zip(self._limits, self._bounds, strict=True):
            mean, deviation = limit(asked)
            acquisition += scipy.special.log_ndtr((bound - mean) / deviation)
        return acquisition


def _log_gain(best: float, means: Floats, deviations: Floats) -> Floats:
    gain = (best - _LEAST_GAIN - means[:, 0]) / deviations[:, 0]
    near = np.maximum(gain, -20)  # beyond, the terms cancel, and the gain alone gives the order
    return np.log(deviations[:, 0] * expected_excess(near)) + gain - near
