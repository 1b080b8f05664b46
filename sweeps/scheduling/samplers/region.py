"""Where `bayes` looks next: inside closed ranges, and for `around` within one spread of the best trials."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweeps.scheduling.samplers.gaussian_process import Floats
from sweeps.spec.distributions import Around, Choice
from sweeps.spec.sweep import Sweep

# Distances are in positions, of which a closed range, or the first look of `around`, spans 1.
_STEP, _MARGIN, _CLOSED_IN = 0.5, 0.1, 0.1
_TO_CENTRE, _OFF_EDGE = 1.0, 0.3  # in the logarithm of the expected improvement
_MATTERS, _MOST_IDLE = 0.7, 4  # the effect, in deviations of the scores, from which a parameter is seen to matter
_REMEMBERED = 20  # trials. A failure may have had another cause, and so bars the way for no longer


class Tried(NamedTuple):
    draws: Floats
    leaders: list[int]
    scored: NDArray[np.bool]
    failed: NDArray[np.bool]


class Region:
    """A Gaussian process is least sure far from its data, which is no reason to go there. So only a parameter that is
    seen to matter leaves its first look, and one that makes no difference ends neither far off nor at an edge."""

    def __init__(self, sweep: Sweep, tried: Tried, effects: Floats | None) -> None:
        """`effects` are how far each parameter moves the score, once that can be told."""
        given = [each.distribution for each in sweep.space.swept]
        self._is_open = np.array([isinstance(each, Around) for each in given])
        is_front = bool(sweep.file.objectives.others)  # which often runs along the edges
        self._shuns_edges = np.array([each.size is None and not is_front for each in given]) & ~self._is_open
        self._middle, self._leaders = np.array([each.middle for each in given]), tried.draws[tried.leaders]
        idleness = 0 if effects is None else (_MATTERS / np.maximum(effects, 1e-9) - 1).clip(0, _MOST_IDLE)
        self._idleness = idleness * self._is_open
        may_leave = self._is_open & (self._idleness == 0) & (effects is not None)
        low, high = np.transpose([(0, 1) if isinstance(each, Choice) else each.reach for each in given])
        self._low = np.where(may_leave, np.maximum(low, np.minimum(self._leaders.min(0) - _STEP, self._middle)), 0)
        self._high = np.where(may_leave, np.minimum(high, np.maximum(self._leaders.max(0) + _STEP, self._middle)), 1)
        if tried.scored.any():
            self._keep_from(tried.draws[-_REMEMBERED:][tried.failed[-_REMEMBERED:]], tried.draws[tried.scored])

    def _keep_from(self, failed: Floats, scored: Floats) -> None:
        """A failure is put down to the direction in which it lies furthest beyond all trials that gave a score.

        After one, the search goes halfway there, and beyond only once it has closed in. After two, it goes no further.
        """
        furthest = np.concatenate([-scored.min(0), scored.max(0)])
        beyond = np.where(np.tile(self._is_open, 2), np.hstack([-failed, failed]) - furthest, 0)
        limits = np.concatenate([-self._low, self._high])
        for direction in set(beyond.argmax(1).tolist()):
            gaps = beyond[(beyond.argmax(1) == direction) & (beyond.max(1) > 0), direction]
            if len(gaps) > 1 or (gaps > _CLOSED_IN).any():
                limits[direction] = min(limits[direction], furthest[direction] + (len(gaps) == 1) * gaps[0] / 2)
        self._low, self._high = -limits[: len(self._low)], limits[len(self._low) :]

    def spread_out(self, generator: np.random.Generator, count: int) -> Floats:
        return self._low + generator.random((count, len(self._low))) * (self._high - self._low)

    def near_leaders(self, generator: np.random.Generator, count: int) -> Floats:
        """Random points thin out as parameters are added. These are reflected at the edges, so as not to crowd them."""
        leaders = np.where(self._idleness > 1, self._middle, generator.choice(self._leaders, count))
        moved = self._low + np.abs(_moved(leaders, generator, 0.3) - self._low)
        return (self._high - np.abs(self._high - moved)).clip(self._low, self._high)

    def refined(self, draws: Floats, generator: np.random.Generator, spread: float) -> Floats:
        """For a front. These may lie on the edges."""
        return _moved(draws, generator, spread).clip(self._low, self._high)

    def log_prior(self, draws: Floats) -> Floats:
        off = np.abs(draws - self._middle)
        into_margin = np.maximum(off - (0.5 - _MARGIN), 0) / _MARGIN
        return np.asarray(-_TO_CENTRE * off**2 @ self._idleness**2 - _OFF_EDGE * into_margin @ self._shuns_edges)


def _moved(draws: Floats, generator: np.random.Generator, spread: float) -> Floats:
    return draws + generator.normal(size=draws.shape) * generator.uniform(0.03, spread, (len(draws), 1))
