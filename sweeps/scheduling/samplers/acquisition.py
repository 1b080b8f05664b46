"""What a setting or a paused trial promises: its expected improvement at the end of training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from sweeps.scheduling.samplers.gaussian_process import Floats, Ints, Kernel, KernelInputs, Posterior

_FIRST_FIT, _REFIT_GROWTH = 8, 1.25
_MOST_FITTED, _MOST_USED = 120, 400
# These three are in normal scores, and were chosen with benchmarks.search.
_MOMENTUM = 0.5  # of its recent gain, which a trial that is still improving is credited with again
_WORSE_HALF = 1.5  # stretched, so that the search keeps away from bad settings
_LEAST_GAIN = 0.2


@dataclass(frozen=True)
class Seen:
    """The observations so far, in the order of their arrival."""

    inputs: KernelInputs
    values: Floats
    """A row each: the badness, then the excess over each limit."""
    earlier: Floats
    """The badness a little before."""
    final: Floats
    """Whether it is the score of a completed trial."""

    def __getitem__(self, rows: Ints) -> "Seen":
        return Seen(self.inputs[rows], self.values[rows], self.earlier[rows], self.final[rows])

    def targets(self) -> list[Floats]:
        """What is modelled: the score, then each limit."""
        scores, *limits = (normal_scores(values, values) for values in self.values.T)
        scores -= _MOMENTUM * (normal_scores(self.earlier, self.values[:, 0]) - scores)
        return [np.where(scores > 0, _WORSE_HALF * scores, scores), *limits]


def normal_scores(values: Floats, among: Floats) -> Floats:
    """By mid-rank, so that neither the metric's scale nor a diverged trial distorts the model."""
    ordered = np.sort(among)
    ranks = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
    return ndtri(np.clip(ranks, 0.25, len(among) - 0.25) / len(among))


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
        scores = seen.targets()
        self._score, *self._limits = (
            Posterior(kernel, inputs, each[rows]) for kernel, each in zip(kernels, scores, strict=True)
        )
        self._bounds = [normal_scores(np.zeros(1), values) for values in seen.values.T[1:]]
        counting = seen.final.astype(bool) & (seen.values[:, 1:] <= 0).all(1)
        if counting.any():
            self._best = scores[0][counting].min()
        else:
            at_the_end = KernelInputs(inputs.settings, np.zeros_like(inputs.times), inputs.trials)
            means = self._score(at_the_end)[0]
            self._best = means.max() if self._limits and seen.final.any() else means.min()
        if awaited is not None and not self._limits:  # what they are expected to gain is not there to gain again
            self._best = min(self._best, self._score(awaited)[0].min())

    def __call__(self, settings: Floats, trials: Ints) -> Floats:
        """The logarithm of the expected improvement."""
        asked = KernelInputs(settings, np.zeros(len(trials)), trials)
        mean, deviation = self._score(asked)
        gain = (self._best - _LEAST_GAIN - mean) / deviation
        near = np.maximum(gain, -20)  # beyond, the terms cancel, and the gain alone gives the order
        acquisition = (
            np.log(deviation * (near * ndtr(near) + np.exp(-(near**2) / 2) / math.sqrt(2 * math.pi))) + gain - near
        )
        for limit, bound in zip(self._limits, self._bounds, strict=True):
            mean, deviation = limit(asked)
            acquisition += log_ndtr((bound - mean) / deviation)
        return acquisition
