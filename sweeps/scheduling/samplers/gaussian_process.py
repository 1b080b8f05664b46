"""A Gaussian process over settings and training time, for targets that are normal scores."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which imports each of its parts on first use
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_NOISE = 0.01
_TREND, _TREND_TIME = 1.5, 3.0  # what all trials share at a time
_PRIOR = np.log(
    [1.0, 0.1, 8.0, 3.0]
)  # the variance of the settings' part and of a trial's own, and how long each lasts
_PRIOR_SCALE, _PRIOR_CUT = 0.5, 3.0
_FIT_STEPS = 15
_AT_ONCE = 64  # predictions, so that the kernel's arrays stay in the processor's cache


@dataclass(frozen=True)
class KernelInputs:
    settings: Floats
    """A row each, in the unit cube."""
    times: Floats
    """The logarithm of the share of its training that is done."""
    trials: Ints

    def __getitem__(self, rows: Ints | slice) -> "KernelInputs":
        return KernelInputs(self.settings[rows], self.times[rows], self.trials[rows])

    def __add__(self, other: "KernelInputs") -> "KernelInputs":
        return KernelInputs(
            *(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class Kernel:
    """Matérn 5/2 in the settings, plus a part of each trial's own, plus a trend. Each fades over time."""

    owners: Ints
    """The parameter of each column: a name's one-hot columns share a length scale."""
    logarithms: Floats
    """The logarithms of the hyperparameters of `_PRIOR`, then of a length scale for each parameter."""

    @classmethod
    def prior(cls, owners: Ints) -> "Kernel":
        return cls(owners, np.concatenate([_PRIOR, np.full(owners.max(initial=-1) + 1, math.log(_PRIOR_SCALE))]))

    @property
    def log_scales(self) -> Floats:
        return self.logarithms[4:]

    def ignoring(self, owner: int) -> "Kernel":
        """With a length scale so long for one parameter that no later fit makes it count."""
        return Kernel(self.owners, np.where(np.arange(len(self.logarithms)) == 4 + owner, 20, self.logarithms))

    @cached_property
    def _scales(self) -> Floats:
        return np.exp(self.log_scales)[self.owners] / math.sqrt(5)

    @property
    def variance(self) -> float:
        return float(np.exp(self.logarithms[:2]).sum()) + _TREND

    def _parts(self, first: KernelInputs, second: KernelInputs) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        shared, own, shared_time, own_time = np.exp(self.logarithms[:4])
        left, right = first.settings / self._scales, second.settings / self._scales
        distance = np.sqrt(np.maximum((left**2).sum(1)[:, None] + (right**2).sum(1) - 2 * left @ right.T, 0))
        alike = (second.times == second.times[0]).all()  # as predictions are, which saves most of the exponentials
        gap = np.abs(first.times[:, None] - (second.times[:1] if alike else second.times))
        fading = shared * np.exp(-distance - gap / shared_time)
        same = (first.trials[:, None] == second.trials) * (own * np.exp(-gap / own_time))
        return distance, gap, fading, same, _TREND * np.exp(-gap / _TREND_TIME)

    def __call__(self, first: KernelInputs, second: KernelInputs) -> Floats:
        distance, _, fading, same, trend = self._parts(first, second)
        return (1 + distance * (1 + distance / 3)) * fading + same + trend

    def fitted(self, inputs: KernelInputs, targets: Floats) -> "Kernel":
        """The most probable one, under log-normal priors around this one."""

        def cost(logarithms: Floats) -> tuple[float, Floats]:
            kernel = Kernel(self.owners, logarithms)
            distance, gap, fading, same, trend = kernel._parts(inputs, inputs)
            smooth, unit = (1 + distance * (1 + distance / 3)) * fading, np.eye(len(targets))
            factor = scipy.linalg.cholesky(smooth + same + trend + _NOISE * unit, lower=True, check_finite=False)
            inverse = scipy.linalg.cho_solve((factor, True), unit, check_finite=False)
            weights = inverse @ targets
            slope = (inverse - np.outer(weights, weights)) / 2
            times = np.exp(logarithms[2:4])
            gradient = [(slope * each).sum() for each in (smooth, same, smooth * gap / times[0], same * gap / times[1])]
            pull, scaled = slope * fading * (1 + distance) / 3, inputs.settings / kernel._scales
            by_column = 2 * (pull.sum(1) @ scaled**2 - (scaled * (pull @ scaled)).sum(0))
            away = logarithms - self.logarithms
            value = targets @ weights / 2 + np.log(factor.diagonal()).sum() + away @ away / 2
            return value, np.concatenate([gradient, np.bincount(self.owners, by_column)]) + away

        bounds = np.column_stack([self.logarithms - _PRIOR_CUT, self.logarithms + _PRIOR_CUT])
        options = {"maxiter": _FIT_STEPS, "maxfun": _FIT_STEPS, "ftol": 1e-4}
        found = scipy.optimize.minimize(
            cost, self.logarithms, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        return Kernel(self.owners, found.x)


class Posterior:
    def __init__(self, kernel: Kernel, inputs: KernelInputs, targets: Floats) -> None:
        """Inputs beyond the targets are on their way. They lower the variance near them, and leave the mean."""
        self._kernel, self._inputs, known = kernel, inputs, len(targets)
        covariance = kernel(inputs, inputs) + _NOISE * np.eye(len(inputs.times))
        self._factor = scipy.linalg.cholesky(covariance, lower=True, check_finite=False)
        self._whitened = scipy.linalg.solve_triangular(
            self._factor[:known, :known], targets, lower=True, check_finite=False
        )

    @property
    def log_likelihood(self) -> float:
        """Of the targets, but for a constant."""
        return float(
            -self._whitened @ self._whitened / 2 - np.log(self._factor.diagonal()[: len(self._whitened)]).sum()
        )

    def __call__(self, asked: KernelInputs) -> tuple[Floats, Floats]:
        """The mean and the standard deviation."""
        starts = range(0, len(asked.times), _AT_ONCE)
        across = np.hstack([self._kernel(self._inputs, asked[at : at + _AT_ONCE]) for at in starts])
        whitened = scipy.linalg.solve_triangular(self._factor, across, lower=True, check_finite=False)
        variance = self._kernel.variance - (whitened**2).sum(0)
        return self._whitened @ whitened[: len(self._whitened)], np.sqrt(np.maximum(variance, 1e-10))
