"""Where the time went: by node, by rank, and over the whole sweep."""

from collections import defaultdict
from itertools import accumulate

import pandas as pd

from sweeps.record.state import Launch, Record
from sweeps.record.trial import Attempt

CLOCKS = {"data": "data_secs", "compute": "compute_secs", "sync": "sync_secs", "checkpoints": "checkpoint_secs"}


def nodes_table(workers: pd.DataFrame) -> pd.DataFrame:
    sums = {name: (name, "sum") for name in (*CLOCKS.values(), "samples")}
    nodes = workers.groupby("node", as_index=False).agg(
        trials=("trial_id", "nunique"), **sums, memory_usage_mb=("memory_usage_mb", "max")
    )
    return nodes.assign(samples_per_sec=nodes["samples"] / (nodes["compute_secs"] + nodes["data_secs"]))


def straggler(workers: pd.DataFrame) -> pd.Series | None:
    """`extra_secs` is how much longer than its trials' mean worker it worked, in the `trials` where it was slowest."""
    teams = workers[workers.duplicated("trial_id", keep=False)]
    if teams.empty:
        return None
    useful = teams["compute_secs"] + teams["data_secs"]
    by_trial = useful.groupby(teams["trial_id"])
    slowest = teams.assign(extra_secs=useful - by_trial.transform("mean")).loc[by_trial.idxmax()]
    totals = slowest.groupby(["node", "rank"], as_index=False).agg(
        trials=("trial_id", "size"), extra_secs=("extra_secs", "sum")
    )
    return totals.sort_values("extra_secs").iloc[-1].rename("straggler")


def launches_that_count(record: Record) -> list[tuple[Launch, list[Attempt]]]:
    """Those that trained a present trial or a rerun of one, each with all that it trained."""
    attempts, counting = defaultdict(list), set()
    for trial in record.trials.values():
        for attempt in trial.attempts:
            attempts[attempt.launch].append(attempt)
            if (trial.confirms or trial.id) in record.members:
                counting.add(attempt.launch)
    return [(launch, attempts[launch.number]) for launch in record.launches if launch.number in counting]


def time_account(record: Record) -> pd.Series:
    """Workers' seconds are divided by the most workers that ran at once, so that the parts add up to the wall time."""
    account = dict.fromkeys(("start-up", *CLOCKS, "idle"), 0.0)
    for launch, attempts in launches_that_count(record):
        wall = launch.ended - launch.began
        spans = [
            (attempt.requested, attempt.began, attempt.ended, attempt)
            for attempt in attempts
            if attempt.began and attempt.ended
        ]
        changes = [
            (at, sign * len(each.workers)) for asked, _, end, each in spans for at, sign in ((asked, 1), (end, -1))
        ]
        lanes = max([1, *accumulate(change for _, change in sorted(changes))])
        parts = {
            part: sum(getattr(worker, clock) for attempt in attempts for worker in attempt.workers.values()) / lanes
            for part, clock in CLOCKS.items()
        }
        first_step = min((began for _, began, _, _ in spans), default=launch.ended)
        setting_up = (
            sum((began - max(asked, first_step)) * len(each.workers) for asked, began, _, each in spans) / lanes
        )
        left = max(wall - sum(parts.values()), 0.0)
        parts["start-up"] = min(first_step - launch.began + setting_up, left)
        parts["idle"] = left - parts["start-up"]
        for part, seconds in parts.items():
            account[part] += seconds
    return pd.Series(account, name="seconds")
