"""Tables of learning curves, and the row that a proposed point gets."""

import json
import math
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_LARGE = 100  # rows. Such a table loses a random quarter on each seed, so that its winner varies
_MOST_LISTED = 12  # a parameter with more values is a range


@dataclass(frozen=True)
class Table:
    settings: pd.DataFrame
    curves: np.ndarray
    """A row per setting. Lower is better, and infinite once it has diverged."""
    scales: dict[str, str]
    space: dict[str, Any]
    """As `parameters` in a sweep file."""

    @property
    def epochs(self) -> int:
        return self.curves.shape[1]

    def for_seed(self, seed: int) -> "Table":
        rows = np.random.default_rng(seed).permutation(len(self.curves))
        rows = np.sort(rows[: len(rows) - len(rows) // 4 * (len(rows) > _LARGE)])
        return Table(self.settings.iloc[rows].reset_index(drop=True), self.curves[rows], self.scales, self.space)

    @cached_property
    def scores(self) -> np.ndarray:
        return np.where(np.isfinite(self.curves[:, -1]), self.curves.min(1), math.inf)

    def regret(self, completed: list[int]) -> float:
        """0 for the table's winner, and 1 from the boundary of its best quarter on."""
        best, boundary = self.scores.min(), np.quantile(self.scores, 0.25, method="lower")
        return min((self.scores[completed].min(initial=math.inf) - best) / (boundary - best), 1.0)

    def warmup_epochs(self, row: int) -> float:
        given = self.settings.iloc[row]
        return float(given.get("warmup_epochs", given.get("warmup_share", 0) * self.epochs))

    def _position(self, name: str, values: Any) -> np.ndarray:
        distribution = self.space[name]
        if "values" in distribution:
            index = np.array([distribution["values"].index(each) for each in values])
            return (
                index * 10.0 if self.scales[name] == "categorical" else index / max(len(distribution["values"]) - 1, 1)
            )
        scale = np.log if self.scales[name] == "log" else np.asarray
        return (scale(values) - scale(distribution["min"])) / (scale(distribution["max"]) - scale(distribution["min"]))

    @cached_property
    def _positions(self) -> np.ndarray:
        return np.column_stack([self._position(name, self.settings[name]) for name in self.space])

    def nearest(self, point: dict[str, Any], tried: Any) -> int | None:
        """The nearest row that is not among those tried."""
        place = np.concatenate([self._position(name, [point[name]]) for name in self.space])
        distances = ((self._positions - place) ** 2).sum(1)
        distances[list(tried)] = math.inf
        return int(distances.argmin()) if np.isfinite(distances.min()) else None


@cache
def read_table(path: Path) -> Table:
    """A CSV file, maybe gzipped: a column per parameter, then `e1` or `epoch_1` and on. An `index.json` beside it may
    give `{NAME: {"scales": {PARAMETER: "log" | "linear" | "categorical"}}}`."""
    frame = pd.read_csv(path)
    curves = frame.filter(regex=r"^(e|epoch_)\d+$")
    settings = frame.drop(columns=curves.columns)
    scales = dict.fromkeys(settings, "linear") | _about(path).get("scales", {})
    space: dict[str, Any] = {}
    for name, column in settings.items():
        if column.nunique() <= _MOST_LISTED or scales[name] == "categorical":
            space[name] = {"values": sorted(column.unique().tolist())}
        else:
            distribution = "log_uniform_values" if scales[name] == "log" else "uniform"
            space[name] = {"distribution": distribution, "min": float(column.min()), "max": float(column.max())}
    diverged = np.maximum.accumulate(~np.isfinite(curves.to_numpy(float)), axis=1)
    return Table(settings, np.where(diverged, math.inf, curves.to_numpy(float)), scales, space)


def _about(path: Path) -> dict[str, Any]:
    index = path.with_name("index.json")
    return json.loads(index.read_text()).get(name_of(path), {}) if index.exists() else {}


def name_of(path: Path) -> str:
    return path.name.partition(".")[0]


def find_tables(places: list[Path]) -> list[Path]:
    """Files, and those in folders, less any that `index.json` marks `grid_only`."""
    found = (path for place in places for path in (sorted(place.glob("*.csv*")) if place.is_dir() else [place]))
    return [path for path in found if not _about(path).get("grid_only")]
