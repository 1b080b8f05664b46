"""A task fitted to a table of curves. Any setting gives a curve with seed noise, and has a noise-free value."""

import warnings
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from benchmarks.tables import Table

KINDS = ("gp", "forest")
_SEED_NOISE = 0.133  # in regret. Two runs of one good setting then differ by 0.15 on average, as real ones did
_MOST_FITTED, _SEARCHED = 250, 3000

Predict = Callable[[np.ndarray], np.ndarray]


def _fit_gp(positions: np.ndarray, targets: np.ndarray, scores: np.ndarray) -> tuple[Predict, np.ndarray]:
    """Gives the model and each row's residual when it is left out. The scores choose the kernel."""
    scales = Matern(np.full(positions.shape[1], 0.5), (0.1, 10), nu=2.5)
    some = np.random.default_rng(0).permutation(len(scores))[:_MOST_FITTED]
    with warnings.catch_warnings(action="ignore"):  # of length scales at their bounds
        model = GaussianProcessRegressor(ConstantKernel() * scales + WhiteKernel(0.05, (0.01, 1)), normalize_y=True)
        kernel = model.fit(positions[some], scores[some]).kernel_
    inverse, mean = np.linalg.inv(kernel(positions)), targets.mean(0)
    weights = inverse @ (targets - mean)
    return lambda asked: kernel.k1(asked, positions) @ weights + mean, weights / inverse.diagonal()[:, None]


def _fit_forest(positions: np.ndarray, targets: np.ndarray, scores: np.ndarray) -> tuple[Predict, np.ndarray]:
    forest = ExtraTreesRegressor(48, min_samples_leaf=2, bootstrap=True, oob_score=True, random_state=0)
    trees = [tree.tree_ for tree in forest.fit(positions, targets).estimators_]

    def predict(asked: np.ndarray) -> np.ndarray:  # the forest's own takes milliseconds for one row
        rows = np.ascontiguousarray(asked, np.float32)
        return np.mean([tree.predict(rows) for tree in trees], 0)[..., 0]

    return predict, targets - forest.oob_prediction_


class Surrogate:
    """It models the best value so far, by its logarithm above the table's best, so that bad settings do not swamp it.

    The noise is what the model leaves over of a random good row, and so is shaped like a curve.
    """

    def __init__(self, table: Table, kind: str) -> None:
        self.table, self._kind, epochs = table, kind, table.epochs
        parts = [np.minimum.accumulate(part, 1) for part in (table.curves, table.averaged) if part is not None]
        curves = np.hstack([np.where(np.isfinite(table.curves[:, -1:]), part, np.inf) for part in parts])
        scores = curves[:, epochs - 1]
        boundary = np.quantile(scores, 0.25, method="lower")
        self._floor = min(2 * scores.min() - boundary, curves.min() - (boundary - scores.min()) / 2)
        worst = np.quantile(curves[np.isfinite(scores), 0], 0.95)  # which is what a diverged run counts as
        targets = np.log(np.minimum(curves, worst) - self._floor)
        fit = _fit_gp if kind == "gp" else _fit_forest
        self._predict, residuals = fit(table.positions(table.settings), targets, targets[:, epochs - 1])
        values = self._values(table.settings)
        self._best = min(values.min(), self._values(table.draw(np.random.default_rng(0), _SEARCHED)).min())
        self._unit = np.quantile(values, 0.25) - self._best
        good = residuals[values <= self._best + self._unit]
        good -= good.mean(0)
        # Near a cliff the residuals are misfit, and not luck.
        self._noise = good * min(1, _SEED_NOISE * self._unit / (self._best - self._floor) / good[:, epochs - 1].std())

    @cached_property
    def of_three_epochs(self) -> "Surrogate":
        return Surrogate(self.table.of_three_epochs(), self._kind)

    def _values(self, settings: Any) -> np.ndarray:
        return self._floor + np.exp(self._predict(self.table.positions(settings))[:, self.table.epochs - 1])

    def start(self, seed: int, share: float) -> dict[str, Any]:
        """A random row among that share of the table which is best, to stand for a user's present values."""
        order = np.argsort(self._values(self.table.settings), kind="stable")
        row = np.random.default_rng([seed, 2]).choice(order[: int(share * len(order))])
        return {name: column.tolist()[row] for name, column in self.table.settings.items()}

    def run(self, point: dict[str, Any], seed: int) -> list[np.ndarray]:
        """The curve, and that of the averaged weights if the table has those."""
        position = self.table.positions({name: [value] for name, value in point.items()})
        generator = np.random.default_rng([seed, zlib.crc32(position.tobytes())])
        noise = generator.choice([-1, 1]) * generator.choice(self._noise)
        return list((self._floor + np.exp(self._predict(position)[0] + noise)).reshape(-1, self.table.epochs))

    def regret(self, point: dict[str, Any] | None) -> float:
        """Free of noise: 0 at the best setting, and 1 from the boundary of the table's best quarter on."""
        if point is None:
            return 1.0
        value = self._values({name: [value] for name, value in point.items()})[0]
        return float(np.clip((value - self._best) / self._unit, 0, 1))
