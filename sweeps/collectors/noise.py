"""Whether a sweep's metric is only noise."""

import math

import pandas as pd
import scipy  # which imports each of its parts on first use

_FEWEST_TRIALS, _FEWEST_PAIRS, _MOST_REPORTS = 4, 30, 1000
_CHANCE = 0.005
_DEVIATIONS = 2.6  # as unlikely as that


def looks_like_noise(curves: list[list[float | None]]) -> bool:
    """Whether a trial's rank at one report says nothing of its next, and no trial is better on the whole.
    With too few reports to tell, it is not taken for noise."""
    every = 1 + max(map(len, curves), default=0) // _MOST_REPORTS
    table = pd.DataFrame([dict(enumerate(curve[::every])) for curve in curves], dtype=float)
    table = table.loc[:, table.nunique() > 1]
    ranks = (table.rank() - 0.5) / table.count() - 0.5
    pairs = pd.DataFrame({"now": ranks.to_numpy()[:, 1:].ravel(), "before": ranks.to_numpy()[:, :-1].ravel()}).dropna()
    if len(curves) < _FEWEST_TRIALS or len(pairs) < _FEWEST_PAIRS:
        return False
    if not pairs["now"].corr(pairs["before"]) < min(_DEVIATIONS / math.sqrt(len(pairs)), 0.3):
        return False
    scaled = table / table.abs().max()  # so that no square overflows
    deviations = (scaled - scaled.mean()) / scaled.std()
    # Ranks hide by how much a lone trial leads, and values are swayed by outliers.
    return not (_trials_differ(ranks) or _trials_differ(deviations))


def _trials_differ(table: pd.DataFrame) -> bool:
    rows = [row.dropna() for _, row in table.dropna(how="all").iterrows()]
    return len(rows) > 1 and bool(scipy.stats.f_oneway(*rows).pvalue <= _CHANCE)
