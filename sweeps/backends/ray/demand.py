"""Showing an autoscaler the trials that have no room."""

import time

import ray
from ray.util.placement_group import PlacementGroup

from sweeps.spec.space.trial_spec import TrialResources

MOST_DEMANDED = 256
_SECONDS_TO_YIELD = 5


class Demand:
    """A pending placement group for each such trial.

    A pending trial would be drawn before it can run, `request_resources` would outlive a killed driver, and pending
    tasks would run one after another on a node too small for a whole group.
    """

    def __init__(self) -> None:
        self._groups: list[tuple[TrialResources, PlacementGroup]] = []
        self._quiet_until = 0.0

    @property
    def ids(self) -> set[str]:
        return {group.id.hex() for _, group in self._groups}

    def show(self, trials: list[TrialResources], pending: set[str]) -> None:
        """`pending` names the placement groups that Ray has not placed."""
        missing, kept = trials[:MOST_DEMANDED], []
        for resources, group in self._groups:
            if placed := group.id.hex() not in pending:  # real trials must get that room
                self._quiet_until = time.monotonic() + _SECONDS_TO_YIELD
            if placed or resources not in missing:
                ray.util.remove_placement_group(group)
            else:
                missing.remove(resources)
                kept.append((resources, group))
        for each in missing if time.monotonic() >= self._quiet_until else ():
            kept.append((each, ray.util.placement_group([{"CPU": each.cpus, "GPU": each.gpus or 0}] * each.workers)))
        self._groups = kept
