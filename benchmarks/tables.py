"""Tables of learning curves, from which `benchmarks.surrogates` makes the tasks that judge a search."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_MOST_LISTED = 12  # a parameter with more values is a range


@dataclass(frozen=True)
class Table:
    settings: pd.DataFrame
    curves: np.ndarray
    """A row per setting. Lower is better, and infinite once it has diverged."""
    averaged: np.ndarray | None
    """The same for averaged weights, where those were scored too."""
    scales: dict[str, str]
    space: dict[str, Any]
    """As `parameters` in a sweep file."""
    short: np.ndarray | None = None
    """The score of a run whose whole schedule lasts three epochs. NaN where there was none."""

    def of_three_epochs(self) -> "Table":
        """A table without short runs has only the beginnings of its long ones to offer."""
        if self.short is None:
            return replace(self, curves=self.curves[:, :3], averaged=None)
        rows = np.isfinite(self.short) | np.isinf(self.curves[:, -1])
        curves = np.tile(np.nan_to_num(self.short[rows, None], nan=math.inf), 3)
        return replace(self, settings=self.settings[rows], curves=curves, averaged=None)

    @property
    def epochs(self) -> int:
        return self.curves.shape[1]

    def warmup_epochs(self, point: dict[str, Any]) -> float:
        return float(point.get("warmup_epochs", point.get("warmup_share", point.get("warm", 0)) * self.epochs))

    def positions(self, settings: Any) -> np.ndarray:
        """Rows in the unit cube, for a column of values under each name."""
        return np.column_stack([self._position(name, settings[name]) for name in self.space])

    def _position(self, name: str, values: Any) -> np.ndarray:
        distribution, scale = self.space[name], np.log if self.scales[name] == "log" else np.asarray
        if listed := distribution.get("values"):
            if self.scales[name] == "categorical":
                return np.eye(len(listed))[[listed.index(value) for value in values]]
            return np.interp(scale(np.asarray(values, float)), scale(listed), np.linspace(0, 1, len(listed)))
        return (scale(values) - scale(distribution["min"])) / (scale(distribution["max"]) - scale(distribution["min"]))

    def limits(self, name: str) -> tuple[float, float] | None:
        """Those of a parameter for which a user would write `around`: a range, or a list on the log scale."""
        distribution = self.space[name]
        if "values" not in distribution:
            return distribution["min"], distribution["max"]
        listed = distribution["values"]
        return (float(listed[0]), float(listed[-1])) if self.scales[name] == "log" else None

    def box_around(self, start: dict[str, Any]) -> "Table":
        """With the ranges that a user would write: a factor of 10 each way, within the table."""
        space = dict(self.space)
        for name in space:
            if limits := self.limits(name):
                low, high = (start[name] / 10, start[name] * 10) if start[name] > 0 else limits
                space[name] = {"min": max(low, limits[0]), "max": min(high, limits[1])}
        return replace(self, space=space)

    def draw(self, generator: np.random.Generator, count: int) -> dict[str, Any]:
        """Columns of random settings."""
        columns = {}
        for name, distribution in self.space.items():
            if "values" in distribution:
                columns[name] = generator.choice(np.array(distribution["values"], object), count)
            else:
                scale, back = (np.log, np.exp) if self.scales[name] == "log" else (float, np.asarray)
                columns[name] = back(generator.uniform(scale(distribution["min"]), scale(distribution["max"]), count))
        return columns


def read_table(path: Path) -> Table:
    """A CSV file, maybe gzipped: a column per parameter, then `e1`, `epoch_1` or `raw_1` and on, and maybe `ema_1` and
    on for averaged weights, and `short_3`. An `index.json` beside it may give
    `{NAME: {"scales": {PARAMETER: SCALE}}}`, where a scale is `log`, `linear` or `categorical`."""
    frame = pd.read_csv(path)
    curves, averaged = frame.filter(regex=r"^(e|epoch_|raw_)\d+$"), frame.filter(regex=r"^ema_\d+$")
    settings = frame.filter(regex=r"^(?!(row|seed|sec_per_epoch|e\d+|.*_\d+)$)")
    scales = {name: _likely_scale(column) for name, column in settings.items()} | _about(path).get("scales", {})
    space: dict[str, Any] = {}
    for name, column in settings.items():
        if column.nunique() <= _MOST_LISTED or scales[name] == "categorical":
            space[name] = {"values": sorted(column.unique().tolist())}
        else:
            distribution = "log_uniform_values" if scales[name] == "log" else "uniform"
            space[name] = {"distribution": distribution, "min": float(column.min()), "max": float(column.max())}
    short = frame["short_3"].to_numpy(float) if "short_3" in frame else None
    return Table(settings, _as_curves(curves), None if averaged.empty else _as_curves(averaged), scales, space, short)


def _likely_scale(column: pd.Series) -> str:
    """That on which its values are spread more evenly."""
    if not pd.api.types.is_numeric_dtype(column):
        return "categorical"
    return "log" if column.min() > 0 and abs(np.log(column).skew()) < abs(column.skew()) else "linear"


def _as_curves(frame: pd.DataFrame) -> np.ndarray:
    values = frame.to_numpy(float)
    return np.where(np.maximum.accumulate(~np.isfinite(values), axis=1), math.inf, values)


def _about(path: Path) -> dict[str, Any]:
    index = path.with_name("index.json")
    return json.loads(index.read_text()).get(name_of(path), {}) if index.exists() else {}


def name_of(path: Path) -> str:
    return path.name.partition(".")[0]


def find_tables(places: list[Path]) -> list[Path]:
    """Files, and those in folders, less any that `index.json` marks `grid_only`."""
    found = (path for place in places for path in (sorted(place.glob("*.csv*")) if place.is_dir() else [place]))
    return [path for path in found if not _about(path).get("grid_only")]
