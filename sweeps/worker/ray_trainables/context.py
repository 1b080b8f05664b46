"""What `get_context()` gives, for Tune and for Train alike."""

import os
from dataclasses import dataclass
from typing import Any

from sweeps.worker.assignment import Assignment
from sweeps.worker.ray_trainables.api import not_offered


@dataclass(frozen=True)
class Context:
    given: Assignment

    def get_experiment_name(self) -> str:
        """Each job is a run of its own, as it is to Ray Train."""
        return f"{self.given.job.trial_id}-{self.given.job.token}"

    def get_trial_id(self) -> str:
        return self.given.job.trial_id

    get_trial_name = get_trial_id

    def get_trial_dir(self) -> str:
        os.makedirs(self.given.trial_dir, exist_ok=True)
        return self.given.trial_dir

    def get_world_size(self) -> int:
        return self.given.job.workers

    def get_world_rank(self) -> int:
        return self.given.placement.rank

    def get_local_rank(self) -> int:
        return self.given.placement.local_rank

    def get_local_world_size(self) -> int:
        return self.given.placement.local_ranks

    def get_node_rank(self) -> int:
        return self.given.placement.node_rank

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("get_"):
            raise AttributeError(name)
        raise not_offered(f"get_context().{name}", "The context has the ranks, and the trial's id and folder")
