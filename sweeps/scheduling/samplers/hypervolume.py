"""The expected improvement of a Pareto front's hypervolume, for costs that are independent and normal."""

import math

import numpy as np
from scipy.special import ndtr

from sweeps.scheduling.samplers.gaussian_process import Floats, Ints

_MOST_CELLS = 1500
_MARGIN = 0.1  # of each objective's span: how far the volume reaches beyond the worst cost


def expected_excess(bounds: Floats) -> Floats:
    """The mean of max(bound - x, 0) for a standard normal x."""
    return bounds * ndtr(bounds) + np.exp(-(bounds**2) / 2) / math.sqrt(2 * math.pi)


def undominated(costs: Floats) -> Ints:
    """The rows that no other is at least as good as in every column. Of equal rows, one."""
    left, front = np.lexsort(costs.T[::-1]), []
    while len(left):
        front.append(left[0])
        left = left[(costs[left] < costs[left[0]]).any(1)]
    return np.array(front)


class HypervolumeGain:
    """Cuts all objectives but the last into a grid. Over each cell, the front leaves the last free up to some height.

    That is exact while the grid can have a cut at every point of the front.
    """

    def __init__(self, reached: Floats, seen: Floats) -> None:
        reference = seen.max(0) + _MARGIN * np.maximum(np.ptp(seen, axis=0), 1)
        front = np.minimum(reached[undominated(reached)], reference)
        most = int(_MOST_CELLS ** (1 / (front.shape[1] - 1)))
        self._cuts, middles = [], []
        for column, end in zip(front.T[:-1], reference, strict=False):
            cuts = np.unique(column)
            cuts = np.append(cuts if len(cuts) <= most else np.quantile(cuts, np.linspace(0, 1, most)), end)
            self._cuts.append(cuts)
            middles.append(np.append(-np.inf, (cuts[:-1] + cuts[1:]) / 2))
        cells = np.stack(np.meshgrid(*middles, indexing="ij"), -1).reshape(-1, len(middles))
        covered = (front[None, :, :-1] <= cells[:, None]).all(2)
        heights = np.where(covered, front[:, -1], reference[-1]).min(1)
        self._heights, self._height_of_cell = np.unique(heights, return_inverse=True)

    def __call__(self, means: Floats, deviations: Floats) -> Floats:
        """Its logarithm, for each row."""

        def below(bounds: Floats, objective: int) -> Floats:
            mean, deviation = means[:, [objective]], deviations[:, [objective]]
            return deviation * expected_excess((bounds - mean) / deviation)

        areas = np.ones((len(means), 1))
        for objective, cuts in enumerate(self._cuts):
            widths = np.diff(below(cuts, objective), prepend=0)
            areas = (areas[:, :, None] * widths[:, None]).reshape(len(means), -1)
        return np.log(np.maximum((areas * below(self._heights, -1)[:, self._height_of_cell]).sum(1), 1e-300))
