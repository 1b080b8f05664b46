"""What each runner can do. The rest of the code asks this, and never which kind of task a sweep has.

A runner is the module of `sweeps.worker.runners` that carries out a job in the trial's process.
"""

from collections.abc import Container
from dataclasses import dataclass


@dataclass(frozen=True)
class Runner:
    name: str
    gives_weights: bool = False
    """Its checkpoints hold weights, from which best.pt and the test score are made."""
    follows_training: bool = False
    """It obeys the `training` block, so a trial's length is known ahead and every report has the same metrics."""
    loads_data: bool = False
    """It calls the task's `load_data`, which a template can therefore do ahead of it."""
    has_tree: bool = False
    """Unless `cwd` says otherwise, each trial runs in a tree of its own."""
    is_overheard: bool = False
    """It does not wait at a report, so only a signal stops it, and only counters place a report in its curve."""
    grace_seconds: float = 0
    """How long a stopped trial has to tidy up before it is killed."""


LOOP = Runner("loop", gives_weights=True, follows_training=True, loads_data=True)
FUNCTION = Runner("function", has_tree=True, grace_seconds=10)
COMMAND = Runner("command", has_tree=True, is_overheard=True, grace_seconds=10)
RUNNERS = {runner.name: runner for runner in (LOOP, FUNCTION, COMMAND)}


def runner_for(functions: Container[str], is_command: bool = False) -> Runner:
    """Chooses by the names of the task's functions."""
    return COMMAND if is_command else FUNCTION if "train" in functions else LOOP
